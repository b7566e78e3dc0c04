#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "worker_sdk/runtime.h"

namespace swarmflow::internal {

// Keeps a Runtime in step with a run's history. Each recorded task is run again on exactly the events
// that it first saw, and its commands are compared with the recorded ones.
class Replayer {
 public:
  Replayer(const WorkflowFunctions& functions, const WorkflowInfo& info)
      : runtime_(functions, info), run_id_(info.run_id) {}

  // Takes the event after LastEventId. Returns false if it shows that the task which this replayer ran
  // live was not the one recorded: the replayer is then useless, but a new one will do.
  // Throws a FailureError of type "Nondeterminism" if code and history disagree.
  [[nodiscard]] bool Feed(const pb::Event& event);

  // Runs a new task on all the events fed so far, and returns its commands.
  std::vector<pb::Event> RunLive();

  [[nodiscard]] std::int64_t LastEventId() const { return last_event_id_; }
  // Whether the last live task has not yet appeared in history.
  [[nodiscard]] bool AheadOfHistory() const { return live_through_.has_value(); }
  Runtime& GetRuntime() { return runtime_; }

 private:
  std::vector<pb::Event> RunThrough(std::int64_t event_id);
  [[noreturn]] void Diverge(std::int64_t event_id, std::string_view recorded) const;

  Runtime runtime_;
  std::string run_id_;
  std::int64_t last_event_id_ = 0;
  std::vector<pb::Event> unseen_;
  std::optional<std::int64_t> live_through_;
  std::deque<std::string> issued_;  // The last task's commands that history has not shown yet.
  std::uint32_t recorded_left_ = 0;
};

}  // namespace swarmflow::internal
