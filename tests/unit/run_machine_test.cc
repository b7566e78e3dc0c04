#include <random>

#include "common/contracts/limits.h"
#include "tests/unit/scenario.h"

namespace swarmflow::test {
namespace {

using history::TaskOutcome;

class RunMachine : public ::testing::Test, public Scenario {
 protected:
  static pb::Event Complete() {
    pb::Event command;
    command.mutable_workflow_completed();
    return command;
  }

  std::string RefusalOf(const std::vector<pb::Event>& commands) {
    Pass(5s);
    EXPECT_EQ(Command(commands), TaskOutcome::kFailed);
    EXPECT_TRUE(run.Open());
    EXPECT_TRUE(run.activities.empty());
    return run.task.failures.last_failure().message();
  }
};

TEST_F(RunMachine, ATimerFiresToTheMillisecondAndSetsTheWakeTime) {
  Command({TimerCommand(1, 10)});
  Crash();
  EXPECT_EQ(run.WakeTime(), now + 10ms);
  Pass(9ms);
  EXPECT_FALSE(events.back().has_timer_fired());
  Pass(1ms);
  EXPECT_TRUE(events.back().has_timer_fired());
  EXPECT_EQ(run.WakeTime(), TimePoint());
}

TEST_F(RunMachine, ATimerOfNoLengthFiresAtOnce) {
  Command({TimerCommand(1, 0)});
  Pass(0ms);
  EXPECT_TRUE(events.back().has_timer_fired());
}

TEST_F(RunMachine, AnActivitysResultDoesNotHoldUpAClose) {
  Command({ScheduleCommand(1)});
  const pb::Task activity = Start(1);
  EXPECT_TRUE(Signal());
  const pb::Task closing = Start(kWorkflowTaskSeq);
  Report(activity);
  EXPECT_EQ(Answer(closing, {Complete()}), TaskOutcome::kCompleted);
}

TEST_F(RunMachine, InvalidCommandsFailTheWholeTaskAndOnlyTheFirstFailureIsAnEvent) {
  const auto no_timeout = [](auto& request) { request.clear_start_to_close_ms(); };
  EXPECT_THAT(RefusalOf({ScheduleCommand(1), ScheduleCommand(2, no_timeout)}),
              HasSubstr("needs a start_to_close"));
  EXPECT_THAT(RefusalOf({ScheduleCommand(1), ScheduleCommand(1)}), HasSubstr("already used"));
  EXPECT_THAT(RefusalOf({TimerCommand(1, -5)}), HasSubstr("between 0 and"));
  EXPECT_THAT(RefusalOf({Complete(), TimerCommand(1, 5)}), HasSubstr("follows the one that closes"));
  std::vector<pb::Event> too_many;
  for (history::Seq seq = 1; seq <= kMaxPendingActivities + 1; ++seq)
    too_many.push_back(ScheduleCommand(seq));
  EXPECT_THAT(RefusalOf(too_many), HasSubstr("20000 activities"));
  EXPECT_EQ(events.size(), 2);

  too_many.pop_back();
  Pass(5s);
  EXPECT_EQ(Command(too_many), TaskOutcome::kCompleted);
  EXPECT_TRUE(attempts.empty());
}

TEST_F(RunMachine, AskingForARunningTaskAgainVoidsItsFirstCopy) {
  const pb::Task first = Start(kWorkflowTaskSeq);
  EXPECT_TRUE(Signal());
  Do([&](history::Transition& change) {
    EXPECT_FALSE(history::StartWorkflowTask(change, first.token(), kWorker));
  });
  const pb::Task second = Start(kWorkflowTaskSeq);
  EXPECT_EQ(second.workflow().through_event_id(), 2);
  EXPECT_EQ(Answer(first, {Complete()}), TaskOutcome::kStale);
  EXPECT_EQ(Answer(second, {Complete()}), TaskOutcome::kCompleted);
}

TEST_F(RunMachine, ATaskThatTimedOutOrPredatesACrashIsStale) {
  const pb::Task slow = Start(kWorkflowTaskSeq);
  Pass(11s);
  const pb::Task interrupted = Start(kWorkflowTaskSeq);
  EXPECT_EQ(Answer(slow, {Complete()}), TaskOutcome::kStale);
  Crash();
  const pb::Task current = Start(kWorkflowTaskSeq);
  EXPECT_EQ(Answer(interrupted, {Complete()}), TaskOutcome::kStale);
  EXPECT_EQ(Answer(current, {Complete()}), TaskOutcome::kCompleted);
}

TEST_F(RunMachine, ACloseWaitsForAnUnseenSignalAndCannotBeStarvedByMore) {
  const pb::Task task = Start(kWorkflowTaskSeq);
  EXPECT_TRUE(Signal());
  pb::Event fail;
  fail.mutable_workflow_failed();
  EXPECT_EQ(Answer(task, {fail}), TaskOutcome::kDiscarded);
  const pb::Task again = Start(kWorkflowTaskSeq);
  EXPECT_EQ(Signal().error().code, Code::kResourceExhausted);
  EXPECT_EQ(Answer(again, {Complete()}), TaskOutcome::kCompleted);
  EXPECT_EQ(Signal().error().code, Code::kNotFound);
}

TEST_F(RunMachine, ACompletionWaitsForAnUnseenSignalToo) {
  const pb::Task task = Start(kWorkflowTaskSeq);
  EXPECT_TRUE(Signal());
  EXPECT_EQ(Answer(task, {Complete()}), TaskOutcome::kDiscarded);
  EXPECT_EQ(events.size(), 2);
}

TEST_F(RunMachine, ContinuingCarriesUnreadThenUnseenSignalsAndACancellation) {
  const pb::Task task = Start(kWorkflowTaskSeq);
  EXPECT_TRUE(Signal("unseen"));
  Do([](history::Transition& change) { history::RequestCancel(change, "why"); });
  pb::Event command;
  command.mutable_workflow_continued_as_new()->add_unread_signals()->set_name("unread");
  ASSERT_EQ(Answer(task, {command}), TaskOutcome::kCompleted);

  history::Run next{.key = run.key, .run_id = "next"};
  history::Transition change(next, now);
  history::ContinueRun(change, run);
  const std::vector<pb::Event> first = std::move(change).Finish().events;
  ASSERT_EQ(first.size(), 4);
  EXPECT_EQ(first[0].workflow_started().chain_id(), "run");
  EXPECT_EQ(first[1].workflow_signaled().name(), "unread");
  EXPECT_EQ(first[2].workflow_signaled().name(), "unseen");
  EXPECT_EQ(first[3].workflow_cancel_requested().reason(), "why");
}

TEST_F(RunMachine, AFullHistoryRefusesMoreAndCanStillBeTerminated) {
  Command({ScheduleCommand(1)});
  Report(Start(1), Boom());
  while (Signal()) {
  }
  EXPECT_EQ(run.last_event_id, kMaxHistoryEvents);
  EXPECT_EQ(Command({TimerCommand(2, 1)}), TaskOutcome::kFailed);
  Do([](history::Transition& change) { EXPECT_TRUE(history::TerminateRun(change, "")); });
  EXPECT_EQ(run.status, pb::RUN_STATUS_TERMINATED);
  EXPECT_TRUE(attempts.empty());
  EXPECT_EQ(run.WakeTime(), kNever);
}

// Does one random thing to a run.
void Disturb(Scenario& scenario, std::mt19937& random, std::vector<pb::Task>& started) {
  const history::Seq next = scenario.run.last_seq + 1;
  const auto any_seq = static_cast<history::Seq>(1 + (random() % next));
  switch (random() % 6) {
    case 0:
      scenario.Command({ScheduleCommand(next,
                                        [](auto& request) {
                                          request.set_start_to_close_ms(3000);
                                          request.mutable_retry()->set_maximum_attempts(3);
                                        }),
                        TimerCommand(next + 1, 2000)});
      break;
    case 1: scenario.Pass(Duration(random() % 1500)); break;
    case 2:
      if (any_seq < next) scenario.Command({CancelCommand(any_seq)});
      break;
    case 3:
      for (const auto& [seq, offer] : std::map(scenario.offers)) {
        const auto activity = scenario.run.activities.find(seq);
        if (activity == scenario.run.activities.end()) continue;
        if (activity->second.attempt.number() == offer.token().attempt())
          started.push_back(scenario.Start(seq));
      }
      break;
    default:
      if (!started.empty())
        scenario.Report(started[random() % started.size()],
                        random() % 2 == 0 ? std::optional(Boom()) : std::nullopt);
  }
}

TEST(RunMachineProperty, ALoadedRunEqualsTheLiveOneAndEachActivityEndsOnce) {
  for (unsigned seed = 1; seed <= 30; ++seed) {
    SCOPED_TRACE(std::format("seed {}", seed));
    std::mt19937 random(seed);
    Scenario scenario;
    std::vector<pb::Task> started;
    for (int move = 0; move < 150; ++move) {
      Disturb(scenario, random, started);
      if (random() % 5 != 0) continue;
      const auto state = [&] {
        return std::pair(history::Describe(scenario.run, scenario.now).SerializeAsString(),
                         scenario.run.deadlines.Next());
      };
      const auto live = state();
      scenario.Crash();
      ASSERT_EQ(state(), live);
    }
    std::set<history::Seq> ended;
    for (const pb::Event& event : scenario.events) {
      if (event.has_activity_completed()) EXPECT_TRUE(ended.insert(event.activity_completed().seq()).second);
      if (event.has_activity_failed()) EXPECT_TRUE(ended.insert(event.activity_failed().seq()).second);
    }
    EXPECT_FALSE(ended.empty());
  }
}

}  // namespace
}  // namespace swarmflow::test
