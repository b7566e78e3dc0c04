#include "history/machine/operations/messages.h"

#include "history/machine/lifecycle.h"
#include "history/machine/validate.h"

namespace swarmflow::history {
namespace {

// `occasion` tells apart the messages that one run sends about one number.
pb::Message MessageTo(const std::string& workflow_id, const Run& run, Seq seq, std::string_view occasion) {
  pb::Message message;
  message.set_id(std::format("message/{}/{}/{}", run.run_id, seq, occasion));
  message.set_namespace_(run.key.space);
  message.set_sender_id(run.key.id);
  message.set_sender_run_id(run.run_id);
  message.set_seq(seq);
  message.set_workflow_id(workflow_id);
  return message;
}

pb::Message MessageToChild(const Run& run, Seq seq, std::string_view occasion) {
  const Child& child = run.children.at(seq);
  pb::Message message = MessageTo(child.shown.workflow_id(), run, seq, occasion);
  if (child.requested_by != run.run_id) message.set_parent_run_id(child.requested_by);
  return message;
}

std::optional<pb::Message> MessageOfCommand(const Run& run, const pb::Event& command) {
  const std::string occasion = std::to_string(run.last_event_id + 1);
  pb::Message message;
  if (command.has_child_requested()) {
    const pb::ChildRequested& request = command.child_requested();
    message = MessageTo(request.workflow_id(), run, request.seq(), occasion);
    *message.mutable_start() = request.spec();
  } else if (command.has_signal_sent()) {
    const pb::SignalSent& sent = command.signal_sent();
    message = MessageTo(sent.workflow_id(), run, sent.seq(), occasion);
    *message.mutable_signal() = sent.signal();
  } else if (command.has_cancel_sent()) {
    message = MessageTo(command.cancel_sent().workflow_id(), run, command.cancel_sent().seq(), occasion);
    message.mutable_cancel()->set_reason(std::format("workflow '{}' asked", run.key.id));
  } else {
    // The child may have closed while the task that cancels it ran.
    const Seq seq = command.child_cancel_requested().seq();
    if (!run.children.contains(seq)) return std::nullopt;
    message = MessageToChild(run, seq, occasion);
    message.mutable_cancel_child()->set_reason("its parent asked");
  }
  return message;
}

std::string_view RefusalType(Code code) {
  if (code == Code::kNotFound) return "NotFound";
  return code == Code::kAlreadyExists ? "AlreadyExists" : "Refused";
}

pb::Event RefusalEvent(Seq seq, const Error& refusal) {
  pb::Event event;
  event.mutable_message_refused()->set_seq(seq);
  *event.mutable_message_refused()->mutable_failure() =
      MakeFailure(pb::Failure::APPLICATION, RefusalType(refusal.code), refusal.message);
  return event;
}

}  // namespace

Result<> ValidateChild(const pb::ChildRequested& request) {
  if (request.spec().id_conflict() == pb::WorkflowSpec::USE_EXISTING) {
    return Refuse(
        Code::kInvalidArgument,
        "a workflow that is already running cannot become a child; choose another id conflict policy");
  }
  return FirstError({ValidateWorkflowId(request.workflow_id()), ValidateSpec(request.spec())});
}

void RecordMessageCommand(Transition& change, pb::Event command) {
  if (std::optional<pb::Message> message = MessageOfCommand(change.run, command))
    change.Send(std::move(*message));
  change.Record(std::move(command));
}

void RecordReceipt(Transition& change, Seq seq, const Result<pb::RunReference>& receipt) {
  const auto child = change.run.children.find(seq);
  const bool starting = child != change.run.children.end() && child->second.shown.run_id().empty();
  if (!starting && !change.run.messages.contains(seq)) return;
  pb::Event event;
  if (!receipt) {
    event = RefusalEvent(seq, receipt.error());
  } else if (starting) {
    event.mutable_child_started()->set_seq(seq);
    event.mutable_child_started()->set_run_id(receipt->chain_id());
  } else {
    event.mutable_message_delivered()->set_seq(seq);
  }
  change.Record(std::move(event));
}

void RecordAdoption(Transition& change, Seq seq, const Result<pb::RunReference>& receipt) {
  if (receipt) {
    RecordReceipt(change, seq, receipt);
  } else if (change.run.children.contains(seq)) {
    change.Record(RefusalEvent(seq, receipt.error()));
  }
}

void RecordChildReport(Transition& change, const pb::Message::ChildReport& report) {
  const Seq seq = report.closed().seq();
  const auto pending = change.run.children.find(seq);
  if (pending == change.run.children.end() || pending->second.requested_by != report.parent_run_id()) return;
  // After a crash, the report can overtake the receipt for the child's start.
  pb::RunReference child;
  child.set_chain_id(report.chain_id());
  RecordReceipt(change, seq, child);
  pb::Event event;
  *event.mutable_child_closed() = report.closed();
  change.Record(std::move(event));
}

void ReleaseChildren(Transition& change) {
  for (const auto& [seq, child] : change.run.children) {
    if (child.parent_close == pb::ChildRequested::ABANDON) continue;
    pb::Message message = MessageToChild(change.run, seq, "close");
    if (child.parent_close == pb::ChildRequested::REQUEST_CANCEL) {
      message.mutable_cancel_child()->set_reason("its parent closed");
    } else {
      message.mutable_terminate_child()->set_reason("its parent closed");
    }
    change.Send(std::move(message));
  }
}

void AdoptChildren(Transition& change) {
  for (const Seq seq : change.run.children | std::views::keys) {
    pb::Message message = MessageToChild(change.run, seq, "adopt");
    message.mutable_adopt_child();
    change.Send(std::move(message));
  }
}

bool IsChildOfSender(const Run& run, const pb::Message& message) {
  const pb::Parent& parent = run.started.parent();
  return parent.run_id() ==
             (message.parent_run_id().empty() ? message.sender_run_id() : message.parent_run_id()) &&
         parent.seq() == message.seq();
}

void ReportToParent(Transition& change, std::string_view occasion) {
  const Run& run = change.run;
  if (!run.started.has_parent()) return;
  pb::Message message = MessageTo(run.started.parent().workflow_id(), run, 0, occasion);
  pb::Message::ChildReport& report = *message.mutable_child_report();
  report.set_parent_run_id(run.started.parent().run_id());
  report.set_chain_id(run.ChainId());
  report.mutable_closed()->set_seq(run.started.parent().seq());
  report.mutable_closed()->set_status(run.status);
  *report.mutable_closed()->mutable_outcome() = OutcomeOf(run.closing_event);
  change.Send(std::move(message));
}

}  // namespace swarmflow::history
