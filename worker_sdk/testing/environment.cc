#include <absl/strings/str_join.h>

#include <random>

#include "common/contracts/limits.h"
#include "common/loop/manual_loop.h"
#include "history/memory/store.h"
#include "server/engine.h"
#include "server/memory_catalog.h"
#include "swarmflow/testing.h"
#include "worker_sdk/client/connection.h"
#include "worker_sdk/worker/held_tasks.h"
#include "worker_sdk/worker/workflow_cache.h"

namespace swarmflow {
namespace internal {
namespace {

// Beyond every timer that a workflow can set, so only a wait that nothing else will end gets this far.
constexpr Duration kEndlessPoll = std::chrono::years(1000);
// Ends a wait for something that retries, or loops, for ever.
constexpr int kMaxSkipsInWait = 200'000;

// These two values are the server's defaults.
constexpr Duration kReconnectGrace = std::chrono::seconds(1);
constexpr Duration kWorkerLease = std::chrono::seconds(10);

struct Inbox final : matching::Link {
  void Send(pb::ToWorker message) override { messages.push_back(std::move(message)); }
  void Close(const Error& /*reason*/) override { closed = true; }

  std::deque<pb::ToWorker> messages;
  bool closed = false;
};

}  // namespace

// The environment's own worker for one task queue, or a TestWorker.
struct TestSession {
  pb::Registration registration;
  std::optional<Functions> functions;  // Empty for the environment's own workers.
  std::shared_ptr<Inbox> inbox;
  Receiver<pb::FromWorker> server;
  std::shared_ptr<HeldTasks> tasks = std::make_shared<HeldTasks>();
  std::optional<TimePoint> frozen_at;
};

class TestRig final : public Connection {
 public:
  TestRig(const Functions& functions, TestOptions options)
      : Connection(ClientOptions()),
        functions_(functions),
        options_(std::move(options)),
        random_(options_.seed),
        loop_(options_.start_time),
        store_(tables_, Later()),
        sessions_(database_, Later()),
        catalog_(database_, Later()),
        cache_(functions.workflows, {.capacity = options_.cached_runs},
               [this](const pb::TaskToken& token, std::int64_t after) {
                 const std::vector<pb::Event>& events = tables_.runs.at(token.run_id()).events;
                 return WorkflowCache::Events(events.begin() + after, events.end());
               }) {
    loop_.Turn([this] {
      const ShardLease all{.epoch = 1, .shards = {0}};
      server::Router& router = engine_.emplace(loop_, "test", catalog_, nullptr).GetRouter();
      router.SetView({.members = {{.name = "test",
                                   .version = SWARMFLOW_VERSION,
                                   .offers = {true, true},
                                   .shard_leases = {all, all}}}});
      router.BeginMatching(sessions_, all, kEndlessPoll, {});
      router.BeginHistory(store_, all,
                          {.random = std::ref(random_), .long_poll = kEndlessPoll, .cache = std::nullopt});
    });
    RunWhatIsReady();
  }
  ~TestRig() override {
    loop_.Turn([this] {
      engine_.reset();
      for (const std::shared_ptr<TestSession>& worker : workers_) worker->server = {};
    });
  }

  [[nodiscard]] TimePoint Now() const override { return loop_.Now(); }
  std::string NewId() override { return MakeUuid(Now(), std::ref(random_)); }
  [[nodiscard]] const TestOptions& Options() const { return options_; }
  void ClearCache() { cache_.Clear(); }

  void Skip(Duration duration) {
    const TimePoint end = Now() + duration;
    for (RunWhatIsReady(); Now() < end; RunWhatIsReady()) {
      ThrowOnBugs();
      loop_.AdvanceTo(std::min(end, loop_.NextTimer()));
    }
  }

  // The action runs between turns, so that it may call the client.
  void After(Duration delay, std::function<void()> action) {
    loop_.At(Now() + delay,
             [this, action = std::move(action)] mutable { due_.push_back(std::move(action)); });
  }

  void Connect(const std::shared_ptr<TestSession>& worker) {
    worker->registration.set_session(++sessions_made_);
    worker->inbox = std::make_shared<Inbox>();
    workers_.push_back(worker);
    loop_.Turn([&] {
      worker->server = engine_->AcceptWorker(worker->inbox);
      worker->server.on_message(worker->tasks->Hello(worker->registration, /*resume=*/false));
    });
  }

