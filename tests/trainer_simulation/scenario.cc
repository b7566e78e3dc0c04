#include "tests/trainer_simulation/scenario.h"

#include <random>

#include "activities/client/training_client.h"
#include "common/time.h"
#include "swarmflow/training/workflow.h"
#include "tests/trainer_simulation/fake_worker.h"

namespace swarmflow::trainer_simulation {
namespace {

using training::Control;
using training::Progress;

class Scenario {
 public:
  explicit Scenario(std::uint64_t seed)
      : random_(seed),
        has_slow_links_(seed % 7 == 0),
        world_(DrawConfig(seed % 5 >= 3), seed, Between(200ms, 900ms)) {
    world_.saves_in_place = seed % 4 == 0 && world_.config.placement.replicas == 1;
  }

  Outcome Play() {
    for (std::uint64_t i = 1 + Below(3); i > 0; --i) StartHealthy();
    if (Below(3) == 0) {
      world_.BeginOwnLoop();
    } else {
      world_.Begin();
    }
    // A few kinds in each seed, so that a rare pair of them gets its chance.
    std::vector<Incident> kinds = Incidents();
    if (world_.config.islands.On())
      kinds.insert(kinds.end(), {{"lose a site", &Scenario::LoseSite},
                                 {"partition", &Scenario::Partition},
                                 {"damage an outer gradient", &Scenario::DamageOuterGradient}});
    std::ranges::shuffle(kinds, random_);
    kinds.resize(1 + Below(4));
    try {
      for (std::uint64_t left = 1 + Below(8); left > 0; --left) {
        Wait(Below(3) == 0 ? Between(0ms, 1500ms) : Between(1s, 12s));
        if (world_.Progress().step + 3 >= world_.config.steps) break;
        const auto& [name, act] = kinds[Below(kinds.size())];
        outcome_.story += std::format("{} {}\n", FormatTime(world_.environment.Now()), name);
        if ((this->*act)()) ++outcome_.incidents[name];
      }
      outcome_.violations = world_.Finish();
    } catch (const std::exception& error) {
      outcome_.violations = {error.what()};
    }
    // Each fault may cost one, and a worker that is always killed a few more.
    const int faults = std::ranges::fold_left(outcome_.incidents | std::views::values, 0, std::plus());
    if (world_.checker.Fallbacks() >
        faults + (outcome_.incidents.contains("damage") ? 1 : 0) + (8 * kill_loops_))
      outcome_.violations.push_back(std::format("it lost its weights {} times", world_.checker.Fallbacks()));
    if (const auto memo = world_.client.Describe(kRun).memo; memo.contains("events"))
      outcome_.story += Decode<std::string>(memo.at("events"));
    return outcome_;
  }

 private:
  // It says whether it came about.
  using Incident = std::pair<std::string, bool (Scenario::*)()>;

  static std::vector<Incident> Incidents() {
    return {{"kill", &Scenario::Kill},
            {"kill all", &Scenario::KillAll},
            {"kill loop", &Scenario::KillLoop},
            {"freeze", &Scenario::Freeze},
            {"drain", &Scenario::Drain},
            {"join", &Scenario::Join},
            {"wrong view", &Scenario::WrongView},
            {"damage", &Scenario::Damage},
            {"full store", &Scenario::FillStore},
            {"restart the workflow", &Scenario::RestartWorkflow},
            {"pause", &Scenario::Pause},
            {"set", &Scenario::SetRate},
            {"checkpoint", &Scenario::AskForCheckpoint},
            {"rollback", &Scenario::RollBack}};
  }

  std::uint64_t Below(std::uint64_t bound) { return random_() % bound; }
  Duration Between(Duration least, Duration most) {
    return least + Duration(Below((most - least).count() + 1));
  }
  template <class T>
  T OneOf(std::initializer_list<T> choices) {
    return *(choices.begin() + Below(choices.size()));
  }

  training::Config DrawConfig(bool with_islands) {
    training::Config config = SimulatedConfig(30 + static_cast<std::int64_t>(Below(50)));
    config.eval.every_steps = OneOf({0, 7, 10});
    config.checkpoint.every_steps = OneOf({0, 3, 5, 10, 25});
    config.checkpoint.keep = OneOf({0, 0, 1, 3});
    config.checkpoint.keep_best = Below(4) == 0;
    config.placement.replicas = OneOf({1, 1, 2});
    if (!with_islands) return config;
    config.islands = {
        .count = OneOf({2, 2, 3}), .sync_every = OneOf({1, 4, 6, 15}), .fragments = OneOf({1, 2, 4, 9})};
    config.islands.delay = std::min<std::int64_t>(OneOf({1, 2, 4}), config.islands.sync_every);
    return config;
  }

