#include "history/handlers/bulk_operations.h"

#include "history/calls.h"
#include "history/machine/lifecycle.h"

namespace swarmflow::history {
namespace {

// A page shares its commits with other work, which it must not hold up for long.
constexpr std::uint32_t kWorkflowsInPage = 200;
constexpr std::uint32_t kOperationsListed = 100;

WorkflowKey KeyOfOperation(const pb::BulkOperation& operation) {
  return {operation.namespace_(), operation.id()};
}

Result<> ValidateAction(const pb::BulkAction& action) {
  if (action.kind_case() == pb::BulkAction::KIND_NOT_SET)
    return Refuse(Code::kInvalidArgument, "the request names no action that this server knows");
  return FirstError(
      {ValidateSize("the action for each workflow", action.ByteSizeLong(), kMaxBulkActionBytes),
       ValidateReason(action.terminate().reason()), ValidateReason(action.cancel().reason()),
       action.has_signal() ? ValidateSignal(action.signal()) : Result<>(),
       action.has_move() ? ValidateName("the build id", action.move().build_id()) : Result<>()});
}

}  // namespace

void BulkOperations::Resume(pb::BulkOperation operation) {
  const WorkflowKey key = KeyOfOperation(operation);
  pb::BulkOperation& resumed = open_[key] = std::move(operation);
  if (resumed.unanswered() == 0) ReadPage(resumed);
}

void BulkOperations::Handle(const pb::StartBulkOperationRequest& request, Reply<pb::Empty> reply) {
  if (Rejected(reply, {ValidateName("the operation's id", request.operation_id()),
                       ValidateFilter(request.filter()), ValidateAction(request.action())}))
    return;
  const RequestKey key = BulkKey({request.namespace_(), request.operation_id()});
  requests_.Find(
      key, [this, key, request, reply = std::move(reply)](const std::optional<pb::Answer>& first) mutable {
        const bool repeated = first || open_.contains(key.workflow);
        const Result<> started = repeated ? Result<>() : Start(request);
        if (started && !repeated) requests_.Record(key, {});
        committer_.AnswerAfterCommit(std::move(reply), started.transform([] { return pb::Empty(); }));
      });
}

Result<> BulkOperations::Start(const pb::StartBulkOperationRequest& request) {
  if (open_.size() >= kMaxOpenBulkOperations)
    return Refuse(Code::kResourceExhausted, "{} bulk operations are under way; try again later",
                  open_.size());
  pb::BulkOperation operation;
  operation.set_namespace_(request.namespace_());
  operation.set_id(request.operation_id());
  operation.set_start_time_ms(ToMillis(loop_.Now()));
  *operation.mutable_action() = request.action();
  pb::ListFilter& filter = *operation.mutable_filter() = request.filter();
  filter.set_newest(true);
  filter.clear_unserved();
  if (!request.action().has_remove()) {
    if (!filter.statuses().empty() && !std::ranges::contains(filter.statuses(), pb::RUN_STATUS_RUNNING))
      return Refuse(Code::kInvalidArgument,
                    "that action is only for running workflows; leave the statuses out of the filter");
    filter.clear_statuses();
    filter.add_statuses(pb::RUN_STATUS_RUNNING);
  }
  Save(operation);
  Resume(std::move(operation));
  return {};
}

// A run that has found a worker since the page before is no longer stuck.
void BulkOperations::ReadPage(pb::BulkOperation& operation) {
  if (!operation.filter().stuck()) {
    ReadPage(operation, operation.filter());
    return;
  }
  const auto entry = retries_.try_emplace(KeyOfOperation(operation), std::make_shared<Alarm>(loop_)).first;
  auto on_found = [this, &operation,
                   retry = std::weak_ptr(entry->second)](Result<pb::UnservedRuns> unserved) {
    if (retry.expired()) return;
    if (!unserved) {
      retry.lock()->Set(loop_.Now() + std::chrono::seconds(1), [this, &operation] { ReadPage(operation); });
      return;
    }
    pb::ListFilter filter = operation.filter();
    *filter.mutable_unserved() = std::move(*unserved);
    ReadPage(operation, filter);
  };
  find_unserved_(operation.namespace_(), Reply<pb::UnservedRuns>(std::move(on_found)));
}

void BulkOperations::ReadPage(pb::BulkOperation& operation, const pb::ListFilter& filter) {
  store_.ListById(operation.namespace_(), filter, operation.last_workflow_id(), kWorkflowsInPage,
                  [this, &operation](const std::vector<pb::RunSummary>& page) { SendPage(operation, page); });
}

void BulkOperations::SendPage(pb::BulkOperation& operation, const std::vector<pb::RunSummary>& page) {
  if (page.empty()) {
    operation.set_close_time_ms(ToMillis(loop_.Now()));
    Save(operation);
    retries_.erase(KeyOfOperation(operation));
    open_.erase(KeyOfOperation(operation));
    return;
  }
  for (const pb::RunSummary& run : page) {
    if (run.chain_start_time_ms() > operation.start_time_ms()) continue;
    pb::Message message;
    message.set_id(std::format("message/{}/{}", operation.id(), run.chain_id()));
    message.set_namespace_(operation.namespace_());
    message.set_sender_id(operation.id());
    message.set_workflow_id(run.workflow_id());
    *message.mutable_bulk()->mutable_action() = operation.action();
    message.mutable_bulk()->set_chain_id(run.chain_id());
    outbox_.Send(std::move(message));
    operation.set_unanswered(operation.unanswered() + 1);
  }
  operation.set_last_workflow_id(page.back().workflow_id());
  Save(operation);
  if (operation.unanswered() == 0) ReadPage(operation);
}

void BulkOperations::Acknowledge(const pb::Message& message, const Result<pb::RunReference>& receipt) {
  pb::BulkOperation& operation = open_.at(SenderOf(message));
  if (receipt) {
    operation.set_done(operation.done() + 1);
  } else {
    operation.set_skipped(operation.skipped() + 1);
    operation.set_last_refusal(receipt.error().message);
  }
  operation.set_unanswered(operation.unanswered() - 1);
  Save(operation);
  if (operation.unanswered() == 0) ReadPage(operation);
}

void BulkOperations::Save(const pb::BulkOperation& operation) {
  committer_.OpenBatch().bulk_operations[KeyOfOperation(operation)] = operation;
}

void BulkOperations::Handle(const pb::ListBulkOperationsRequest& request,
                            Reply<pb::ListBulkOperationsResponse> reply) {
  if (Rejected(reply, {ValidateNameIfSet("the operation's id", request.operation_id())})) return;
  store_.ListBulkOperations({request.namespace_(), request.operation_id()}, kOperationsListed,
                            [reply = std::move(reply)](std::vector<pb::BulkOperation> found) mutable {
                              pb::ListBulkOperationsResponse response;
                              for (pb::BulkOperation& operation : found)
                                *response.add_operations() = std::move(operation);
                              reply(std::move(response));
                            });
}

}  // namespace swarmflow::history
