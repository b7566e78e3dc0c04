#include <atomic>

#include "swarmflow/v1/stage.pb.h"
#include "tests/sdk/fixture.h"

namespace swarmflow::test {
namespace {

constexpr Activity<int(int)> kWork{"Work"};
constexpr Workflow<std::string(int)> kTryWork{"TryWork"};

// The options are chosen by number, since a workflow's input must be plain data.
enum Case : std::uint8_t {
  kQuickRetries,
  kShortAttempts,
  kHeartbeats,
  kNobodyPolls,
  kShortOverall,
  kLongAttempts
};

ActivityOptions OptionsFor(int which) {
  const RetryPolicy quick{.initial_interval = 10ms, .maximum_attempts = 3};
  const std::vector<ActivityOptions> all = {
      {.start_to_close = 1min, .retry = quick},
      {.start_to_close = 200ms, .retry = quick},
      {.start_to_close = 1min, .heartbeat = 1s, .retry = quick},
      {.start_to_close = 1min, .schedule_to_start = 50ms, .task_queue = "nobody"},
      {.schedule_to_close = 1s},
      {.start_to_close = 1h, .retry = {.initial_interval = 10ms}}};
  return all.at(which);
}

Task<std::string> TryWork(WorkflowContext& context, int which) {
  try {
    co_return std::to_string(co_await context.Execute(kWork, 20, OptionsFor(which)));
  } catch (const ActivityError& error) {
    co_return std::format("{} {}: {}", error.Cause().type, std::to_underlying(error.GetRetryState()),
                          error.Cause().message);
  }
}

class SdkActivity : public SdkFixture {
 protected:
  void ServeWork(const std::function<int(ActivityContext&, int)>& work) {
    Serve([&](Registry& each) {
      each.Register(kTryWork, TryWork);
      each.Register(kWork, [this, work](ActivityContext& context, int input) {
        ++attempts;
        return work(context, input);
      });
    });
  }

  std::string Outcome(Case which, const std::function<int(ActivityContext&, int)>& work) {
    ServeWork(work);
    return client.Await(Start(kTryWork, which));
  }

  static int Hang(ActivityContext& context, int /*input*/) {
    AwaitStop(context);
    return -1;
  }

