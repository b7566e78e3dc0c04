#pragma once

#include "history/cache/outbox.h"
#include "history/handlers/requests.h"

namespace swarmflow::history {

// Asks matching for the runs of a namespace that have a task which no worker can take.
using UnservedFinder = std::function<void(const std::string& space, Reply<pb::UnservedRuns>)>;

// Carries out one action on all the workflows that a filter selects. A page of them becomes messages in the
// commit that moves the operation's cursor, and each answer is counted in the commit that deletes its
// message, so every workflow is reached once and counted once. The order of ids is used, because it does not
// change when a workflow continues as new.
class BulkOperations {
 public:
  BulkOperations(Loop& loop, Store& store, Committer& committer, Requests& requests, Outbox& outbox,
                 UnservedFinder find_unserved)
      : loop_(loop),
        store_(store),
        committer_(committer),
        requests_(requests),
        outbox_(outbox),
        find_unserved_(std::move(find_unserved)) {}

  // Resumes an operation that was loaded from the store.
  void Resume(pb::BulkOperation operation);

  void Handle(const pb::StartBulkOperationRequest& request, Reply<pb::Empty> reply);
  void Handle(const pb::ListBulkOperationsRequest& request, Reply<pb::ListBulkOperationsResponse> reply);

  void Acknowledge(const pb::Message& message, const Result<pb::RunReference>& receipt);

 private:
  Result<> Start(const pb::StartBulkOperationRequest& request);
  void ReadPage(pb::BulkOperation& operation);
  void ReadPage(pb::BulkOperation& operation, const pb::ListFilter& filter);
  void SendPage(pb::BulkOperation& operation, const std::vector<pb::RunSummary>& page);
  void Save(const pb::BulkOperation& operation);

  Loop& loop_;
  Store& store_;
  Committer& committer_;
  Requests& requests_;
  Outbox& outbox_;
  const UnservedFinder find_unserved_;
  std::map<WorkflowKey, pb::BulkOperation> open_;
  // For each operation that waits for matching, whose answer may come after this object is gone.
  std::map<WorkflowKey, std::shared_ptr<Alarm>> retries_;
};

}  // namespace swarmflow::history