  void Wait(Duration time) {
    world_.RunUntil([](const Progress& /*progress*/) { return false; }, time);
  }

  // Behind a slow link, a layer takes longer to copy than a drain allows.
  void StartHealthy() {
    Start({.name = std::format("w{}", ++machines_), .copy_time = OneOf({20ms, 20ms, 500ms, 9000ms})});
  }

  std::string AnyZone() { return OneOf({"east", "west", "north"}); }

  void Start(Machine machine) {
    if (world_.config.islands.On()) machine.zone = AnyZone();
    world_.Start(machine);
  }

  static bool IsHealthy(const Machine& machine) {
    return machine.view == View::kTrue && machine.life == 0ms && machine.most_layers == INT_MAX &&
           machine.arithmetic == "cpu" && machine.bytes_per_second == Machine().bytes_per_second;
  }

  // Null if there is none.
  std::shared_ptr<FakeWorker> AnyServing() {
    std::vector<std::shared_ptr<FakeWorker>> workers = world_.Living();
    std::erase_if(workers,
                  [](const auto& worker) { return !worker->Serving() || !IsHealthy(worker->GetMachine()); });
    return workers.empty() ? nullptr : workers[Below(workers.size())];
  }

  void RestartLater(const Machine& machine) {
    world_.environment.After(Between(100ms, 15s), [this, machine] { world_.Start(machine); });
  }

  // Another fault during a drain or a save may leave no time to finish it.
  void Disturb() {
    if (std::ranges::any_of(world_.Living(), [](const auto& worker) { return !worker->Serving(); }))
      world_.saves_always = false;
  }

  bool Kill() {
    const std::shared_ptr<FakeWorker> worker = AnyServing();
    if (!worker) return false;
    Disturb();
    worker->Kill();
    RestartLater(worker->GetMachine());
    return true;
  }

  bool KillAll() {
    bool any = false;
    while (Kill()) any = true;
    return any;
  }

  bool KillLoop() {
    Machine machine{.name = Below(2) == 0 ? std::format("loop{}", ++machines_) : ""};
    if (Below(2) == 0) {
      machine.life = Between(3s, 7s);
    } else {
      machine.most_layers = OneOf({0, 1});
    }
    Start(machine);
    ++kill_loops_;
    return true;
  }

  bool Freeze() {
    const std::shared_ptr<FakeWorker> worker = AnyServing();
    if (!worker) return false;
    Disturb();
    worker->Freeze(Below(2) == 0 ? Between(100ms, 5s) : Between(11s, 25s));
    return true;
  }

  bool Drain() {
    const std::shared_ptr<FakeWorker> worker = AnyServing();
    if (!worker) return false;
    if (std::ranges::any_of(world_.Living(), &FakeWorker::Frozen)) world_.saves_always = false;
    worker->Drain();
    if (Below(2) == 0) {
      StartHealthy();
    } else {
      RestartLater(worker->GetMachine());
    }
    return true;
  }

  bool Join() {
    if (Below(3) == 0 && world_.Progress().step > 0) {
      // The run never has to use it, since a healthy worker is back within placement.wait_seconds.
      Start({.name = std::format("other{}", ++machines_), .arithmetic = "another processor"});
    } else if (has_slow_links_) {
      Start({.name = std::format("far{}", ++machines_), .bytes_per_second = 1e4});
    } else {
      StartHealthy();
    }
    return true;
  }

  // It matters once the weights must come from the store.
  bool WrongView() {
    // Steps that only a site without the store has made can reach no other, so those would need an operator.
    const View view =
        world_.config.islands.On() ? View::kFlippedBits : OneOf({View::kEmpty, View::kFlippedBits});
    if (view == View::kEmpty) world_.saves_always = false;  // It cannot write a manifest.
    Start({.name = std::format("a{}", ++machines_), .view = view});
    Wait(Between(0s, 5s));
    return Kill();
  }

  // Once only, and with a whole checkpoint before it that will stay. Otherwise the run needs an operator.
  bool Damage() {
    const std::optional<std::int64_t> step = world_.Progress().checkpoint_step;
    std::map<std::int64_t, StoredCheckpoint*> committed;
    for (StoredCheckpoint& folder : world_.store.folders | std::views::values) {
      if (folder.committed) committed[folder.step] = &folder;
    }
    if (outcome_.incidents.contains("damage") || outcome_.incidents.contains("rollback") ||
        world_.config.checkpoint.keep == 1 || committed.size() < 3 || committed.rbegin()->first != step)
      return false;
    committed.rbegin()->second->damaged = true;
    KillAll();
    return true;
  }

  bool FillStore() {
    if (std::exchange(world_.store.full, true)) return false;
    world_.saves_always = false;
    world_.environment.After(Between(1s, 60s), [this] { world_.store.full = false; });
    return true;
  }

