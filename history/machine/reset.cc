#include "history/machine/reset.h"

#include "common/contracts/limits.h"
#include "common/text.h"
#include "history/machine/lifecycle.h"
#include "history/machine/operations/activities.h"
#include "history/machine/operations/messages.h"

namespace swarmflow::history {
namespace {

// The child or message that the event is about, if it is an answer to one, and otherwise 0.
Seq SeqAnsweredBy(const pb::Event& event) {
  return std::max({event.child_started().seq(), event.child_closed().seq(), event.message_delivered().seq(),
                   event.message_refused().seq()});
}

}  // namespace

Result<Run> ValidateReset(const Run& current, const std::vector<pb::Event>& history, std::int64_t event_id) {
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
  // A child can be asked for its outcome again, but sending a message again would repeat its effect.
  std::set<Seq> unanswered = run.messages;
  for (const pb::Event& later : std::span(history).subspan(event_id)) unanswered.erase(SeqAnsweredBy(later));
  if (!unanswered.empty()) {
    return Refuse(Code::kFailedPrecondition,
                  "at event {} the run had sent a message to another workflow, and its history has no "
                  "answer; reset to before it was sent",
                  event_id);
  }
  if (!run.updates.empty()) {  // A running update would get a second outcome.
    return Refuse(Code::kFailedPrecondition,
                  "at event {} an update's handler was running; reset to before it was accepted, or to after "
                  "it completed",
                  event_id);
  }
  return run;
}

void EndRunForReset(Transition& change, const Run& at_reset_point) {
  for (auto& [seq, child] : change.run.children) {
    const auto adopted = at_reset_point.children.find(seq);
    if (adopted != at_reset_point.children.end() && adopted->second.requested_by == child.requested_by)
      child.parent_close = pb::ChildRequested::ABANDON;
  }
  std::ignore = TerminateRun(change, "it was reset", change.run.ChainId() == at_reset_point.ChainId());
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
  // An operator's move outlasts the reset.
  const bool pinned = !change.run.build_id.empty();
  for (pb::Event& later : std::ranges::subrange(point, history.end())) {
    const Seq seq = SeqAnsweredBy(later);
    if (later.has_workflow_signaled() || (pinned && later.has_build_pinned()) ||
        change.run.children.contains(seq) || change.run.messages.contains(seq))
      change.Record(std::move(later));
  }
  AdoptChildren(change);
  Resume(change);
}

}  // namespace swarmflow::history
