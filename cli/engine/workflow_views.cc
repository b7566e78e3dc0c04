#include "cli/engine/workflow_views.h"

#include <absl/strings/str_join.h>

#include <iostream>
#include <set>

#include "common/text.h"
#include "common/time.h"

namespace swarmflow::cli {
namespace {

// How many of each kind of thing that a run waits for are listed in text output.
constexpr std::size_t kWaitsInText = 10;

OrderedJson TypedAttributesJson(const RunSummary& run) {
  OrderedJson json = OrderedJson::object();
  for (const auto& [key, value] : run.typed_attributes) {
    json[key] = std::visit(
        []<class T>(T each) -> OrderedJson {
          if constexpr (std::is_same_v<T, TimePoint>) {
            return FormatTime(each);
          } else {
            return each;
          }
        },
        value);
  }
  return json;
}

std::string ShowAttributes(const RunSummary& run) {
  std::map<std::string, std::string> all = run.attributes;
  const OrderedJson typed = TypedAttributesJson(run);
  for (const auto& [key, value] : typed.items())
    all[key] = value.is_string() ? value.get<std::string>() : value.dump();
  return ShowPairs(all);
}

// A run that was followed by another stands for itself, and the last run for its whole chain.
TimePoint ShownStart(const RunSummary& run) {
  return run.status == RunStatus::kContinuedAsNew ? run.start_time : run.first_start_time;
}

OrderedJson SummaryJson(const RunSummary& run) {
  return {{"id", run.workflow_id},
          {"run_id", run.run_id},
          {"type", run.workflow_type},
          {"task_queue", run.task_queue},
          {"status", ToString(run.status)},
          {"start_time", FormatTime(run.start_time)},
          {"close_time", TimeOrNull(run.close_time)},
          {"first_start_time", FormatTime(run.first_start_time)},
          {"attributes", run.attributes},
          {"typed_attributes", TypedAttributesJson(run)},
          {"build_id", TextOrNull(run.build_id)},
          {"stuck_reason", TextOrNull(run.stuck_reason)}};
}

OrderedJson FailureJson(const Failure* failure) {
  if (failure == nullptr) return nullptr;
  return {
      {"type", failure->type}, {"message", failure->message}, {"cause", FailureJson(failure->cause.get())}};
}

std::string PayloadCell(const Payload& payload) {
  return Abbreviate(Readable(ShowPayload(payload)), kMaxCell);
}

std::string DescribeActivity(const PendingActivity& activity) {
  std::string text =
      std::format("activity {} (#{}, attempt {}), ", activity.type, activity.number, activity.attempt);
  const std::string since = ShowDistance(activity.since);
  switch (activity.state) {
    case PendingActivity::State::kQueued:
      text += std::format("queued on '{}' {}", activity.task_queue, since);
      break;
    case PendingActivity::State::kRunning:
      text += std::format("started on worker {} {}", activity.worker, since);
      break;
    case PendingActivity::State::kBackingOff: text += "to be tried again " + since; break;
    case PendingActivity::State::kDeferred:
      text += std::format("started {}, and to be completed by its token", since);
      break;
    case PendingActivity::State::kPaused: text += "paused"; break;
  }
  if (activity.heartbeat) text += "; last heartbeat " + PayloadCell(*activity.heartbeat);
  return activity.cancel_requested ? text + "; asked to stop" : text;
}

std::vector<std::string> WaitsOf(const RunDescription& run, std::vector<std::string> waits) {
  const auto add_some = [&](const auto& items, std::size_t count, std::string_view plural,
                            const auto& describe) {
    for (const auto& item : items | std::views::take(kWaitsInText)) waits.push_back(describe(item));
    if (count > kWaitsInText)
      waits.push_back(
          std::format("{} more {}", FormatCount(static_cast<std::int64_t>(count - kWaitsInText)), plural));
  };
  if (run.delayed_until) {
    waits.push_back(std::format("its {} to end at {}", run.attempt > 1 ? "retry's backoff" : "start delay",
                                ShowTimeAndDistance(*run.delayed_until)));
  }
  add_some(run.pending_activities, run.pending_activity_count, "activities", DescribeActivity);
  add_some(run.pending_children, run.pending_child_count, "children", [](const PendingChild& child) {
    return std::format("child workflow '{}' ({})", child.workflow_id, child.workflow_type);
  });
  add_some(run.pending_updates, run.pending_updates.size(), "updates", [](const PendingUpdate& update) {
    return std::format("the handler of update {} ('{}')", update.name, update.id);
  });
  if (run.next_timer) {
    waits.push_back(std::format("{} at {}",
                                run.pending_timer_count == 1
                                    ? "a timer"
                                    : std::format("{} timers, the first", run.pending_timer_count),
                                ShowTimeAndDistance(*run.next_timer)));
  }
  return waits;
}

OrderedJson DescriptionJson(const RunDescription& run, const std::vector<std::string>& waits) {
  constexpr std::array kStates = {"queued", "running", "backing_off", "deferred", "paused"};
  OrderedJson json = SummaryJson(run);
  json.update({{"first_run_id", run.first_run_id},
               {"attempt", run.attempt},
               {"parent_id", TextOrNull(run.parent_id)},
               {"history_events", run.history_events},
               {"history_bytes", run.history_bytes},
               {"result", run.result ? ShowPayload(*run.result) : nullptr},
               {"failure", FailureJson(run.failure ? &*run.failure : nullptr)},
               {"memo", OrderedJson::object()},
               {"cancel_requested", run.cancel_requested},
               {"delayed_until", TimeOrNull(run.delayed_until)},
               {"deadline", TimeOrNull(run.deadline)},
               {"next_timer", TimeOrNull(run.next_timer)},
               {"pending_activity_count", run.pending_activity_count},
               {"pending_activities", OrderedJson::array()},
               {"pending_child_count", run.pending_child_count},
               {"pending_children", OrderedJson::array()},
               {"pending_updates", OrderedJson::array()},
               {"waits_for", waits},
               {"obstacles", run.obstacles},
               {"dropped", run.dropped}});
  for (const auto& [key, value] : run.memo) json["memo"][key] = ShowPayload(value);
  for (const PendingActivity& activity : run.pending_activities) {
    json["pending_activities"].push_back(
        {{"number", activity.number},
         {"type", activity.type},
         {"state", kStates.at(std::to_underlying(activity.state))},
         {"paused", activity.paused},
         {"attempt", activity.attempt},
         {"task_queue", activity.task_queue},
         {"worker", activity.worker},
         {"heartbeat", activity.heartbeat ? ShowPayload(*activity.heartbeat) : nullptr},
         {"last_failure", FailureJson(activity.last_failure ? &*activity.last_failure : nullptr)}});
  }
  for (const PendingChild& child : run.pending_children)
    json["pending_children"].push_back({{"id", child.workflow_id}, {"type", child.workflow_type}});
  for (const PendingUpdate& update : run.pending_updates)
    json["pending_updates"].push_back({{"id", update.id}, {"name", update.name}});
  return json;
}

// Flattens an event's fields into key=value, leaving out those that only matter to the engine.
void AddDetails(const OrderedJson& fields, const std::string& prefix, std::vector<std::string>& details) {
  static const std::set<std::string> hidden = {"chain_id",         "session", "time_ms",   "task_timeout_ms",
                                               "through_event_id", "exact",   "occurrence"};
  for (const auto& [key, value] : fields.items()) {
    if (hidden.contains(key) || (value.is_object() && value.empty())) continue;
    const std::string name = prefix + key;
    if (value.contains("json")) {
      details.push_back(name + '=' + Readable(value["json"]));
    } else if (value.contains("protobuf") || value.contains("bytes")) {
      details.push_back(std::format("{}=<{}>", name, value.begin().key()));
    } else if (value.is_object()) {
      AddDetails(
          value,
          key == "spec" || key == "outcome" || key == "update" || key == "signal" ? prefix : name + '.',
          details);
    } else if (value.is_number() && name.ends_with("_time_ms")) {
      details.push_back(name.substr(0, name.size() - 8) + '=' + FormatTime(FromMillis(value)));
    } else if (value.is_number() && name.ends_with("_ms")) {
      details.push_back(name.substr(0, name.size() - 3) + '=' +
                        FormatDuration(Duration(value.get<std::int64_t>())));
    } else {
      details.push_back(name + '=' +
                        (value.is_string() ? ShellWord(value.get<std::string>()) : Readable(value)));
    }
  }
}

std::vector<std::string> EventRow(const HistoryEvent& event) {
  OrderedJson fields = event.attributes;
  if (event.type == "WorkflowStarted") {
    fields.erase("workflow_id");
    fields.erase("run_id");
  }
  std::vector<std::string> details;
  AddDetails(fields, "", details);
  return {std::to_string(event.id),
          std::format("{}.{:03}", ShowTime(event.time), ToMillis(event.time) % 1000), event.type,
          Abbreviate(absl::StrJoin(details, " "), kMaxCell)};
}

OrderedJson EventJson(const HistoryEvent& event) {
  return {{"id", event.id},
          {"time", FormatTime(event.time)},
          {"type", event.type},
          {"attributes", event.attributes}};
}

}  // namespace

std::string ShowFailure(const Failure& failure) {
  std::string text = failure.message;
  std::string type = failure.type;
  for (const Failure* cause = failure.cause.get(); cause != nullptr; cause = cause->cause.get()) {
    if (!text.contains(cause->message)) text += ", after: " + cause->message;
    type = cause->type;
  }
  return type.empty() ? text : std::format("{} ({})", text, type);
}

void PrintRuns(const Globals& globals, const std::vector<RunSummary>& runs, bool with_reasons) {
  OrderedJson json = OrderedJson::array();
  Rows rows = {with_reasons
                   ? Rows::value_type{"ID", "TYPE", "STARTED", "REASON"}
                   : Rows::value_type{"ID", "TYPE", "STATUS", "STARTED", "TOOK", "RUN ID", "ATTRIBUTES"}};
  for (const RunSummary& run : runs) {
    json.push_back(SummaryJson(run));
    const std::string id = Abbreviate(run.workflow_id, kMaxCell);
    const std::string attributes = Abbreviate(ShowAttributes(run), kMaxCell);
    if (with_reasons) {
      rows.push_back({id, run.workflow_type, ShowTime(ShownStart(run)), run.stuck_reason});
    } else {
      rows.push_back({id, run.workflow_type, std::string(ToString(run.status)), ShowTime(ShownStart(run)),
                      run.close_time ? FormatDuration(*run.close_time - ShownStart(run)) : "-", run.run_id,
                      attributes.empty() ? "-" : attributes});
    }
  }
  globals.Print(json, rows);
}

void PrintDescription(const Globals& globals, const RunDescription& run,
                      const std::vector<std::string>& code_waits) {
  const bool stopping = run.cancel_requested && run.status == RunStatus::kRunning;
  Rows rows = {{"id", run.workflow_id},
               {"run id", run.run_id},
               {"type", run.workflow_type},
               {"task queue", run.task_queue},
               {"status", std::string(ToString(run.status)) + (stopping ? ", and asked to stop" : "")},
               {"started", ShowTimeAndDistance(ShownStart(run))}};
  if (ShownStart(run) != run.start_time)
    rows.push_back({"this run started", ShowTimeAndDistance(run.start_time)});
  if (!run.build_id.empty()) rows.push_back({"pinned to build", run.build_id});
  if (run.close_time) rows.push_back({"closed", ShowTimeAndDistance(*run.close_time)});
  if (run.deadline) rows.push_back({"times out", ShowTimeAndDistance(*run.deadline)});
  if (run.attempt > 1) rows.push_back({"attempt", std::to_string(run.attempt)});
  if (!run.parent_id.empty()) rows.push_back({"parent", run.parent_id});
  rows.push_back({"history", std::format("{} events, {}", FormatCount(run.history_events),
                                         FormatBytes(run.history_bytes))});
  if (const std::string attributes = ShowAttributes(run); !attributes.empty())
    rows.push_back({"attributes", attributes});
  for (const auto& [key, value] : run.memo) rows.push_back({"memo", key + '=' + PayloadCell(value)});
  if (run.result) rows.push_back({"result", PayloadCell(*run.result)});
  if (run.failure) rows.push_back({"failure", ShowFailure(*run.failure)});
  const std::vector<std::string> waits = WaitsOf(run, code_waits);
  for (const std::string& wait : waits) rows.push_back({"waits for", wait});
  for (const std::string& obstacle : run.obstacles) rows.push_back({"held up", obstacle});
  for (const std::string& dropped : run.dropped) rows.push_back({"dropped", dropped});
  globals.Print(DescriptionJson(run, waits), rows);
}

void PrintHistory(const Globals& globals, const std::vector<HistoryEvent>& events) {
  if (globals.WantsJson()) {
    globals.Print(events | std::views::transform(EventJson) | std::ranges::to<std::vector>(), {});
    return;
  }
  Rows rows = {{"EVENT", "TIME", "TYPE", "DETAILS"}};
  rows.append_range(events | std::views::transform(EventRow));
  globals.Print({}, rows);
}

void PrintEvent(const Globals& globals, const HistoryEvent& event) {
  const std::vector<std::string> row = EventRow(event);
  globals.Print(EventJson(event),
                {{std::format("{:<5}", row[0]), row[1], std::format("{:<23}", row[2]), row[3]}});
  std::cout.flush();
}

}  // namespace swarmflow::cli