  std::vector<std::shared_ptr<FakeWorker>> AnySite() {
    const std::shared_ptr<FakeWorker> one = AnyServing();
    std::vector<std::shared_ptr<FakeWorker>> site = world_.Living();
    std::erase_if(site, [&](const auto& worker) {
      return !one || !worker->Serving() || !IsHealthy(worker->GetMachine()) ||
             worker->GetMachine().zone != one->GetMachine().zone;
    });
    Disturb();
    return site;
  }

  // Its machines come back elsewhere.
  bool LoseSite() {
    const std::vector<std::shared_ptr<FakeWorker>> site = AnySite();
    for (const std::shared_ptr<FakeWorker>& worker : site) {
      worker->Kill();
      Machine machine = worker->GetMachine();
      machine.zone = AnyZone();
      RestartLater(machine);
    }
    return !site.empty();
  }

  bool Partition() {
    const std::vector<std::shared_ptr<FakeWorker>> site = AnySite();
    const Duration time = Below(2) == 0 ? Between(100ms, 5s) : Between(11s, 25s);
    for (const std::shared_ptr<FakeWorker>& worker : site) worker->Freeze(time);
    return !site.empty();
  }

  bool DamageOuterGradient() {
    auto& files = world_.store.outer;
    if (files.empty()) return false;
    std::next(files.begin(),
              static_cast<std::ptrdiff_t>(Below(2) == 0 ? Below(files.size()) : files.size() - 1))
        ->second.damaged = true;
    return true;
  }

  bool RestartWorkflow() {
    world_.environment.RestartWorker();
    return true;
  }

  // Empty if the run refuses.
  template <class... Input>
  std::optional<std::int64_t> Call(Update<std::int64_t(Input...)> update,
                                   const std::type_identity_t<Input>&... input) {
    try {
      if (!HasEnded(world_.Progress())) return world_.client.Call(kRun, update, input...);
    } catch (const UpdateError& error) {
      outcome_.story += std::format("refused: {}\n", error.what());
    }
    return std::nullopt;
  }

  void Send(Control control) {
    if (!HasEnded(world_.Progress())) world_.client.Send(kRun, training::kControl, control);
  }

  bool Pause() {
    Send(Control::kPause);
    Wait(Between(0s, 5s));
    const std::optional<std::int64_t> skipped = Below(2) == 0 ? Call(training::kSkipStep) : std::nullopt;
    if (skipped) world_.checker.OnSkip(*skipped);
    Send(Control::kResume);
    return true;
  }

  bool SetRate() {
    const double rate = static_cast<double>(1 + Below(100)) / 1024;
    const std::optional<std::int64_t> step =
        Call(training::kSet, {{"optimizer.lr", std::format("{}", rate)}});
    if (step) world_.checker.OnSetRate(*step, rate);
    return step.has_value();
  }

  bool AskForCheckpoint() {
    Send(Control::kCheckpoint);
    return true;
  }

  bool RollBack() {
    if (outcome_.incidents.contains("damage")) return false;
    const bool pauses = Below(2) == 0;
    if (pauses) Send(Control::kPause);
    Wait(Between(0s, 2s));
    const auto target = static_cast<std::int64_t>(Below(world_.Progress().step + 1));
    const bool has_base = std::ranges::any_of(
        world_.store.folders | std::views::values,
        [&](const StoredCheckpoint& folder) { return folder.committed && folder.step <= target; });
    world_.AnnounceRollBack(target);
    const bool unconfirmed = Call(training::kRollBack, target).has_value();
    if (unconfirmed && !has_base)
      world_.checker.Fail("it went back to its beginning without being told the cost");
    const bool accepted = unconfirmed || Call(training::kRollBackAtAnyCost, target);
    if (!accepted) {
      world_.checker.OnRefusal();
    } else if (Below(3) == 0) {
      Wait(Between(0s, 3s));
      if (Below(2) == 0) Kill();
      if (!world_.checker.RolledBack() && Call(training::kUndoRollBack)) {
        world_.checker.OnUndo();
        ++outcome_.incidents["undo"];
      }
    } else {
      if (Below(2) == 0) SetRate();
      if (Below(3) == 0) Kill();
    }
    if (pauses) Send(Control::kResume);
    world_.RunUntil([&](const Progress& run) { return world_.checker.RolledBack() && !run.rolling_back_to; });
    return accepted;
  }

  std::mt19937_64 random_;
  const bool has_slow_links_;
  World world_;
  Outcome outcome_;
  int machines_ = 0;
  int kill_loops_ = 0;
};

}  // namespace

Outcome Simulate(std::uint64_t seed) { return Scenario(seed).Play(); }

}  // namespace swarmflow::trainer_simulation
