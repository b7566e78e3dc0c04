#pragma once

#include <deque>

#include "common/time.h"
#include "worker_sdk/runtime/runtime.h"

namespace swarmflow::internal {

// Keeps a Runtime in step with a run's history. Each recorded task is run again on exactly the events
// that it first saw, and its commands are compared with the recorded ones. A run that its workflow's
// Migration applies to is only read.
class Replayer {
 public:
  // A worker does not `compare_inputs`, so that an upgrade can add a field to an activity's input.
  explicit Replayer(const WorkflowFunctions& functions, bool compare_inputs = false,
                    const Interceptors& interceptors = {})
      : functions_(functions), runtime_(functions, interceptors), compare_inputs_(compare_inputs) {}

  // Takes the event after LastEventId. Returns false if it shows that the task which this replayer ran
  // live was not the one recorded: the replayer is then useless, but a new one will do.
  // Throws a FailureError of type "Nondeterminism" if code and history disagree.
  [[nodiscard]] bool Feed(const pb::Event& event);

  // Does a new task, all of whose events have been fed.
  pb::WorkflowTaskResult RunLive(const pb::WorkflowTask& task);

  [[nodiscard]] std::int64_t LastEventId() const { return last_event_id_; }
  // Empty until the workflow's code has begun.
  [[nodiscard]] const WorkflowInfo& Info() const { return runtime_.Info(); }
  // What the history's first event says, and Info does not.
  struct Origin {
    std::string run_id;  // Another run's, if a reset made this one.
    TimePoint start_time;
    Duration task_timeout{};
  };
  [[nodiscard]] const Origin& GetOrigin() const { return origin_; }
  // Whether the last live task has not yet appeared in history.
  [[nodiscard]] bool AheadOfHistory() const { return live_.has_value(); }
  [[nodiscard]] bool Closed() const { return runtime_.Closed() || migrated_; }
  // The input that the run would continue with, if it is of an earlier version.
  [[nodiscard]] std::optional<Payload> MigratedInput() const;

 private:
  struct RecordedTask {
    pb::Event completion;
    std::vector<pb::Event> commands;
  };
  struct LiveTask {
    std::int64_t through;
    std::vector<std::string> commands;
  };

  void BeginTask(std::int64_t through, const std::vector<pb::Event>* recorded);
  void Replay(const RecordedTask& task);
  void CompareInputs(const pb::Event& recorded, const pb::Event& issued);
  // Decides, at the first recorded task, whether the run is replayed or migrated.
  void CheckVersion(const RecordedTask& first);
  pb::WorkflowTaskResult Migrate(const pb::WorkflowTask& task, const Payload& input);
  [[noreturn]] void Diverge(std::int64_t event_id, std::string_view recorded, std::string_view issued) const;

  const WorkflowFunctions& functions_;
  Runtime runtime_;
  bool compare_inputs_;
  Origin origin_;
  std::int64_t last_event_id_ = 0;
  std::vector<pb::Event> unseen_;
  // The history's size at each event since the last that a task saw.
  std::deque<std::pair<std::int64_t, std::int64_t>> sizes_{{0, 0}};
  std::optional<RecordedTask> reading_;  // A recorded task whose commands are still to come.
  std::optional<LiveTask> live_;

  // For each type whose calls now have other inputs: by an input's hash, how many more calls history has
  // with it than the code has made.
  std::map<std::string, std::map<std::size_t, int>> displaced_;

  // Holds every event, until the run is known to need no migration.
  std::optional<std::vector<pb::Event>> history_{std::in_place};
  const WorkflowFunction* migration_ = nullptr;
  bool migrated_ = false;
};

}  // namespace swarmflow::internal