  std::atomic<int> attempts = 0;
};

TEST_P(SdkActivity, IsRetriedAndLeavesThreeEvents) {
  const auto flaky = [](ActivityContext& context, int input) {
    if (context.Info().attempt < 3) throw std::runtime_error("not yet");
    return input + 1;
  };
  EXPECT_EQ(Outcome(kQuickRetries, flaky), "21");
  EXPECT_EQ(attempts, 3);
  EXPECT_THAT(EventTypes(client, id),
              ElementsAre("WorkflowStarted", "WorkflowTaskCompleted", "ActivityScheduled", "ActivityStarted",
                          "ActivityCompleted", "WorkflowTaskCompleted", "WorkflowCompleted"));
}

TEST_P(SdkActivity, ANonRetryableErrorReachesTheWorkflowEvenIfItIsNotUtf8) {
  const auto refuse = [](ActivityContext&, int) -> int {
    throw ApplicationError({.type = "Declined", .message = "no \xff", .non_retryable = true});
  };
  EXPECT_EQ(Outcome(kQuickRetries, refuse), "Declined 1: no \\xff");
  EXPECT_EQ(attempts, 1);
}

TEST_P(SdkActivity, StartToCloseStopsEachAttempt) {
  EXPECT_THAT(Outcome(kShortAttempts, Hang), HasSubstr("StartToClose 2"));
}
TEST_P(SdkActivity, ScheduleToStartEndsTheWait) {
  EXPECT_THAT(Outcome(kNobodyPolls, Hang), HasSubstr("ScheduleToStart 3"));
}
TEST_P(SdkActivity, ScheduleToCloseEndsItAll) {
  EXPECT_THAT(Outcome(kShortOverall, Hang), HasSubstr("ScheduleToClose 3"));
}

TEST_P(SdkActivity, HeartbeatDetailsReachTheNextAttemptAfterATimeoutOrAFailure) {
  const auto resumable = [](ActivityContext& context, int input) {
    const int done = context.EarlierHeartbeat<int>().value_or(input);
    context.Heartbeat(done + 1);
    if (context.Info().attempt == 1) AwaitStop(context);
    if (context.Info().attempt == 2) throw std::runtime_error("again");
    return done;
  };
  EXPECT_EQ(Outcome(kHeartbeats, resumable), "22");
}

TEST_P(SdkActivity, AWorkerThatLeavesStrandsNothing) {
  ServeWork(Hang);
  const auto handle = Start(kTryWork, kLongAttempts);
  WaitUntil([&] { return attempts == 1; });
  worker.reset();
  AwaitObstacle("no worker polls task queue");
  AwaitObstacle("shut down");
  ServeWork([](ActivityContext& context, int) { return context.Info().attempt; });
  EXPECT_EQ(client.Await(handle), "2");
}

constexpr Workflow<std::string(bool)> kCancelWork{"CancelWork"};
constexpr Signal<std::nullptr_t> kStopIt{"stop"};

Task<std::string> CancelWork(WorkflowContext& context, bool wait) {
  context.Execute(kWork, 0, {.start_to_close = 1h}).Cancel();  // Never reaches the server.
  const Future<int> work =
      context.Execute(kWork, 1, {.start_to_close = 1h, .on_cancel = wait ? OnCancel::kWait : OnCancel::kTry});
  co_await context.Receive(kStopIt);
  work.Cancel();
  try {
    co_return std::to_string(co_await work);
  } catch (const CanceledError&) {
    co_return "canceled";
  }
}

TEST_P(SdkActivity, CancellationIsPushedWithoutHeartbeatsAndCanBeWaitedFor) {
  std::atomic<int> stopped = 0;
  Serve([&](Registry& each) {
    each.Register(kCancelWork, CancelWork);
    each.Register(kWork, [&](ActivityContext& context, int) {
      ++attempts;
      AwaitStop(context);
      return ++stopped;
    });
  });
  for (const bool wait : {false, true}) {
    const auto handle = Start(kCancelWork, wait);
    WaitUntil([&] { return attempts > stopped; });
    client.Send(id, kStopIt, nullptr);
    EXPECT_EQ(client.Await(handle), wait ? "2" : "canceled");
    WaitUntil([&] { return attempts == stopped; });
    EXPECT_EQ(std::ranges::count(EventTypes(client, id), "ActivityScheduled"), 1);
  }
}

constexpr Activity<Bytes(v1::Fingerprint)> kMakeBytes{"MakeBytes"};
constexpr Workflow<std::vector<std::string>()> kSizes{"Sizes"};

Task<std::vector<std::string>> Sizes(WorkflowContext& context) {
  std::vector<std::string> outcomes;
  for (const auto& [input_size, result_size] :
       {std::pair(10 << 20, 1), {1, 10 << 20}, {1 << 20, 2 << 20}, {1 << 20, 2 << 20}, {1 << 20, 2 << 20}}) {
    v1::Fingerprint request;
    request.set_digest(std::string(input_size, 'x'));
    request.set_size(result_size);
    try {
      outcomes.push_back(std::to_string(
          (co_await context.Execute(kMakeBytes, request, {.start_to_close = 1min})).data.size()));
    } catch (const ActivityError& error) {
      outcomes.emplace_back(error.what());
    }
  }
  co_return outcomes;
}

TEST_P(SdkActivity, AnOversizedPayloadFailsOnlyItsCallAndLargeHistoriesArePaged) {
  Serve([](Registry& each) {
    each.Register(kSizes, Sizes);
    each.Register(kMakeBytes, [](ActivityContext&, const v1::Fingerprint& request) {
      return Bytes{std::string(request.size(), '\xff')};
    });
  });
  EXPECT_THAT(client.Await(Start(kSizes)),
              ElementsAre(HasSubstr("its input is 104857"),
                          HasSubstr("its result is 10485760 bytes, and the limit is 2097152"), "2097152",
                          "2097152", "2097152"));
  EXPECT_EQ(EventTypes(client, id).back(), "WorkflowCompleted");
}

constexpr Workflow<int(SessionId)> kPinnedSum{"PinnedSum"};
constexpr int kPinnedCount = 300;

Task<int> PinnedSum(WorkflowContext& context, SessionId session) {
  std::vector<Future<int>> all;
  for (int i = 1; i <= kPinnedCount; ++i) all.push_back(context.Execute(kWork, i, {.worker = session}));
  co_await WhenAll(all);
  int sum = 0;
  for (const Future<int>& each : all) sum += each.Get();
  co_return sum;
}

TEST_P(SdkActivity, PinnedAsyncActivitiesHoldNeitherSlotsNorThreads) {
  std::vector<std::pair<AsyncActivity<int>, int>> waiting;
  Serve([&](Registry& each) {
    each.Register(kPinnedSum, PinnedSum);
    each.RegisterAsync(kWork, [&](AsyncActivity<int> attempt, int input) {
      waiting.emplace_back(std::move(attempt), input);
      if (waiting.size() < kPinnedCount) return;
      for (const auto& [held, value] : std::exchange(waiting, {})) held.Complete(value);
    });
  });
  WaitUntil([&] { return !client.Workers(id).empty(); });
  const SessionId session = client.Workers(id).front().session;
  EXPECT_EQ(client.Await(Start(kPinnedSum, session)), kPinnedCount * (kPinnedCount + 1) / 2);
  EXPECT_THAT(MessageOf<WorkflowError>([&] { client.Await(Start(kPinnedSum, session + 2)); }),
              HasSubstr("its worker is gone"));
}

INSTANTIATE_TEST_SUITE_P(Both, SdkActivity, kOnServer, ModeName);

}  // namespace
}  // namespace swarmflow::test
