// What a Client tells of runs, workers, schedules and namespaces.
#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "swarmflow/failure.h"
#include "swarmflow/options.h"

namespace swarmflow {

struct RunSummary {
  std::string workflow_id{};
  std::string run_id{};
  std::string workflow_type{};
  std::string task_queue{};
  RunStatus status = RunStatus::kRunning;
  TimePoint start_time{};
  std::optional<TimePoint> close_time{};
  std::map<std::string, std::string> attributes{};
  std::map<std::string, TypedValue> typed_attributes{};
  std::string build_id{};        // The build that the run is pinned to, if any.
  TimePoint first_start_time{};  // When the first run of its chain started.
  // Why the run is stuck, if it is. A lack of workers shows only with RunFilter::stuck.
  std::string stuck_reason{};
};

struct PendingActivity {
  // kDeferred waits for a client to end it by its token.
  enum class State : std::uint8_t { kQueued, kRunning, kBackingOff, kDeferred, kPaused };

  std::uint32_t number = 0;
  std::string type{};
  State state = State::kQueued;
  std::uint32_t attempt = 0;
  std::optional<Failure> last_failure{};
  std::string task_queue{};
  std::string worker{};  // The worker that runs the activity, or that it is pinned to.
  TimePoint since{};     // While it backs off: when the next attempt is due.
  bool cancel_requested = false;
  std::optional<Payload> heartbeat{};  // The last heartbeat's details, if they are at most 4 KiB.
  bool paused = false;                 // No further attempt will start. One may still be running.
};

struct PendingChild {
  std::string workflow_id{};
  std::string workflow_type{};
};

struct PendingUpdate {
  std::string id{};
  std::string name{};
};

struct RunDescription : RunSummary {
  std::string first_run_id{};  // The first run of this run's chain.
  std::uint32_t attempt = 1;
  std::string parent_id{};
  std::int64_t history_events = 0;
  std::int64_t history_bytes = 0;
  std::map<std::string, Payload> memo{};
  std::optional<Payload> result{};
  std::optional<Failure> failure{};  // Also says why a run was canceled, was terminated or timed out.
  bool cancel_requested = false;
  std::optional<TimePoint> delayed_until{};
  std::optional<TimePoint> deadline{};

  // Each list has at most 100.
  std::uint32_t pending_activity_count = 0;
  std::vector<PendingActivity> pending_activities{};
  std::uint32_t pending_child_count = 0;
  std::vector<PendingChild> pending_children{};
  std::vector<PendingUpdate> pending_updates{};
  std::uint32_t pending_timer_count = 0;
  std::optional<TimePoint> next_timer{};

  bool workflow_task_failing = false;    // The workflow's code has failed, and is being tried again.
  std::vector<std::string> obstacles{};  // What keeps the run from moving, in sentences.
  // Why no connected worker could run its code or answer a query. Empty if one could.
  std::string unserved{};
  // The last ten signals that its code could not take, and failures that it never awaited, in sentences.
  std::vector<std::string> dropped{};
};

struct HistoryEvent {
  std::int64_t id = 0;
  TimePoint time{};
  std::string type{};  // The message's name in events.proto, such as "ActivityScheduled".
  // That message's fields. A payload is {"json": value}, {"protobuf": base64}, {"bytes": base64} or {}.
  nlohmann::ordered_json attributes{};
};

// A number is compared with numbers, and a time with times.
struct AttributeCondition {
  enum class Comparison : std::uint8_t { kEqual, kLess, kAtMost, kGreater, kAtLeast };

  std::string key{};
  Comparison comparison = Comparison::kEqual;
  TypedValue value{};
};

// A run must match every field that is set. Each span of time includes its beginning only.
struct RunFilter {
  std::vector<RunStatus> statuses{};  // A run must have one of these statuses.
  std::string workflow_id{};
  std::string workflow_type{};
  std::string task_queue{};
  std::optional<TimePoint> started_from{};
  std::optional<TimePoint> started_before{};
  std::optional<TimePoint> closed_from{};
  std::optional<TimePoint> closed_before{};
  std::map<std::string, std::string> attributes{};
  std::string id_prefix{};
  std::vector<AttributeCondition> conditions{};
  std::string build_id{};
  bool newest = false;  // Only the newest run of each workflow id.
  // Only runs with a task that keeps failing, is paused, or has no connected worker that can take it.
  bool stuck = false;
};

// What a bulk operation does to each workflow. All kinds but kDelete are for running ones.
struct BulkAction {
  enum class Kind : std::uint8_t { kUnset, kTerminate, kCancel, kSignal, kDelete, kMove };

