#include "history/machine/transition.h"

#include "history/machine/lifecycle.h"
#include "history/machine/operations/activities.h"
#include "history/machine/operations/timers.h"
#include "history/machine/workflow_task.h"

namespace swarmflow::history {

void Transition::Record(pb::Event event) {
  event.set_id(run.last_event_id + 1);
  event.set_time_ms(ToMillis(now));
  Copy(std::move(event));
}

void Transition::Copy(pb::Event event) {
  Apply(run, event);
  effects_.events.push_back(std::move(event));
}

Effects Transition::Finish() && {
  for (const Seq seq : touched_) {
    TimePoint deadline = kNever;
    run.stuck_activities.erase(seq);
    if (const auto activity = run.activities.find(seq); activity != run.activities.end()) {
      deadline = SettleActivity(*this, activity->second);
      if (IsStuck(activity->second)) run.stuck_activities.insert(seq);
    } else if (const auto timer = run.timers.find(seq); timer != run.timers.end()) {
      deadline = timer->second;
    } else if (seq == kRunSeq && run.Open()) {
      deadline = std::min(run.run_deadline, run.chain_deadline);
    }
    run.deadlines.Set(seq, deadline);
  }
  run.deadlines.Set(kWorkflowTaskSeq, SettleWorkflowTask(*this));
  return std::move(effects_);
}

void Resume(Transition& change) {
  for (auto& [seq, activity] : change.run.activities) {
    activity.heartbeat_at = change.now;
    change.Touch(seq);
  }
  for (const auto& [seq, due] : change.run.timers) change.Touch(seq);
  change.Touch(kRunSeq);
}

void HandleDeadlines(Transition& change) {
  Run& run = change.run;
  while (const std::optional<Seq> seq = run.deadlines.PopDue(change.now)) {
    if (*seq == kWorkflowTaskSeq) {
      OnWorkflowTaskDeadline(change);
    } else if (*seq == kRunSeq) {
      TimeOutRun(change);
    } else if (run.timers.contains(*seq)) {
      FireTimer(change, *seq);
    } else {
      OnActivityDeadline(change, run.activities.at(*seq));
    }
  }
}

}  // namespace swarmflow::history
