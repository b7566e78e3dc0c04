#include "tests/unit/scenario.h"

namespace swarmflow::test {
namespace {

class ActivityMachine : public ::testing::Test, public Scenario {
 protected:
  void Schedule(const std::function<void(pb::ActivityScheduled&)>& adjust = nullptr) {
    ASSERT_EQ(Command({ScheduleCommand(1, adjust)}), history::TaskOutcome::kCompleted);
  }

  // How long the retry after one more failure takes to be offered.
  Duration FailAndWait(const pb::Failure& failure = Boom()) {
    EXPECT_TRUE(Report(Start(1), failure));
    const Duration wait = run.deadlines.Next() - now;
    Pass(wait - 1ms);
    EXPECT_FALSE(offers.contains(1));
    Pass(1ms);
    EXPECT_TRUE(offers.contains(1));
    return wait;
  }

  void ExpectEnd(pb::Failure::Kind kind, std::string_view type, pb::RetryState state) {
    ASSERT_TRUE(events.back().has_activity_failed());
    const pb::ActivityFailed& failed = events.back().activity_failed();
    EXPECT_EQ(failed.failure().kind(), kind);
    EXPECT_EQ(failed.failure().type(), type);
    EXPECT_EQ(failed.retry_state(), state);
    EXPECT_TRUE(attempts.empty());
  }

