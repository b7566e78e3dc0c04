#include "tests/trainer_simulation/world.h"

#include "activities/client/training_client.h"
#include "swarmflow/training.h"
#include "tests/support/training_support.h"
#include "tests/trainer_simulation/fake_worker.h"
#include "workflows/placement/stage_memory.h"

namespace swarmflow::trainer_simulation {

training::Config SimulatedConfig(std::int64_t steps) {
  return {.data = {.path = "/data"},
          .eval = {.every_steps = 10, .max_tokens = 1},
          .model = {.context = 1},
          .batch = {.microbatches = 2, .microbatch_size = 1},
          .checkpoint = {.dir = "/checkpoints", .every_steps = 10},
          .steps = steps};
}

World::World(training::Config run_config, std::uint64_t seed, Duration time_of_step)
    : config(std::move(run_config)),
      step_time(time_of_step),
      environment({.seed = seed, .throw_on_bugs = true}) {
  training::RegisterWorkflow(environment);
  environment.Register(kOwnLoop, OwnLoop);
  environment.RegisterAsync(
      training::kWatchWorkers,
      [this](const auto& attempt, const v1::WatchWorkersInput& input) { Watch(attempt, input); });
}

void World::Watch(const AsyncActivity<v1::WatchWorkersResult>& attempt, const v1::WatchWorkersInput& input) {
  environment.After(input.at_once() ? 2ms : 200ms, [=, this] {
    if (attempt.StopToken().stop_requested()) return;
    v1::WatchWorkersResult found;
    std::set<SessionId> sessions;
    for (const WorkerInfo& info : client.Workers()) {
      if (!info.labels.contains("address")) continue;
      v1::StageWorker& worker = *found.add_workers() = workers.at(info.labels.at("address"))->Identity();
      worker.set_session(info.session);
      sessions.insert(info.session);
    }
    if (!input.at_once() && sessions == std::set<SessionId>(input.known().begin(), input.known().end())) {
      Watch(attempt, input);
    } else {
      attempt.Complete(found);
    }
  });
}

std::shared_ptr<FakeWorker> World::Start(const Machine& machine) {
  const auto worker =
      std::make_shared<FakeWorker>(*this, machine, std::format("process{}", workers.size() + 1));
  return workers[worker->Identity().address()] = worker;
}

void World::Begin() { client.Start(training::kTrain, {config}, {.id = kRun, .task_queue = "training"}); }

void World::BeginOwnLoop(const OwnLoopState& state) {
  checker.ExpectOwnLoop(state.stop_at < 0 ? config.steps : state.stop_at);
  client.Start(kOwnLoop, {.config = config, .loop_state = state},
               {.id = kRun,
                .task_queue = "training",
                .attributes = {{std::string(training::kTrainingAttribute), "true"}}});
}

void World::AnnounceRollBack(std::int64_t step) {
  std::string cost;
  try {
    cost = client.Ask(kRun, training::kRollBackCost, step);
  } catch (const std::runtime_error& refusal) {
    cost = refusal.what();
  }
  checker.OnRollBack(step, cost);
}

std::uint64_t World::LeastHostBytes() const {
  return config.islands.count *
         training::StageMemory(config, test::PlainManifest(config), training::Hardware::kAccelerator)
             .NeededOnHost(0, training::LayerCount(config.model));
}

training::Progress World::Progress() const { return training::GetProgress(client, kRun); }

std::vector<std::shared_ptr<FakeWorker>> World::Living() const {
  return workers | std::views::values | std::views::filter(&FakeWorker::Alive) |
         std::ranges::to<std::vector>();
}

bool World::RunUntil(const std::function<bool(const training::Progress&)>& done, Duration limit) {
  for (const TimePoint end = environment.Now() + limit;;
       environment.Skip(std::min<Duration>(end - environment.Now(), 500ms))) {
    const training::Progress progress = Progress();
    std::vector<std::string> idle;
    for (const std::shared_ptr<FakeWorker>& worker : Living()) {
      if (worker->IdleFor() > 45s) idle.push_back(worker->Identity().name());
    }
    checker.Look(environment.Now(), progress, idle);
    if (done(progress)) return true;
    if (environment.Now() >= end || HasEnded(progress)) return false;
  }
}

std::vector<std::string> World::Finish() {
  RunUntil(training::HasEnded);
  if (const auto memo = client.Describe(kRun).memo; memo.contains("loop")) {
    if (Decode<OwnLoopState>(memo.at("loop")).rollbacks_seen > checker.Rollbacks())
      checker.Fail("the loop has seen a step twice");
  }
  return checker.Conclude(Progress());
}

}  // namespace swarmflow::trainer_simulation
