#pragma once

#include <functional>
#include <list>
#include <unordered_map>

#include <atomic>
#include <mutex>

#include "common/result.h"
#include "worker_sdk/runtime/replay.h"

namespace swarmflow::internal {

// A first attempt that the worker may make before it reports the workflow task which scheduled the activity.
struct LocalTask {
  pb::Task task;
  Duration limit;
};

struct DoneTask {
  pb::Report report;
  std::vector<LocalTask> local;
  Callback<> on_accepted;  // May be null.
};

// Does workflow tasks, and keeps the most recently used runs in memory between them. The cache only
// saves time: a run that is missing or out of step is replayed from its history. Safe on any thread.
class WorkflowCache {
 public:
  using Events = google::protobuf::RepeatedPtrField<pb::Event>;
  // Returns a page of the token's run, beginning after an event.
  using HistoryReader = std::function<Events(const pb::TaskToken&, std::int64_t after_event_id)>;

  struct Options {
    std::size_t capacity = 0;
    std::string build_id;
    Interceptors interceptors;
  };

  WorkflowCache(const WorkflowFunctions& functions, Options options, HistoryReader read_history)
      : functions_(functions), options_(std::move(options)), read_history_(std::move(read_history)) {}

  // A counter that rises whenever workflow code is entered or left, so it is odd while workflow code runs.
  using ProgressCounter = std::atomic<std::uint64_t>;

  // Never throws: whatever goes wrong is the report's failure.
  DoneTask Execute(const pb::Task& task, ProgressCounter* pulse = nullptr);
  void Clear();

 private:
  using Entry = std::pair<std::string, std::unique_ptr<Replayer>>;

  std::unique_ptr<Replayer> Take(const std::string& run_id);
  void Keep(const std::string& run_id, std::unique_ptr<Replayer> run);
  [[nodiscard]] bool CatchUp(Replayer& run, const pb::Task& task, ProgressCounter& pulse) const;
  [[nodiscard]] Callback<> RunEndNotice(const Replayer& run, const pb::Event& closing) const;

  const WorkflowFunctions& functions_;
  Options options_;
  HistoryReader read_history_;
  std::mutex mutex_;
  std::list<Entry> runs_;  // Least recently used first.
  std::unordered_map<std::string, std::list<Entry>::iterator> by_run_id_;
};

}  // namespace swarmflow::internal