  void Heartbeat(const pb::Task& task, const std::string& details) {
    pb::Heartbeat heartbeat;
    *heartbeat.mutable_token() = task.token();
    heartbeat.mutable_details()->set_data(details);
    Do([&](history::Transition& change) { history::HeartbeatActivity(change, kWorker, heartbeat); });
  }
};

TEST_F(ActivityMachine, DefaultRetriesDoubleUpToACapAndDoNotGrowHistory) {
  Schedule();
  EXPECT_EQ(FailAndWait(), 1s);
  const std::size_t length = events.size();
  for (const Duration expected : {2s, 4s, 8s, 16s, 32s, 64s, 100s, 100s}) EXPECT_EQ(FailAndWait(), expected);
  EXPECT_EQ(events.size(), length);
  EXPECT_TRUE(Report(Start(1)));
  EXPECT_EQ(events.back().activity_completed().attempt(), 10);
  EXPECT_TRUE(attempts.empty());
}

TEST_F(ActivityMachine, PolicyCapsIntervalsAndAttempts) {
  Schedule([](auto& request) {
    request.mutable_retry()->set_initial_interval_ms(1500);
    request.mutable_retry()->set_maximum_interval_ms(4000);
    request.mutable_retry()->set_maximum_attempts(5);
  });
  for (const Duration expected : {1500ms, 3000ms, 4000ms, 4000ms}) EXPECT_EQ(FailAndWait(), expected);
  Report(Start(1), Boom());
  ExpectEnd(pb::Failure::APPLICATION, "Boom", pb::RETRY_STATE_MAXIMUM_ATTEMPTS);
}

TEST_F(ActivityMachine, AnErrorsOwnDelayOverridesTheCap) {
  Schedule([](auto& request) { request.mutable_retry()->set_maximum_interval_ms(1000); });
  pb::Failure failure = Boom();
  failure.set_next_retry_ms(3000);
  EXPECT_EQ(FailAndWait(failure), 3s);
}

TEST_F(ActivityMachine, AListedTypeIsNotRetried) {
  Schedule([](auto& request) { request.mutable_retry()->add_non_retryable_types("Boom"); });
  Report(Start(1), Boom());
  ExpectEnd(pb::Failure::APPLICATION, "Boom", pb::RETRY_STATE_NON_RETRYABLE);
}

TEST_F(ActivityMachine, StartToCloseIsRetriedAndTheLateResultIsRefused) {
  Schedule([](auto& request) {
    request.set_start_to_close_ms(500);
    request.mutable_retry()->set_maximum_attempts(2);
  });
  const pb::Task first = Start(1);
  Pass(500ms);
  ASSERT_EQ(revoked.size(), 1);
  EXPECT_FALSE(Report(first));
  Pass(1s);
  const pb::Task second = Start(1);
  EXPECT_FALSE(Report(first));
  Pass(500ms);
  ExpectEnd(pb::Failure::TIMEOUT, "StartToClose", pb::RETRY_STATE_MAXIMUM_ATTEMPTS);
  EXPECT_FALSE(Report(second));
}

TEST_F(ActivityMachine, ARepeatedCompletionSucceedsAndIsRecordedOnce) {
  Schedule();
  const pb::Task task = Start(1);
  EXPECT_TRUE(Report(task));
  const std::size_t length = events.size();
  Crash();
  EXPECT_TRUE(Report(task));
  EXPECT_EQ(events.size(), length);
}

TEST_F(ActivityMachine, HeartbeatsPutOffTheirTimeoutAndTheirDetailsOutliveCrashes) {
  Schedule([](auto& request) {
    request.set_heartbeat_ms(300);
    request.mutable_retry()->set_maximum_attempts(2);
  });
  const pb::Task first = Start(1);
  for (const char* details : {"1", "2", "3"}) {
    Pass(299ms);
    Heartbeat(first, details);
  }
  now += 1min;  // The server is away, which is not the worker's fault.
  Crash();
  Pass(299ms);
  EXPECT_TRUE(run.activities.at(1).Running());
  Pass(1001ms);
  EXPECT_EQ(Start(1).activity().heartbeat_details().data(), "3");
  Pass(300ms);
  ExpectEnd(pb::Failure::TIMEOUT, "Heartbeat", pb::RETRY_STATE_MAXIMUM_ATTEMPTS);
  EXPECT_EQ(events.back().activity_failed().failure().details().data(), "3");
}

TEST_F(ActivityMachine, ScheduleToStartIsNotRetried) {
  Schedule([](auto& request) { request.set_schedule_to_start_ms(100); });
  Pass(100ms);
  ExpectEnd(pb::Failure::TIMEOUT, "ScheduleToStart", pb::RETRY_STATE_TIMEOUT);
  EXPECT_EQ(revoked.size(), 1);
}

TEST_F(ActivityMachine, ScheduleToCloseEndsARunningAttempt) {
  Schedule([](auto& request) { request.set_schedule_to_close_ms(100); });
  Start(1);
  Pass(100ms);
  ExpectEnd(pb::Failure::TIMEOUT, "ScheduleToClose", pb::RETRY_STATE_TIMEOUT);
}

TEST_F(ActivityMachine, GivesUpEarlyWhenTheRetryWouldComeTooLate) {
  Schedule([](auto& request) { request.set_schedule_to_close_ms(5500); });
  FailAndWait();
  FailAndWait();
  Report(Start(1), Boom());
  ExpectEnd(pb::Failure::APPLICATION, "Boom", pb::RETRY_STATE_TIMEOUT);
}

TEST_F(ActivityMachine, ScheduleToCloseWithNoWorkerIsReportedAsScheduleToStart) {
  Schedule([](auto& request) {
    request.clear_start_to_close_ms();
    request.set_schedule_to_close_ms(100);
  });
  Pass(100ms);
  ExpectEnd(pb::Failure::TIMEOUT, "ScheduleToStart", pb::RETRY_STATE_TIMEOUT);
}

TEST_F(ActivityMachine, ATimeoutWhoseRetryWouldComeTooLateEndsAsScheduleToClose) {
  Schedule([](auto& request) {
    request.set_start_to_close_ms(4100);
    request.set_schedule_to_close_ms(5000);
  });
  Start(1);
  Pass(4100ms);
  ExpectEnd(pb::Failure::TIMEOUT, "ScheduleToClose", pb::RETRY_STATE_TIMEOUT);
}

TEST_F(ActivityMachine, AnOversizedResultFailsWithoutRetry) {
  Schedule();
  pb::Report report;
  *report.mutable_token() = Start(1).token();
  report.mutable_result()->set_data(std::string(3 << 20, 'x'));
  Do([&](history::Transition& change) { EXPECT_TRUE(history::ReportActivity(change, kWorker, report)); });
  ExpectEnd(pb::Failure::APPLICATION, "PayloadTooLarge", pb::RETRY_STATE_NON_RETRYABLE);
}

TEST_F(ActivityMachine, CancelingOneThatWaitsEndsItAtOnce) {
  Schedule();
  Report(Start(1), Boom());
  Command({CancelCommand(1)});
  ExpectEnd(pb::Failure::CANCELED, "", pb::RETRY_STATE_CANCEL_REQUESTED);
}

TEST_F(ActivityMachine, CancellationIsPushedAgainAfterACrashAndStopsRetries) {
  Schedule();
  const pb::Task task = Start(1);
  Command({CancelCommand(1)});
  EXPECT_EQ(revoked.size(), 1);
  Crash();
  EXPECT_EQ(revoked.size(), 2);
  EXPECT_EQ(offers.at(1).running_session(), kWorker);
  Report(task, Boom());
  ExpectEnd(pb::Failure::APPLICATION, "Boom", pb::RETRY_STATE_CANCEL_REQUESTED);
}

TEST_F(ActivityMachine, LosingTheWorkerRetriesUnlessTheActivityIsPinned) {
  Command({ScheduleCommand(1), ScheduleCommand(2, [](auto& request) { request.set_session(kWorker); })});
  for (const history::Seq seq : {1, 2}) {
    const pb::Task task = Start(seq);
    Lose(task);
  }
  EXPECT_EQ(run.activities.at(1).attempt.number(), 2);
  EXPECT_EQ(events.back().activity_failed().seq(), 2);
  EXPECT_EQ(events.back().activity_failed().failure().kind(), pb::Failure::WORKER_LOST);
}

TEST_F(ActivityMachine, AnAttemptThatNeverBeganIsNotUsedUpEvenThroughACrash) {
  Command({ScheduleCommand(1, [](auto& request) { request.mutable_retry()->set_maximum_attempts(1); })});
  Lose(Start(1), pb::TaskRequest::UNSTARTED);
  Crash();
  const pb::Task again = Start(1);
  EXPECT_EQ(again.token().attempt(), 1);
  Crash();
  EXPECT_TRUE(Report(again));
  EXPECT_TRUE(events.back().has_activity_completed());
}

TEST_F(ActivityMachine, TwoEarlyLossesIsolateAnActivityAndALossInIsolationBacksItOff) {
  Command({ScheduleCommand(1, [](auto& request) { request.mutable_retry()->set_maximum_interval_ms(1); })});
  const auto lose_after = [&](Duration life, pb::TaskRequest::Blame blame) {
    const pb::Task task = Start(1);
    Pass(life);
    const bool blamed = Lose(task, blame);
    Pass(1ms);
    return blamed;
  };
  for (const Duration life : {2s, 70s, 2s}) {
    EXPECT_FALSE(lose_after(life, pb::TaskRequest::SUSPECT));
    EXPECT_EQ(offers.at(1).isolate_ms(), 0);
  }
  EXPECT_FALSE(lose_after(3s, pb::TaskRequest::SUSPECT));
  EXPECT_EQ(offers.at(1).isolate_ms(), 6000);
  for (const Duration backoff : {2s, 8s, 32s}) {
    EXPECT_TRUE(lose_after(1s, pb::TaskRequest::CULPRIT));
    Crash();
    Pass(backoff - 2ms);
    EXPECT_FALSE(offers.contains(1));
    Pass(1ms);
    EXPECT_EQ(offers.at(1).isolate_ms(), 10'000);
  }
  EXPECT_THAT(history::Summarize(run).stuck_reason(), HasSubstr("seems to crash its worker"));
  Report(Start(1), Boom());
  Pass(1ms);
  EXPECT_EQ(offers.at(1).isolate_ms(), 0);
}

}  // namespace
}  // namespace swarmflow::test
