#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/result.h"
#include "history/machine/offers.h"
#include "swarmflow/v1/api.pb.h"

namespace swarmflow::history {

// A run's entry in the index.
struct RunRow {
  pb::RunSummary summary;
  std::int64_t generation = 0;
  TimePoint wake_time;
};

// What one commit does to one run.
struct RunChange {
  struct Chunk {
    std::int64_t last_event_id = 0;
    std::string events;  // A serialized EventBatch.
  };
  WorkflowKey key;
  std::optional<RunRow> row;  // Set if it is new or has changed.
  std::vector<Chunk> chunks;
  std::map<Seq, std::optional<pb::Attempt>> attempts;
  std::optional<QueueWaits> backlog;  // Replaces what is stored.
  bool discard = false;               // Delete all that is stored of the run instead.
};

struct RequestKey {
  WorkflowKey workflow;
  std::string id;
  auto operator<=>(const RequestKey&) const = default;
};

struct Batch {
  std::map<std::string, RunChange> runs;  // By run id.
  // Deletes each workflow's stored runs, which have closed, up to a generation.
  std::map<WorkflowKey, std::int64_t> deleted_workflows;
  std::map<RequestKey, pb::Answer> requests;
  std::vector<pb::Message> sent;
  std::map<std::string, WorkflowKey> delivered;                  // Message ids, with their senders.
  std::map<WorkflowKey, std::optional<pb::Schedule>> schedules;  // An empty value deletes the schedule.
  std::map<WorkflowKey, pb::BulkOperation> bulk_operations;

  // Set when an answer waits for confirmation that the shard lease is in force, even with nothing to write.
  bool confirm = false;

  [[nodiscard]] bool Empty() const { return !confirm && WritesNothing(); }
  [[nodiscard]] bool WritesNothing() const {
    return runs.empty() && deleted_workflows.empty() && requests.empty() && sent.empty() &&
           delivered.empty() && schedules.empty() && bulk_operations.empty();
  }
};

inline WorkflowKey SenderOf(const pb::Message& message) {
  return {message.namespace_(), message.sender_id()};
}

// Selects the workflow's newest run that matches `run_id` and `chain_id`. An empty id matches any run.
struct RunFilter {
  WorkflowKey key;
  std::string run_id;
  std::string chain_id;
};

struct Loaded {
  std::optional<Run> run;
  bool has_requests = false;  // Whether any answer is stored for the workflow id.
};

struct ParkedRun {
  WorkflowKey key;
  int tasks = 0;
};

struct ListPosition {
  std::int64_t start_time_ms = 0;
  std::string run_id;
  auto operator<=>(const ListPosition&) const = default;
};

// The durable record of every run, accessed under one shard lease: searches for work to do return only that
// lease's shards. Callbacks run in a later turn of the loop.
//
// No call reports an error. After any failure, be it a lost shard or a commit of unknown outcome, the
// store calls nothing back ever again and tells its owner, who discards it with all that was built on
// it, takes the shards anew and reads again. So no caller can go on from a state that it only assumes.
class Store {
 public:
  virtual ~Store() = default;

  // These take effect, and call back, in the order of the calls. The one exception is that a Load or a
  // FindRequest may overtake other reads, so as to share a round trip with the one before it.
  virtual void Commit(Batch batch, Callback<> done) = 0;
  virtual void Load(RunFilter filter, Callback<Loaded> done) = 0;
  virtual void FindRequest(RequestKey key, Callback<std::optional<pb::Answer>> done) = 0;
  // The workflows with a wake time in [from, to].
  virtual void FindWaking(TimePoint from, TimePoint to, Callback<std::vector<WorkflowKey>> done) = 0;
  virtual void FindParkedClasses(QueueKey queue, std::uint32_t count,
                                 Callback<std::vector<TaskClass>> done) = 0;
  // Parked runs that wait with tasks of the class, the oldest first.
  virtual void FindParked(TaskClass task_class, std::uint32_t count,
                          Callback<std::vector<ParkedRun>> done) = 0;
  // Loads the undelivered messages, in the order in which they were sent.
  virtual void LoadMessages(Callback<std::vector<pb::Message>> done) = 0;
  virtual void LoadSchedules(Callback<std::vector<pb::Schedule>> done) = 0;
  virtual void LoadOpenBulkOperations(Callback<std::vector<pb::BulkOperation>> done) = 0;

  // These see at least every commit that has called back, and do not hold up later ones.
  virtual void ReadHistory(RunFilter filter, std::int64_t after_event_id,
                           Callback<std::optional<pb::GetHistoryResponse>> done) = 0;
  // Newest first.
  virtual void List(std::string space, pb::ListFilter filter, std::optional<ListPosition> before,
                    std::uint32_t count, Callback<std::vector<pb::RunSummary>> done) = 0;
  // In the order of their workflow ids, beginning after `after_id`.
  virtual void ListById(std::string space, pb::ListFilter filter, std::string after_id, std::uint32_t count,
                        Callback<std::vector<pb::RunSummary>> done) = 0;
  virtual void Count(std::string space, pb::ListFilter filter, Callback<std::int64_t> done) = 0;
  // Runs that closed before a time. Of a workflow's runs, the older come first.
  virtual void FindClosed(std::string space, TimePoint before, std::uint32_t count,
                          Callback<std::vector<RunFilter>> done) = 0;
  virtual void ListSchedules(WorkflowKey from, std::uint32_t count,
                             Callback<std::vector<pb::Schedule>> done) = 0;
  // The one with the key's id or, if that is empty, the namespace's newest.
  virtual void ListBulkOperations(WorkflowKey key, std::uint32_t count,
                                  Callback<std::vector<pb::BulkOperation>> done) = 0;
};

}  // namespace swarmflow::history
