#include "tests/unit/scenario.h"
#include "worker_sdk/worker/workflow_cache.h"

namespace swarmflow::test {
namespace {

constexpr Activity<void()> kFirst{"First"};
constexpr Activity<void()> kSecond{"Second"};

// What does not compile.
template <class Input>
constexpr bool kTakes =
    requires(WorkflowContext& context, Input input) { context.Execute(Activity<int(int)>{}, input, {}); };
static_assert(kTakes<int> && !kTakes<std::string>);
template <class Awaited>
constexpr bool kAwaits =
    requires(Task<>::promise_type promise, Awaited awaited) { promise.await_transform(std::move(awaited)); };
static_assert(kAwaits<Future<int>> && kAwaits<Task<int>> && !kAwaits<std::suspend_always>);

Task<> FirstThenSecond(WorkflowContext& context) {
  co_await context.Execute(kFirst, {.start_to_close = 1s});
  co_await context.Execute(kSecond, {.start_to_close = 1s});
}

Task<> WithOtherTimeouts(WorkflowContext& context) {
  co_await context.Execute(kFirst, {.start_to_close = 9s});
  co_await context.Execute(kSecond, {.start_to_close = 9s});
}

Task<> OnlySecond(WorkflowContext& context) { co_await context.Execute(kSecond, {.start_to_close = 1s}); }
Task<> OnlySleep(WorkflowContext& context) { co_await context.Sleep(1s); }
Task<> OnlyWait(WorkflowContext& context) {
  co_await context.Until([] { return false; });
}

Task<> BothAtOnce(WorkflowContext& context) {
  const Future<void> first = context.Execute(kFirst, {.start_to_close = 1s});
  co_await WhenAll(first, context.Execute(kSecond, {.start_to_close = 1s}));
}

Task<> LongChain(WorkflowContext& context) {
  while (true) co_await context.Execute(kFirst, {.start_to_close = 1s});
}

int frames_destroyed = 0;

Task<> WithCleanUp(WorkflowContext& context) {
  const std::shared_ptr<void> guard(nullptr, [&](void*) {
    ++frames_destroyed;
    context.Execute(kSecond, {.start_to_close = 1s});
  });
  co_await context.Execute(kFirst, {.start_to_close = 1s});
}

// The SDK's runtime against the real state machine, with no I/O between.
class Replaying : public ::testing::Test, public Scenario {
 protected:
  void Deploy(Task<> (*code)(WorkflowContext&), std::size_t capacity = 10) {
    functions_["Test"].run = [code](WorkflowContext& context, const Payload&) {
      return internal::EncodeResult(code(context));
    };
    cache_.emplace(functions_, internal::WorkflowCache::Options{capacity},
                   [this](const pb::TaskToken&, std::int64_t after) {
                     ++history_reads;
                     return internal::WorkflowCache::Events(events.begin() + after, events.end());
                   });
  }

  pb::Report Execute(const pb::Task& task) { return cache_->Execute(task).report; }

  // Returns the task's failure, if it has one.
  std::string DoTask() {
    pb::Report report = Execute(Start(kWorkflowTaskSeq));
    Do([&](history::Transition& change) { history::ReportWorkflowTask(change, kWorker, report); });
    if (report.has_failure()) Pass(5s);
    return report.failure().message();
  }

  std::string AfterChangingTo(Task<> (*code)(WorkflowContext&)) {
    Deploy(code);
    return DoTask();
  }

  int history_reads = 0;

 private:
  internal::WorkflowFunctions functions_;
  std::optional<internal::WorkflowCache> cache_;
};

TEST_F(Replaying, ChangedCodeFailsTheTaskWithBothSidesAndTheOldCodeStillFinishes) {
  Deploy(FirstThenSecond);
  EXPECT_EQ(DoTask(), "");
  Report(Start(1));
  EXPECT_THAT(AfterChangingTo(OnlySecond), HasSubstr("event 3: history has ActivityScheduled #1 (First), but "
                                                     "the workflow issued ActivityScheduled #1 (Second)"));
  EXPECT_THAT(AfterChangingTo(OnlySleep), HasSubstr("but the workflow issued TimerStarted #1"));
  EXPECT_THAT(AfterChangingTo(OnlyWait), HasSubstr("but the workflow issued nothing"));
  EXPECT_THAT(AfterChangingTo(BothAtOnce),
              HasSubstr("history has no further command, but the workflow issued ActivityScheduled #2"));
  EXPECT_EQ(AfterChangingTo(WithOtherTimeouts), "");
  Report(Start(2));
  EXPECT_EQ(AfterChangingTo(FirstThenSecond), "");
  EXPECT_EQ(run.status, pb::RUN_STATUS_COMPLETED);
}

TEST_F(Replaying, ACachedRunNeedsNoHistoryUntilOneOfItsTasksIsLost) {
  Deploy(LongChain);
  for (history::Seq seq = 1; seq <= 3; ++seq) {
    EXPECT_EQ(DoTask(), "");
    Report(Start(seq));
  }
  EXPECT_EQ(history_reads, 0);
  Execute(Start(kWorkflowTaskSeq));
  Crash();
  EXPECT_EQ(DoTask(), "");
  EXPECT_EQ(history_reads, 1);
  EXPECT_EQ(events.back().activity_scheduled().seq(), 4);
}

Task<> Draws(WorkflowContext& context) {
  static int draws = 0;
  const int drawn = context.SideEffect([] { return ++draws; });
  co_await context.Execute(kFirst, {.start_to_close = 1s});
  context.SetMemo("drawn", drawn);
}

TEST_F(Replaying, ACachedRunIsDroppedIfAnotherWorkersTryAtItsTaskWasRecorded) {
  Deploy(Draws);
  const pb::Task task = Start(kWorkflowTaskSeq);
  const pb::Report ours = Execute(task);
  std::vector<pb::Event> theirs(ours.workflow().commands().begin(), ours.workflow().commands().end());
  theirs.front().mutable_side_effect_recorded()->mutable_value()->set_data("77");
  Answer(task, theirs);
  Report(Start(1));
  EXPECT_EQ(DoTask(), "");
  EXPECT_EQ(run.memo.at("drawn").data(), "77");
}

TEST_F(Replaying, ALongHistoryDoesNotGrowTheStack) {
  Deploy(LongChain);
  for (history::Seq seq = 1; seq <= 30'000; ++seq) {
    DoTask();
    Report(Start(seq));
  }
  EXPECT_EQ(AfterChangingTo(LongChain), "");
  EXPECT_EQ(events.back().activity_scheduled().seq(), 30'001);
}

TEST_F(Replaying, EvictionDestroysFramesWithoutIssuingCommands) {
  frames_destroyed = 0;
  Deploy(WithCleanUp, /*capacity=*/0);
  EXPECT_EQ(DoTask(), "");
  EXPECT_EQ(frames_destroyed, 1);
  EXPECT_EQ(run.activities.size(), 1);
}

}  // namespace
}  // namespace swarmflow::test