  void Disconnect(TestSession& worker, Duration grace) {
    if (std::exchange(worker.inbox->closed, true)) return;
    loop_.Turn([&] { worker.server.on_end({Code::kUnavailable, "the connection closed"}); });
    loop_.At(Now() + grace, [this, session = worker.registration.session()] {
      engine_->GetRouter().Matching()->Service().Expire(session);
    });
  }

  void Freeze(const std::shared_ptr<TestSession>& worker) {
    if (!worker->frozen_at) worker->frozen_at = Now();
    After(kWorkerLease, [this, worker] {
      if (worker->frozen_at && Now() - *worker->frozen_at >= kWorkerLease) Disconnect(*worker, {});
    });
  }

  void Thaw(const std::shared_ptr<TestSession>& worker) {
    if (!std::exchange(worker->frozen_at, std::nullopt) || !worker->inbox->closed) return;
    worker->tasks->AbandonTasks();
    workers_.remove(worker);
    Connect(worker);
  }

 private:
#define SWARMFLOW_SEND(name, Response, right)                                            \
  pb::Response Send(const pb::name##Request& request, const std::stop_token&) override { \
    return Ask<pb::Response>(request);                                                   \
  }
  SWARMFLOW_CALLS(SWARMFLOW_SEND)
#undef SWARMFLOW_SEND

  template <class Response, class Request>
  Response Ask(const Request& request) {
    // Shared, because the engine still has the reply after a wait has thrown.
    const auto answer = std::make_shared<std::optional<Result<Response>>>();
    RunWhatIsReady();
    loop_.Turn([&] {
      engine_->Handle(request,
                      Reply<Response>([answer](Result<Response> result) { *answer = std::move(result); }));
    });
    Await([&] { return answer->has_value(); });
    if (Result<Response>& result = **answer) return std::move(*result);
    throw ToRpcError(std::to_underlying((*answer)->error().code), (*answer)->error().message);
  }

  void Await(const std::function<bool()>& answered) {
    int skips = 0;
    for (RunWhatIsReady(); !answered(); RunWhatIsReady()) {
      ThrowOnBugs();
      if (loop_.NextTimer() - Now() > kMaxDuration)
        throw StuckError("the wait cannot end: no timer is set, and nothing is left to run" + OpenRuns());
      if (++skips > kMaxSkipsInWait)
        throw StuckError(std::format("the wait has not ended after {} timers", kMaxSkipsInWait) + OpenRuns());
      loop_.AdvanceTo(loop_.NextTimer());
    }
  }

  history::MemoryStore::Executor Later() {
    return [this](Callback<> job) { loop_.At(loop_.Now(), std::move(job)); };
  }

  void RunWhatIsReady() {
    while (loop_.RunDueTimer() || ServeOneWorker() || AddWorker() || RunOneAction()) {
    }
  }

  bool RunOneAction() {
    if (due_.empty()) return false;
    const std::function<void()> action = std::move(due_.front());
    due_.pop_front();
    action();
    return true;
  }

  // An activity may call the client, so this function must be reentrant.
  bool ServeOneWorker() {
    for (const std::shared_ptr<TestSession>& worker : workers_) {
      if (worker->frozen_at || worker->inbox->closed) continue;
      if (std::deque<pb::ToWorker>& messages = worker->inbox->messages; !messages.empty()) {
        pb::ToWorker message = std::move(messages.front());
        messages.pop_front();
        worker->tasks->Take(std::move(message), [&](pb::Task task, std::stop_token stop) {
          RunTask(*worker, std::move(task), std::move(stop));
        });
        return true;
      }
      if (const HeldTasks::State state = worker->tasks->Peek(); state.has_reports || state.has_heartbeats) {
        loop_.Turn([&] { worker->server.on_message(worker->tasks->NextMessage(/*with_heartbeats=*/true)); });
        return true;
      }
    }
    return false;
  }

  void RunTask(const TestSession& worker, pb::Task task, std::stop_token stop) {
    if (task.has_workflow()) {
      // Activities take no time here, so a local one may as well go through its queue.
      worker.tasks->Report(cache_.Execute(task).report);
      return;
    }
    const auto attempt = std::make_shared<Attempt>(worker.tasks, std::move(task), std::move(stop));
    if (const ActivityFunction* function =
            FindActivity(worker.functions ? *worker.functions : functions_, *attempt))
      RunAttempt(*function, attempt);
  }

