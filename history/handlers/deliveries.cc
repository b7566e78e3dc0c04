// What the messages of an outbox do to the workflow that gets them, and to the one that sent them.
#include "history/calls.h"
#include "history/handlers/mutations.h"
#include "history/machine/lifecycle.h"
#include "history/machine/operations/messages.h"
#include "history/machine/operations/steering.h"

namespace swarmflow::history {

using Reference = Result<pb::RunReference>;

void Mutations::Handle(const pb::Message& message, Reply<pb::RunReference> reply) {
  if (WantsReceipt(message)) {
    // A refusal is remembered too. A copy that comes late must not succeed after the sender was told no.
    const RequestKey key{KeyOf(message), message.id()};
    WithAnswer(key, [this, key, message = message, reply = std::move(reply)](
                        Workflow& workflow, const std::optional<pb::Answer>& first) mutable {
      if (first && first->refusal_code() != 0) {
        committer_.AnswerAfterCommit(
            std::move(reply),
            std::unexpected(Error{static_cast<Code>(first->refusal_code()), first->refusal()}));
        return;
      }
      requests_.Answer(key, first, std::move(reply), [&] {
        Reference result = Receive(workflow, std::move(message));
        if (result || IsTransient(result.error())) return result;
        pb::Answer answer;
        answer.set_refusal_code(std::to_underlying(result.error().code));
        answer.set_refusal(result.error().message);
        requests_.Record(key, std::move(answer));
        return result;
      });
    });
    return;
  }
  // These messages need no request record: the receiver's state shows whether it has had them.
  workflows_.With(KeyOf(message),
                  [this, message = message, reply = std::move(reply)](Workflow& workflow) mutable {
                    Reference result = Receive(workflow, std::move(message));
                    committer_.AnswerAfterCommit(std::move(reply), std::move(result));
                  });
}

Reference Mutations::Receive(Workflow& workflow, pb::Message message) {
  if (message.has_bulk()) return ReceiveBulkItem(workflow, message.bulk());
  if (message.has_adopt_child()) return ReceiveAdoption(workflow, message);
  if (message.waits_for_turn() && workflow.Running())
    return Refuse(Code::kResourceExhausted, "workflow '{}' is still running", workflow.key.id);
  if (message.has_signal()) return Signal(workflow, std::move(*message.mutable_signal()), std::nullopt);
  if (message.has_cancel()) return Cancel(workflow, message.cancel().reason());
  if (message.has_start()) {
    pb::Parent parent;
    parent.set_workflow_id(message.sender_id());
    parent.set_run_id(message.sender_run_id());
    parent.set_seq(message.seq());
    return Start(workflow, std::move(*message.mutable_start()),
                 parent.run_id().empty() ? std::nullopt : std::optional(parent));
  }
  return OnRun(workflow, [&](Transition& change) -> Result<> {
    if (message.has_child_report()) RecordChildReport(change, message.child_report());
    if (!IsChildOfSender(change.run, message)) return {};
    if (message.has_cancel_child()) RequestCancel(change, message.cancel_child().reason());
    return message.has_terminate_child() ? TerminateRun(change, message.terminate_child().reason())
                                         : Result<>();
  });
}

Reference Mutations::ReceiveBulkItem(Workflow& workflow, const pb::Message::BulkItem& item) {
  if (!workflow.run || workflow.run->ChainId() != item.chain_id())
    return Refuse(Code::kNotFound, "workflow '{}' has been deleted, or another has taken its id",
                  workflow.key.id);
  const pb::BulkAction& action = item.action();
  if (action.has_remove()) return Delete(workflow);
  if (action.has_signal()) return Signal(workflow, action.signal(), std::nullopt);
  return OnRun(workflow, [&](Transition& change) {
    if (action.has_terminate()) return TerminateRun(change, action.terminate().reason());
    if (action.has_move()) return MoveRun(change, action.move().build_id());
    return CheckOpen(change.run).transform([&] { RequestCancel(change, action.cancel().reason()); });
  });
}

Reference Mutations::ReceiveAdoption(Workflow& workflow, const pb::Message& message) {
  if (!workflow.run || !IsChildOfSender(*workflow.run, message)) {
    return Refuse(Code::kNotFound,
                  "child '{}' was not there after its parent's reset: it never started, was deleted, or "
                  "another workflow has its id",
                  workflow.key.id);
  }
  return OnRun(workflow, [&](Transition& change) {
    if (change.run.ChainEnded()) ReportToParent(change, message.sender_run_id());
    return Result<>();
  });
}

void Mutations::Acknowledge(const pb::Message& message, Reference receipt, Callback<> staged) {
  if (!WantsReceipt(message)) {
    staged();
    return;
  }
  workflows_.With(SenderOf(message),
                  [this, run_id = message.sender_run_id(), seq = message.seq(),
                   record = message.has_adopt_child() ? RecordAdoption : RecordReceipt,
                   receipt = std::move(receipt), staged = std::move(staged)](Workflow& workflow) mutable {
                    if (workflow.run && workflow.run->run_id == run_id) {
                      workflows_.Change(workflow, [&](Transition& change) { record(change, seq, receipt); });
                    }
                    staged();
                  });
}

}  // namespace swarmflow::history
