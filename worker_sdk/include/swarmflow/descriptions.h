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
  std::string workflow_id;
  std::string run_id;
  std::string workflow_type;
  std::string task_queue;
  RunStatus status = RunStatus::kRunning;
  TimePoint start_time;
  std::optional<TimePoint> close_time;
  std::map<std::string, std::string> attributes;
};

struct PendingActivity {
  // kDeferred waits for a client to end it by its token.
  enum class State : std::uint8_t { kQueued, kRunning, kBackingOff, kDeferred };

  std::uint32_t number = 0;
  std::string type;
  State state = State::kQueued;
  std::uint32_t attempt = 0;
  std::optional<Failure> last_failure;
  std::string task_queue;
  std::string worker;  // The worker that runs the activity, or that it is pinned to.
  TimePoint since;     // While it backs off: when the next attempt is due.
  bool cancel_requested = false;
  std::optional<Payload> heartbeat;  // The last heartbeat's details, if they are at most 4 KiB.
};

struct PendingChild {
  std::string workflow_id;
  std::string workflow_type;
};

struct PendingUpdate {
  std::string id;
  std::string name;
};

struct RunDescription : RunSummary {
  std::string first_run_id;  // The first run of this run's chain.
  std::uint32_t attempt = 1;
  std::string parent_id;
  std::int64_t history_events = 0;
  std::int64_t history_bytes = 0;
  std::map<std::string, Payload> memo;
  std::optional<Payload> result;
  std::optional<Failure> failure;  // Also says why a run was canceled, was terminated or timed out.
  bool cancel_requested = false;
  std::optional<TimePoint> delayed_until;
  std::optional<TimePoint> deadline;

  // Each list has at most 100.
  std::uint32_t pending_activity_count = 0;
  std::vector<PendingActivity> pending_activities;
  std::uint32_t pending_child_count = 0;
  std::vector<PendingChild> pending_children;
  std::vector<PendingUpdate> pending_updates;
  std::uint32_t pending_timer_count = 0;
  std::optional<TimePoint> next_timer;

  bool workflow_task_failing = false;  // The workflow's code has failed, and is being tried again.
  std::vector<std::string> obstacles;  // What keeps the run from moving, in sentences.
  // The last ten signals that its code could not take, and failures that it never awaited, in sentences.
  std::vector<std::string> dropped;
};

struct HistoryEvent {
  std::int64_t id = 0;
  TimePoint time;
  std::string type;  // The message's name in events.proto, such as "ActivityScheduled".
  // That message's fields. A payload is {"json": value}, {"protobuf": base64}, {"bytes": base64} or {}.
  nlohmann::ordered_json attributes;
};

// A run must match every field that is set. Each span of time includes its beginning only.
struct RunFilter {
  std::vector<RunStatus> statuses;  // A run must have one of these statuses.
  std::string workflow_id;
  std::string workflow_type;
  std::string task_queue;
  std::optional<TimePoint> started_from;
  std::optional<TimePoint> started_before;
  std::optional<TimePoint> closed_from;
  std::optional<TimePoint> closed_before;
  std::map<std::string, std::string> attributes;
};

struct RunPage {
  std::vector<RunSummary> runs;  // Newest first.
  std::string next_page_token;   // Empty on the last page.
};

struct WorkerInfo {
  struct Slots {
    std::uint32_t used = 0;
    std::uint32_t total = 0;
  };

  SessionId session = 0;
  std::string name;
  std::string task_queue;
  std::map<std::string, std::string> labels;
  std::vector<std::string> workflow_types;
  std::vector<std::string> activity_types;
  Slots workflow_slots;
  Slots activity_slots;
  bool stopping = false;
};

struct TaskQueueInfo {
  struct Backlog {
    std::uint64_t tasks = 0;
    std::optional<TimePoint> oldest;
    std::uint32_t pollers = 0;
  };

  Backlog workflows;
  Backlog activities;
};

struct ScheduleSpec {
  // What a firing does while the previous firing's workflow is still running. With kSkip and kTerminateOther,
  // every workflow has the schedule's id. With kAllow, a dash and the time follow that id.
  enum class Overlap : std::uint8_t { kSkip, kTerminateOther, kAllow };

  // Crontab's five fields, a name such as "@daily", or "@every 90s".
  std::string cron;
  // The workflow to start. Its options must have no id and no id policy.
  StartSpec workflow;
  // An IANA name. Empty means UTC.
  std::string time_zone;
  Overlap overlap = Overlap::kSkip;
};

struct ScheduleInfo {
  struct Firing {
    TimePoint time;
    std::string workflow_id;
    // Once the start has been tried, either `run_id` or `refusal` is set.
    std::string run_id;
    std::string refusal;
  };

  std::string id;
  ScheduleSpec spec;
  bool paused = false;
  std::string note;
  std::optional<TimePoint> next_time;
  std::vector<Firing> firings;  // The last ten, oldest first.
};

struct ClusterInfo {
  struct Server {
    std::string name;
    std::string address;
    std::string version;
    std::vector<std::string> services;
    std::uint32_t history_shards = 0;
    std::uint32_t matching_shards = 0;
    TimePoint start_time;
  };

  std::vector<Server> servers;  // In the order of their names.
  std::uint32_t shards = 0;     // The number of shards in each service.
  std::uint32_t schema_version = 0;
};

struct NamespaceInfo {
  std::string name;
  // How long after its close a run is deleted. Zero means never.
  Duration retention{};
};

}  // namespace swarmflow