  Kind kind = Kind::kUnset;  // That is refused, so nothing is terminated by default.
  std::string reason{};      // For kTerminate and kCancel.
  std::string signal{};      // For kSignal, its name and its input, of at most 32 KiB.
  Payload input{};
  std::string build_id{};  // For kMove.
};

struct BulkInfo {
  std::string id{};
  BulkAction::Kind kind = BulkAction::Kind::kUnset;
  TimePoint start_time{};
  std::optional<TimePoint> close_time{};
  std::int64_t done = 0;
  std::int64_t skipped = 0;  // The workflows that refused, most often because they had closed meanwhile.
  std::string last_refusal{};
};

struct RunPage {
  std::vector<RunSummary> runs{};  // Newest first.
  std::string next_page_token{};   // Empty on the last page.
};

struct WorkerInfo {
  struct Slots {
    std::uint32_t used = 0;
    std::uint32_t total = 0;
  };

  SessionId session = 0;
  std::string name{};
  std::string task_queue{};
  std::map<std::string, std::string> labels{};
  std::vector<std::string> workflow_types{};
  std::vector<std::string> activity_types{};
  Slots workflow_slots{};
  Slots activity_slots{};
  bool stopping = false;
  std::string build_id{};
};

// Which build gets a queue's tasks that are not pinned. Without a current build, any worker does.
struct BuildRouting {
  std::string current{};
  // This build gets `ramp_percent` of the workflow ids in its place.
  std::string ramp{};
  std::uint32_t ramp_percent = 0;
  // The build that was current before. The server sets it.
  std::string previous{};
};

struct BuildInfo {
  // Nothing needs the workers of a build that is kFree. kServing is for a queue with no current build.
  enum class State : std::uint8_t { kFree, kCurrent, kRamping, kDraining, kServing };

  std::string id{};
  State state = State::kFree;
  std::uint32_t workers = 0;
  std::int64_t open_runs = 0;  // Those that are pinned to it.
};

// Limits on the activities that a queue hands to all its workers together. Zero is no limit.
struct QueueLimits {
  double per_second = 0;
  std::uint32_t at_once = 0;
};

struct TaskQueueInfo {
  struct Backlog {
    std::uint64_t tasks = 0;
    std::optional<TimePoint> oldest{};
    std::uint32_t pollers = 0;
  };

  Backlog workflows{};
  Backlog activities{};
  std::string name{};
  BuildRouting routing{};
  std::vector<BuildInfo> builds{};
  QueueLimits limits{};
};

struct ScheduleSpec {
  // What a firing does while the previous firing's workflow is still running. With kBuffer it waits for its
  // turn. Every workflow has the schedule's id, and with kAllow a dash and the time follow that id.
  enum class Overlap : std::uint8_t { kSkip, kTerminateOther, kAllow, kBuffer };

  // Crontab's five fields, a name such as "@daily", or "@every 90s".
  std::string cron{};
  // The workflow to start. Its options must have no id and no id policy.
  StartSpec workflow;
  // An IANA name. Empty means UTC.
  std::string time_zone{};
  Overlap overlap = Overlap::kSkip;
};

struct ScheduleInfo {
  struct Firing {
    TimePoint time{};
    std::string workflow_id{};
    // Once the start has been tried, either `run_id` or `refusal` is set.
    std::string run_id{};
    std::string refusal{};
  };

  std::string id{};
  ScheduleSpec spec;
  bool paused = false;
  std::string note{};
  std::optional<TimePoint> next_time{};
  std::vector<Firing> firings{};      // The last ten, oldest first.
  std::vector<TimePoint> buffered{};  // The times of the firings that wait for their turn.
};

struct ClusterInfo {
  struct Server {
    std::string name{};
    std::string address{};
    std::string version{};
    std::vector<std::string> services{};
    std::uint32_t history_shards = 0;
    std::uint32_t matching_shards = 0;
    TimePoint start_time{};
    bool on_probation = false;  // It gets no shards yet, because other servers have died soon after starting.
  };

  std::vector<Server> servers{};  // In the order of their names.
  std::uint32_t shards = 0;       // The number of shards in each service.
  std::uint32_t schema_version = 0;
};

struct NamespaceInfo {
  std::string name{};
  // How long after its close a run is deleted. Zero means never.
  Duration retention{};
};

}  // namespace swarmflow