  bool AddWorker() {
    const auto queue =
        engine_->GetRouter().Matching()->Service().Queues().FindUnpolled([this](const std::string& name) {
          return options_.task_queues.empty() || std::ranges::contains(options_.task_queues, name);
        });
    if (!queue) return false;
    const auto worker = std::make_shared<TestSession>();
    pb::Registration& registration = worker->registration;
    registration.set_namespace_(queue->first);
    registration.set_name("test");
    registration.set_task_queue(queue->second);
    registration.set_workflow_slots(std::numeric_limits<std::uint32_t>::max());
    registration.set_activity_slots(std::numeric_limits<std::uint32_t>::max());
    Connect(worker);
    return true;
  }

  void ThrowOnBugs() const {
    if (!options_.throw_on_bugs) return;
    for (const std::string& run_id : tables_.with_attempts) {
      const history::MemoryTables::StoredRun& run = tables_.runs.at(run_id);
      for (const auto& [seq, attempt] : run.attempts) {
        if (seq != kWorkflowTaskSeq && attempt.last_failure().type() != kUnknownActivity) continue;
        throw StuckError(
            std::format("workflow '{}' cannot go on: {}", run.key.id, attempt.last_failure().message()));
      }
    }
  }

  // What each open run waits for, as the end of a sentence.
  std::string OpenRuns() {
    constexpr std::uint32_t kMaxShown = 5;
    pb::ListWorkflowsRequest list;
    list.set_page_size(kMaxShown);
    list.mutable_filter()->add_statuses(pb::RUN_STATUS_RUNNING);
    const pb::ListWorkflowsResponse open = Call(list);
    std::string text;
    for (const pb::RunSummary& run : open.runs()) {
      const pb::DescribeWorkflowResponse described =
          Call(RequestFor<pb::DescribeWorkflowRequest>(run.workflow_id()));
      std::vector<std::string> reasons(described.obstacles().begin(), described.obstacles().end());
      if (reasons.empty() && described.delayed_until_time_ms() == 0) {
        auto query = RequestFor<pb::QueryWorkflowRequest>(run.workflow_id());
        query.mutable_query()->set_name(kWaits.name);
        for (const std::string wait : nlohmann::json::parse(Call(query).data()))
          reasons.push_back("it waits for " + wait);
      }
      if (!reasons.empty())
        text += std::format("; workflow '{}': {}", run.workflow_id(), absl::StrJoin(reasons, ", "));
    }
    return text;
  }

  const Functions& functions_;
  const TestOptions options_;
  std::mt19937_64 random_;
  ManualLoop loop_;
  server::MemoryDatabase database_;
  history::MemoryTables& tables_ = database_.history;
  history::MemoryStore store_;
  server::MemorySessions sessions_;
  server::MemoryCatalog catalog_;
  WorkflowCache cache_;
  std::list<std::shared_ptr<TestSession>> workers_;
  SessionId sessions_made_ = 0;
  std::deque<std::function<void()>> due_;
  std::optional<server::Engine> engine_;
};

}  // namespace internal

TestEnvironment::TestEnvironment(TestOptions options)
    : Registry(/*later_replaces=*/true),
      rig_(std::make_shared<internal::TestRig>(Registered(), std::move(options))),
      client_(std::in_place, rig_) {}

TestEnvironment::~TestEnvironment() = default;

TimePoint TestEnvironment::Now() const { return rig_->Now(); }
void TestEnvironment::Skip(Duration duration) { rig_->Skip(duration); }
void TestEnvironment::After(Duration delay, std::function<void()> action) {
  rig_->After(delay, std::move(action));
}
void TestEnvironment::RestartWorker() { rig_->ClearCache(); }

TestWorker TestEnvironment::AddWorker(const WorkerOptions& options, const Registry& code) {
  const auto session = std::make_shared<internal::TestSession>();
  session->functions = code.Registered();
  session->registration.set_namespace_(rig_->Namespace());
  session->registration.set_name(options.name);
  session->registration.set_task_queue(options.task_queue);
  session->registration.mutable_labels()->insert(options.labels.begin(), options.labels.end());
  rig_->Connect(session);
  return {*rig_, session};
}

void TestWorker::Kill() const {
  session_->frozen_at.reset();
  rig_->Disconnect(*session_, internal::kReconnectGrace);
}
void TestWorker::Stop() const { rig_->Disconnect(*session_, {}); }
void TestWorker::Freeze() const { rig_->Freeze(session_); }
void TestWorker::Thaw() const { rig_->Thaw(session_); }

StartOptions TestEnvironment::NextStart() {
  const std::vector<std::string>& queues = rig_->Options().task_queues;
  return {.id = std::format("test-{}", ++executions_),
          .task_queue = queues.empty() ? "test" : queues.front()};
}

}  // namespace swarmflow
