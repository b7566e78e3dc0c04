#pragma once

#include "common/contracts/shards.h"
#include "history/postgres/read_group.h"
#include "history/store.h"

namespace swarmflow::history {

// The `writes` thread runs the calls that keep their order, and `reads` runs the others. A failure, the loss
// of a shard included, is reported by the database thread that met it.
class PostgresStore final : public Store {
 public:
  PostgresStore(DatabaseThread& writes, DatabaseThread& reads, ShardLease lease);

  void Commit(Batch batch, Callback<> done) override;
  void Load(RunFilter filter, Callback<Loaded> done) override;
  void FindRequest(RequestKey key, Callback<std::optional<pb::Answer>> done) override;
  void FindWaking(TimePoint from, TimePoint to, Callback<std::vector<WorkflowKey>> done) override;
  void FindParkedClasses(QueueKey queue, std::uint32_t count, Callback<std::vector<TaskClass>> done) override;
  void FindParked(TaskClass task_class, std::uint32_t count, Callback<std::vector<ParkedRun>> done) override;
  void LoadMessages(Callback<std::vector<pb::Message>> done) override;
  void LoadSchedules(Callback<std::vector<pb::Schedule>> done) override;
  void LoadOpenBulkOperations(Callback<std::vector<pb::BulkOperation>> done) override;
  void ReadHistory(RunFilter filter, std::int64_t after_event_id,
                   Callback<std::optional<pb::GetHistoryResponse>> done) override;
  void List(std::string space, pb::ListFilter filter, std::optional<ListPosition> before, std::uint32_t count,
            Callback<std::vector<pb::RunSummary>> done) override;
  void ListById(std::string space, pb::ListFilter filter, std::string after_id, std::uint32_t count,
                Callback<std::vector<pb::RunSummary>> done) override;
  void Count(std::string space, pb::ListFilter filter, Callback<std::int64_t> done) override;
  void FindClosed(std::string space, TimePoint before, std::uint32_t count,
                  Callback<std::vector<RunFilter>> done) override;
  void ListSchedules(WorkflowKey from, std::uint32_t count,
                     Callback<std::vector<pb::Schedule>> done) override;
  void ListBulkOperations(WorkflowKey key, std::uint32_t count,
                          Callback<std::vector<pb::BulkOperation>> done) override;

 private:
  DatabaseThread& writes_;
  DatabaseThread& reads_;
  std::shared_ptr<const ShardLease> lease_;  // A running job may outlive the store.
  ReadGroup<RunFilter, Loaded> loads_;
  ReadGroup<RequestKey, std::optional<pb::Answer>> answers_;
};

}  // namespace swarmflow::history
