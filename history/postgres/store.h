#pragma once

#include "history/postgres/shards.h"
#include "history/store.h"

namespace swarmflow::history {

// `writes` carries the calls that keep their order, and `reads` the others. A failure, the loss of a
// shard included, is reported by the lane that met it.
class PostgresStore final : public Store {
 public:
  PostgresStore(Lane& writes, Lane& reads, Epochs epochs)
      : writes_(writes), reads_(reads), epochs_(std::make_shared<const Epochs>(std::move(epochs))) {}

  void Commit(Batch batch, Callback<> done) override;
  void Load(RunFilter filter, Callback<std::optional<Run>> done) override;
  void FindRequest(RequestKey key, Callback<std::optional<pb::Answer>> done) override;
  void FindWaking(TimePoint from, TimePoint to, Callback<std::vector<WorkflowKey>> done) override;
  void LoadMessages(Callback<std::vector<pb::Message>> done) override;
  void LoadSchedules(Callback<std::vector<pb::Schedule>> done) override;
  void ReadHistory(RunFilter filter, std::int64_t after_event_id,
                   Callback<std::optional<pb::GetHistoryResponse>> done) override;
  void List(std::string space, pb::ListFilter filter, std::optional<ListPosition> before, std::uint32_t count,
            Callback<std::vector<pb::RunSummary>> done) override;
  void Count(std::string space, pb::ListFilter filter, Callback<std::int64_t> done) override;
  void FindClosed(std::string space, TimePoint before, std::uint32_t count,
                  Callback<std::vector<RunFilter>> done) override;
  void ListSchedules(WorkflowKey from, std::uint32_t count,
                     Callback<std::vector<pb::Schedule>> done) override;

 private:
  Lane& writes_;
  Lane& reads_;
  std::shared_ptr<const Epochs> epochs_;  // A running job may outlive the store.
};

// Deletes some of the request ids that are past their time.
void ForgetOldRequests(Connection& connection);

}  // namespace swarmflow::history
