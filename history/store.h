#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/result.h"
#include "history/machine/run.h"
#include "swarmflow/v1/api.pb.h"

namespace swarmflow::history {

// A run's entry in the index.
struct RunRow {
  pb::RunSummary summary;
  std::int64_t generation = 0;
  std::string chain_id;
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
  bool discard = false;  // Delete all that is stored of the run instead.
};

struct AnsweredRequest {
  WorkflowKey key;
  std::string request_id;
  std::string run_id;
};

struct Batch {
  std::map<std::string, RunChange> runs;  // By run id.
  std::vector<AnsweredRequest> requests;

  [[nodiscard]] bool Empty() const { return runs.empty() && requests.empty(); }
};

// Selects the newest run of a workflow that has the ids that are not empty.
struct RunFilter {
  WorkflowKey key;
  std::string run_id;
  std::string chain_id;
};

struct ListPosition {
  std::int64_t start_time_ms = 0;
  std::string run_id;
};

// The durable record of every run. Callbacks run in a later turn of the loop.
//
// No call reports an error. After any failure, be it a lost shard or a commit of unknown outcome, the
// store calls nothing back ever again and tells its owner, who discards it with all that was built on
// it, takes the shards anew and reads again. So no caller can go on from a state that it only assumes.
class Store {
 public:
  virtual ~Store() = default;

  // These four take effect, and call back, in the order of the calls.
  virtual void Commit(Batch batch, Callback<> done) = 0;
  virtual void Load(RunFilter filter, Callback<std::optional<Run>> done) = 0;
  // Gives the run id that answered the request.
  virtual void FindRequest(WorkflowKey key, std::string request_id,
                           Callback<std::optional<std::string>> done) = 0;
  // The workflows with a wake time in [from, to].
  virtual void FindWaking(TimePoint from, TimePoint to, Callback<std::vector<WorkflowKey>> done) = 0;

  // These see at least every commit that has called back, and do not hold up later ones.
  virtual void ReadHistory(RunFilter filter, std::int64_t after_event_id,
                           Callback<std::optional<pb::GetHistoryResponse>> done) = 0;
  virtual void List(std::string space, std::optional<ListPosition> before, std::uint32_t count,
                    Callback<std::vector<pb::RunSummary>> done) = 0;
};

}  // namespace swarmflow::history
