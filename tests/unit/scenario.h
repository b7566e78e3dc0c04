#pragma once

#include "history/machine/describe.h"
#include "history/machine/lifecycle.h"
#include "history/machine/operations/activities.h"
#include "history/machine/operations/crashes.h"
#include "history/machine/workflow_task.h"
#include "tests/support/support.h"

namespace swarmflow::test {

// One run's state machine on a clock of the test's, with a store and a matching service in miniature.
class Scenario {
 public:
  static constexpr SessionId kWorker = 7;

  Scenario() {
    pb::WorkflowSpec spec;
    spec.set_workflow_type("Test");
    spec.set_task_queue("queue");
    Do([&](history::Transition& change) { history::StartRun(change, spec); });
  }

  void Do(const std::function<void(history::Transition&)>& decide) {
    history::Transition change(run, now);
    decide(change);
    history::Effects effects = std::move(change).Finish();
    events.append_range(effects.events);
    for (const auto& [seq, attempt] : effects.attempts) {
      attempts.erase(seq);
      if (attempt) attempts[seq] = *attempt;
    }
    for (const pb::TaskToken& token : effects.withdrawals) offers.erase(token.seq());
    for (const pb::TaskOffer& offer : effects.offers) offers[offer.token().seq()] = offer;
    revoked.append_range(effects.revocations);
  }

  // Handles each deadline at its own time.
  void Pass(Duration time) {
    const TimePoint end = now + time;
    while (run.deadlines.Next() <= end) {
      now = std::max(now, run.deadlines.Next());
      Do(history::HandleDeadlines);
    }
    now = end;
  }

  // Forgets all that is in memory, and loads the run from what was stored.
  void Crash() {
    run = {.key = run.key, .run_id = run.run_id};
    run.task.serial = 1000 * ++crashes_;
    for (const pb::Event& event : events) history::Apply(run, event);
    for (const auto& [seq, attempt] : attempts) history::ApplyAttempt(run, seq, attempt);
    offers.clear();
    Do(history::Resume);
  }

  // Starts the task that is on offer.
  pb::Task Start(history::Seq seq) {
    const pb::TaskToken token = offers.at(seq).token();
    offers.erase(seq);
    std::optional<pb::Task> task;
    Do([&](history::Transition& change) {
      task = (seq == kWorkflowTaskSeq ? history::StartWorkflowTask : history::StartActivity)(change, token,
                                                                                             kWorker);
    });
    return task.value();
  }

  history::TaskOutcome Answer(const pb::Task& task, const std::vector<pb::Event>& commands) {
    pb::Report report;
    *report.mutable_token() = task.token();
    report.mutable_workflow()->mutable_commands()->Assign(commands.begin(), commands.end());
    history::TaskOutcome outcome{};
    Do([&](history::Transition& change) { outcome = history::ReportWorkflowTask(change, kWorker, report); });
    return outcome;
  }

  history::TaskOutcome Command(const std::vector<pb::Event>& commands) {
    if (!offers.contains(kWorkflowTaskSeq)) EXPECT_TRUE(Signal());
    return Answer(Start(kWorkflowTaskSeq), commands);
  }

  Result<> Signal(const std::string& name = "wake") {
    Result<> result;
    pb::WorkflowSignaled signal;
    signal.set_name(name);
    Do([&](history::Transition& change) { result = history::SignalRun(change, signal); });
    return result;
  }

  bool Report(const pb::Task& task, const std::optional<pb::Failure>& failure = std::nullopt) {
    pb::Report report;
    *report.mutable_token() = task.token();
    report.mutable_result();
    if (failure) *report.mutable_failure() = *failure;
    bool accepted = false;
    Do([&](history::Transition& change) { accepted = history::ReportActivity(change, kWorker, report); });
    return accepted;
  }

  // Returns whether the task was blamed.
  bool Lose(const pb::Task& task, pb::TaskRequest::Blame blame = pb::TaskRequest::SUSPECT) {
    pb::TaskRequest loss;
    *loss.mutable_token() = task.token();
    loss.set_session(kWorker);
    loss.set_loss("gone");
    loss.set_blame(blame);
    bool blamed = false;
    Do([&](history::Transition& change) {
      blamed = (task.has_workflow() ? history::OnWorkflowTaskLost : history::OnActivityLost)(change, loss);
    });
    return blamed;
  }

  TimePoint now = FromMillis(1'000'000);
  history::Run run{.key = {"default", "id"}, .run_id = "run"};
  std::vector<pb::Event> events;
  std::map<history::Seq, pb::Attempt> attempts;
  std::map<history::Seq, pb::TaskOffer> offers;
  std::vector<pb::TaskToken> revoked;

 private:
  std::uint64_t crashes_ = 0;
};

inline pb::Event ScheduleCommand(history::Seq seq,
                                 const std::function<void(pb::ActivityScheduled&)>& adjust = nullptr) {
  pb::Event command;
  pb::ActivityScheduled& request = *command.mutable_activity_scheduled();
  request.set_seq(seq);
  request.set_activity_type("Work");
  request.set_start_to_close_ms(3'600'000);
  if (adjust) adjust(request);
  return command;
}

inline pb::Event CancelCommand(history::Seq seq) {
  pb::Event command;
  command.mutable_activity_cancel_requested()->set_seq(seq);
  return command;
}

inline pb::Event TimerCommand(history::Seq seq, std::int64_t millis) {
  pb::Event command;
  command.mutable_timer_started()->set_seq(seq);
  command.mutable_timer_started()->set_duration_ms(millis);
  return command;
}

inline pb::Failure Boom() { return MakeFailure(pb::Failure::APPLICATION, "Boom", "it broke"); }

}  // namespace swarmflow::test
