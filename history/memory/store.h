#pragma once

#include "common/contracts/shards.h"
#include "common/loop/loop.h"
#include "history/store.h"

namespace swarmflow::history {

// What a MemoryStore keeps. It outlives the store, as a database outlives a server.
struct MemoryTables {
  struct StoredRun {
    WorkflowKey key;
    RunRow row;
    std::vector<pb::Event> events;
    std::map<Seq, pb::Attempt> attempts;
    QueueWaits backlog;
  };

  void Write(const Batch& batch);
  [[nodiscard]] const StoredRun* Find(const RunFilter& filter) const;

  std::map<std::string, StoredRun> runs;  // By run id.
  std::map<WorkflowKey, std::map<std::int64_t, std::string>> generations;
  std::set<std::string> with_attempts;  // The ids of the runs that have stored attempts.
  std::map<RequestKey, pb::Answer> requests;
  std::list<pb::Message> messages;
  std::map<WorkflowKey, pb::Schedule> schedules;
  std::map<WorkflowKey, pb::BulkOperation> bulk_operations;
};

// A store without a database, for tests. It never forgets a request.
class MemoryStore : public Store {
 public:
  // Runs each job in a later turn of the loop, and in order.
  using Executor = std::function<void(Callback<>)>;

  MemoryStore(MemoryTables& tables, Executor later, ShardLease lease = {.shards = {0}})
      : tables_(tables), later_(std::move(later)), lease_(std::move(lease)) {}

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
  template <class T, class Read>
  void Fetch(Callback<T> done, Read read) {
    later_([done = std::move(done), read = std::move(read)] mutable { done(read()); });
  }
  [[nodiscard]] bool Ours(const WorkflowKey& key) const { return lease_.Holds(key.space, key.id); }

  MemoryTables& tables_;
  Executor later_;
  ShardLease lease_;
};

}  // namespace swarmflow::history
