#include "history/machine/reset.h"

#include "common/contracts/limits.h"
#include "common/text.h"
#include "history/machine/operations/activities.h"

namespace swarmflow::history {

Result<std::string> ValidateReset(const Run& current, const std::vector<pb::Event>& history,
                                  std::int64_t event_id) {
  const pb::Payload* reason = nullptr;
  const auto look_in = [&](const auto& memo) {
    if (memo.contains(kNoResetMemo)) reason = &memo.at(kNoResetMemo);
  };
  // Check the current run too: a reset would end it, and it may have run newer code than the run
  // to reset from.
  look_in(current.memo);
  for (const pb::Event& event : history) {
    look_in(event.workflow_started().spec().memo());
    if (event.memo_updated().key() == kNoResetMemo) reason = &event.memo_updated().value();
  }
  if (reason != nullptr)
    return Refuse(Code::kFailedPrecondition, "this run cannot be reset: {}",
                  ValidUtf8(Abbreviate(reason->data(), kMaxReasonBytes)));
  if (event_id < 1 || event_id > std::ssize(history) ||
      !history[event_id - 1].has_workflow_task_completed()) {
    return Refuse(Code::kInvalidArgument,
                  "event {} is not a WorkflowTaskCompleted; `swarmctl workflow show` lists those that a run "
                  "can be reset to",
                  event_id);
  }
  Run run;
  for (const pb::Event& event : std::span(history).first(event_id - 1)) Apply(run, event);
  // The answers to pending children and messages went to the old run, and asking again would
  // repeat their effects.
  if (!run.children.empty() || !run.messages.empty()) {
    return Refuse(Code::kFailedPrecondition,
                  "at event {} the run waited for another workflow; reset to before it started that child or "
                  "sent that message, or to after the answer",
                  event_id);
  }
  if (!run.updates.empty()) {  // A running update would get a second outcome.
    return Refuse(Code::kFailedPrecondition,
                  "at event {} an update's handler was running; reset to before it was accepted, or to after "
                  "it completed",
                  event_id);
  }
  return run.ChainId();
}

void ResetRun(Transition& change, std::vector<pb::Event> history, const pb::ResetWorkflowRequest& request) {
  const auto point = history.begin() + (request.event_id() - 1);
  for (pb::Event& event : std::ranges::subrange(history.begin(), point)) change.Copy(std::move(event));
  pb::Event event;
  event.mutable_workflow_reset()->set_run_id(change.run.run_id);
  event.mutable_workflow_reset()->set_from_run_id(request.run_id());
  event.mutable_workflow_reset()->set_reason(request.reason());
  change.Record(std::move(event));
  DropCanceledActivities(change);
  for (pb::Event& later : std::ranges::subrange(point, history.end())) {
    if (later.has_workflow_signaled()) change.Record(std::move(later));
  }
  Resume(change);
}

}  // namespace swarmflow::history
