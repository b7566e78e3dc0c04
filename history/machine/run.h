#pragma once

// A run's state: a fold over its events, with attempt bookkeeping laid on top. The same Apply builds
// it live and after a crash. Fields marked "volatile" are not stored, and start afresh on loading.

#include <cstdint>
#include <deque>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>

#include "common/contracts/dispatch.h"
#include "common/time.h"
#include "swarmflow/v1/internal.pb.h"

namespace swarmflow::history {

// The number of an activity, timer, child or message within its run.
using Seq = std::uint32_t;
// Stands for the run itself, among its deadlines.
inline constexpr Seq kRunSeq = std::numeric_limits<Seq>::max();

struct WorkflowKey {
  std::string space;  // The namespace.
  std::string id;

  auto operator<=>(const WorkflowKey&) const = default;
};

struct Activity {
  pb::ActivityScheduled request;
  TimePoint scheduled_at;
  pb::Attempt attempt;
  bool attempt_stored = false;
  bool cancel_requested = false;

  bool offered = false;    // Volatile: matching knows of the current attempt.
  TimePoint heartbeat_at;  // Volatile, so that a server outage is not held against the worker.

  [[nodiscard]] bool Running() const { return attempt.session() != 0; }
};

struct Child {
  pb::PendingChild shown;
  pb::ChildRequested::ParentClose parent_close{};
  std::string requested_by;  // The run that the child knows as its parent, which a reset may have replaced.
};

// Workflow code has no effects of its own, so only a task's completion is stored. A task that is lost
// in a crash is simply offered again.
struct WorkflowTask {
  enum class Phase : std::uint8_t { kNone, kOffered, kRunning };

  // `number` counts the failures since the last success.
  pb::Attempt failures;

  // All volatile.
  Phase phase = Phase::kNone;
  std::uint64_t serial = 0;  // Tells tasks apart. Starts at random, to differ between loads of the run.
  SessionId session = 0;     // The session that runs the task, or ran the last and has the run cached.
  TimePoint started_at;
  std::int64_t through = 0;
  bool advance = false;
  bool callers_wait = false;  // Queries or updates wait for a task.
  bool delayed = false;       // The run's start delay holds the task back.
  bool closing = false;       // A close was refused for unseen signals, so new signals must wait.
};

// When each activity, timer and the workflow task next needs attention.
class Deadlines {
 public:
  void Set(Seq seq, TimePoint time);
  [[nodiscard]] TimePoint Next() const { return order_.empty() ? kNever : order_.begin()->first; }
  std::optional<Seq> PopDue(TimePoint now);

 private:
  std::set<std::pair<TimePoint, Seq>> order_;
  std::unordered_map<Seq, TimePoint> times_;
};

struct Run {
  WorkflowKey key;
  std::string run_id;
  std::int64_t generation = 0;  // 1 for the first run with this workflow id.

  pb::WorkflowStarted started;  // Its input is kept only if a retry may need it.
  TimePoint started_at;
  TimePoint first_task_at;
  TimePoint run_deadline = kNever;
  TimePoint chain_deadline = kNever;
  std::map<std::string, pb::Payload> memo;
  std::map<std::string, std::string> attributes;
  std::map<std::string, pb::TypedValue> typed_attributes;
  std::string build_id;  // Empty unless the run is pinned.
  std::string
      recorded_by;  // The run that first had the last event. It is another only in what a reset has copied.
  std::optional<std::string> cancel_reason;
  pb::RunStatus status = pb::RUN_STATUS_RUNNING;
  pb::Event closing_event;

  std::int64_t last_event_id = 0;
  TimePoint last_event_at;
  std::int64_t history_bytes = 0;
  std::int64_t last_waking_event_id = 0;
  std::int64_t seen_through = 0;  // The last event that workflow code has answered.
  std::deque<pb::Event> unseen_signals;
  std::deque<pb::Event> recent_events;  // The newest events after `seen_through`, as many as fit in a task.
  std::size_t recent_bytes = 0;

  Seq last_seq = 0;
  std::map<Seq, Activity> activities;
  std::size_t activity_bytes = 0;  // The total size of the activities' inputs.
  std::set<Seq> stuck_activities;  // Volatile: those that keep failing, or are paused.
  // To recognise a repeated report: each ended activity's attempt, and whether it succeeded.
  std::unordered_map<Seq, std::pair<std::uint64_t, bool>> final_attempts;
  std::map<Seq, TimePoint> timers;
  std::map<Seq, Child> children;
  std::set<Seq> messages;  // Signals and cancellations that have been sent, and not yet answered.
  std::map<std::string, pb::Update> updates;  // Accepted and unfinished, by id, without their inputs.
  WorkflowTask task;
  Deadlines deadlines;
  // A parked run is stored as waiting for its queues' workers, and matching knows of none of its tasks.
  bool parked = false;

  [[nodiscard]] const pb::WorkflowSpec& Spec() const { return started.spec(); }
  [[nodiscard]] const std::string& ChainId() const { return started.chain_id(); }
  // The server's decision on whether to retry a run that has failed or timed out.
  [[nodiscard]] const pb::WorkflowRetry& Retry() const;
  // Whether the run has closed in a way that starts another run of its chain.
  [[nodiscard]] bool Continues() const;
  [[nodiscard]] bool ChainEnded() const {
    return !Open() && !Continues() && !closing_event.workflow_terminated().replaced();
  }
  [[nodiscard]] bool Open() const { return status == pb::RUN_STATUS_RUNNING; }
  [[nodiscard]] bool Stuck() const { return task.failures.number() > 0 || !stuck_activities.empty(); }
  [[nodiscard]] bool HasUnseenEvents() const { return Open() && last_waking_event_id > seen_through; }
  [[nodiscard]] pb::TaskToken Token(Seq seq, std::uint64_t attempt) const;

  // When a server must next load the run, if it is not in memory. A run that has tasks and is not parked
  // gives time 0, which means at once.
  [[nodiscard]] TimePoint WakeTime() const;
  [[nodiscard]] bool HasTasks() const { return (HasUnseenEvents() && !task.delayed) || !activities.empty(); }
  // Estimates the memory that the run and its offers take.
  [[nodiscard]] std::size_t Footprint() const;
};

// When a timeout that began at `start` runs out. A timeout of 0 never does.
inline TimePoint After(TimePoint start, std::int64_t timeout_ms) {
  return timeout_ms == 0 ? kNever : start + Duration(timeout_ms);
}

void Apply(Run& run, const pb::Event& event);

// Lays stored bookkeeping over a run whose events have all been applied.
void ApplyAttempt(Run& run, Seq seq, const pb::Attempt& attempt);

}  // namespace swarmflow::history
