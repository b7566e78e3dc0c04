#pragma once

#include "common/contracts/shards.h"
#include "history/postgres/database_thread.h"
#include "matching/service.h"
#include "server/catalog.h"

namespace swarmflow::server {

class PostgresCatalog final : public Catalog {
 public:
  using Backlogs = std::map<QueueKey, pb::DescribeTaskQueueResponse::Backlog>;

  explicit PostgresCatalog(history::DatabaseThread& thread) : thread_(thread) {}

  void ReadNamespaces(Callback<Namespaces> done) override;
  void SaveNamespace(pb::Namespace settings, bool replace, Callback<> done) override;
  void ReadQueues(std::string space, std::string task_queue, Callback<StoredQueues> done) override;

  // The longest parked backlogs in some shards.
  void ReadParked(std::vector<int> shards, int count, Callback<Backlogs> done);
  // Deletes a batch of the request ids that are older than kRequestIdRetention, and the bulk operations that
  // ended long ago.
  void ForgetOldRequests(Callback<> done);

 private:
  history::DatabaseThread& thread_;
};

// Stores the sessions and settings of one matching shard lease. Writes take effect only while that lease is
// in force.
class PostgresSessions final : public matching::SessionStore {
 public:
  PostgresSessions(history::DatabaseThread& thread, ShardLease lease)
      : thread_(thread), lease_(std::move(lease)) {}

  // Reads what is stored for the lease's shards, blocking the calling thread.
  [[nodiscard]] matching::Stored ReadAll(history::Connection& connection) const;
  void Save(pb::Registration registration, Callback<> done) override;
  void Delete(SessionId session) override;
  void SaveSettings(pb::TaskQueueSettings settings, Callback<> done) override;

 private:
  history::DatabaseThread& thread_;
  const ShardLease lease_;
};

}  // namespace swarmflow::server
