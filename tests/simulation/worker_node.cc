#include "tests/simulation/worker_node.h"

namespace swarmflow::simulation {

WorkerNode::WorkerNode(World& world, Wires& wires, const Database& database, Checker& checker,
                       const std::string& name, const std::string& task_queue, const std::string& build_id)
    : world_(world),
      wires_(wires),
      checker_(checker),
      process_(world, name),
      cache_(registry_.Registered().workflows, {static_cast<std::size_t>(world.Between(1, 8)), build_id},
             [&database](const pb::TaskToken& token, std::int64_t after) {
               const std::vector<pb::Event>& events = database.history.runs.at(token.run_id()).events;
               return internal::WorkflowCache::Events(events.begin() + std::min(after, std::ssize(events)),
                                                      events.end());
             }),
      next_(process_) {
  RegisterWorkflows(registry_, build_id);
  const auto work = [this](const AsyncActivity<std::uint32_t>& attempt, Chore chore) {
    checker_.OnAttemptBegun(attempt, chore.local);
    const std::optional<int> earlier = attempt.EarlierHeartbeat<int>();
    if (earlier) world_.Count(kActivityResumed);
    Work(attempt, chore, earlier.value_or(0));
  };
  registry_.RegisterAsync(kChore, work);
  if (build_id == kBuilds[1]) registry_.RegisterAsync(kNewChore, work);
  for (const auto& [type, function] : registry_.Registered().activities)
    registration_.add_activity_types(type);
  registration_.set_build_id(build_id);
  registration_.set_namespace_("default");
  registration_.set_name(name);
  registration_.set_task_queue(task_queue);
  registration_.set_workflow_slots(world.Between(1, 3));
  registration_.set_activity_slots(world.Between(1, 4));
}

void WorkerNode::Start(Duration delay) {
  next_.Set(world_.Now() + delay, [this] {
    tasks_ = std::make_shared<internal::HeldTasks>();
    BeginSession();
    Connect();
  });
}

void WorkerNode::Crash(std::optional<Duration> downtime) {
  wires_.Cut([&](const std::string& from, const std::string&) { return from == process_.Name(); });
  if (link_) std::exchange(link_, nullptr)->Close({Code::kUnavailable, "the worker has crashed"});
  Exit(downtime);
}

void WorkerNode::Leave(Duration downtime) {
  if (!idle_limit_) return;
  pb::FromWorker message = tasks_->NextMessage(/*with_heartbeats=*/true);
  tasks_->SayGoodbye(message);
  link_->Send(std::move(message));
  std::exchange(link_, nullptr)->Close({Code::kUnavailable, "the worker has left"});
  Exit(downtime);
}

void WorkerNode::Exit(std::optional<Duration> downtime) {
  idle_limit_.reset();
  tasks_.reset();
  cache_.Clear();
  next_.Set(kNever, nullptr);
  process_.Freeze({});
  if (downtime) Start(*downtime);
}

void WorkerNode::BeginSession() {
  registration_.set_session(world_.Random() | 1);
  resume_ = false;
}

void WorkerNode::Connect() {
  link_ = wires_.Open<pb::FromWorker, pb::ToWorker>(
      process_, wires_.AnyServer(),
      {.on_message = [this](pb::ToWorker message) { OnMessage(std::move(message)); },
       .on_end = [this](const Error& reason) { OnEnd(reason); }},
      [](server::Engine& engine, auto far) { return engine.AcceptWorker(std::move(far)); });
  link_->Send(tasks_->Hello(registration_, resume_));
}

void WorkerNode::OnMessage(pb::ToWorker message) {
  if (!idle_limit_) {
    world_.Expect(message.has_welcome(), "a stream of {} began without a welcome", process_.Name());
    resume_ = true;
    idle_limit_ = Duration(message.welcome().lease_ms() / 5);
    Send();
  }
  tasks_->Take(std::move(message),
               [this](pb::Task task, std::stop_token stop) { Run(std::move(task), std::move(stop)); });
}

void WorkerNode::OnEnd(const Error& reason) {
  link_.reset();
  idle_limit_.reset();
  if (reason.code == Code::kAborted) {
    world_.Count(kSessionAborted);
    tasks_->AbandonTasks();
    BeginSession();
  } else {
    world_.Expect(IsTransient(reason), "{} was turned away: {}", process_.Name(), reason.message);
  }
  next_.Set(world_.Now() + world_.Millis(10, 200), [this] { Connect(); });
}

void WorkerNode::Send() {
  link_->Send(tasks_->NextMessage(/*with_heartbeats=*/true));
  next_.Set(world_.Now() + idle_limit_.value(), [this] { Send(); });
}

void WorkerNode::Later(Duration delay, Callback<> work) {
  process_.After(delay, [this, life = tasks_, work = std::move(work)] mutable {
    if (life != tasks_) return;
    work();
    if (life != tasks_) return;
    const internal::HeldTasks::State state = tasks_->Peek();
    if (idle_limit_ && (state.has_reports || state.has_heartbeats)) Send();
  });
}

void WorkerNode::Run(pb::Task task, std::stop_token stop) {
  checker_.OnTask(task, registration_);
  Later(world_.Millis(0, 15), [this, task = std::move(task), stop = std::move(stop)] mutable {
    if (task.token().workflow_id() == kPoisonIds[task.has_workflow() ? 0 : 1]) {
      Crash(world_.Millis(10, 500));
      return;
    }
    if (task.has_workflow()) {
      RunWorkflowTask(task);
      return;
    }
    const auto attempt = std::make_shared<internal::Attempt>(tasks_, std::move(task), std::move(stop));
    if (const auto* function = internal::FindActivity(registry_.Registered(), *attempt))
      internal::RunAttempt(*function, attempt);
  });
}

void WorkerNode::RunWorkflowTask(const pb::Task& task) {
  internal::DoneTask done = cache_.Execute(task);
  world_.Expect(!done.report.has_failure(), "a task of {} failed: {}", task.token().workflow_id(),
                done.report.failure().message());
  // So that some time out in every seed.
  for (internal::LocalTask& local : done.local) local.limit = std::min(local.limit, Duration(500));
  const auto run = [this](const internal::ActivityFunction& function,
                          const std::shared_ptr<internal::Attempt>& attempt) {
    world_.Count(kLocalAttempt);
    internal::RunAttempt(function, attempt);
  };
  internal::ReportWithLocalAttempts(std::move(done), registry_.Registered(), tasks_,
                                    {run, std::bind_front(&WorkerNode::Later, this)});
}

void WorkerNode::Work(const AsyncActivity<std::uint32_t>& attempt, Chore chore, int ticks_done) {
  if (attempt.StopToken().stop_requested()) {
    world_.Count(kActivityStopped);
    attempt.Fail(std::make_exception_ptr(CanceledError()));
  } else if (ticks_done < chore.ticks) {
    if (chore.heartbeats) attempt.Heartbeat(ticks_done);
    Later(world_.Millis(30, 100),
          [this, attempt, chore, ticks_done] { Work(attempt, chore, ticks_done + 1); });
  } else if (std::cmp_less_equal(attempt.Info().attempt, chore.failures)) {
    attempt.Fail(std::make_exception_ptr(ApplicationError({.type = "Flaky", .message = "not this time"})));
  } else {
    attempt.Complete(attempt.Info().attempt);
  }
}

}  // namespace swarmflow::simulation
