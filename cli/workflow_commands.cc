#include <array>

#include "cli/commands.h"
#include "common/files.h"
#include "common/json.h"
#include "common/limits.h"
#include "common/text.h"
#include "common/time.h"

namespace swarmflow::cli {
namespace {

constexpr std::size_t kMaxCell = 200;

struct WorkflowFlags {
  std::string id;
  std::string run_id;
  std::string type;
  std::string task_queue;
  std::string name;
  std::string reason;
  std::string input;
  fs::path input_file;
  std::size_t limit = 100;
};

Payload InputOf(const WorkflowFlags& flags) {
  if (flags.input.empty() && flags.input_file.empty()) return {};
  const std::string text =
      flags.input_file.empty() ? flags.input : ReadFile(flags.input_file, 8 * kMaxPayloadBytes);
  try {
    return Encode(ReadTypedJson(text));
  } catch (const std::invalid_argument& error) {
    throw CLI::ValidationError(
        std::format("the input is not JSON (a string needs double quotes): {}", error.what()));
  }
}

OrderedJson TimeOrNull(std::optional<TimePoint> time) {
  return time ? OrderedJson(FormatTime(*time)) : OrderedJson();
}

OrderedJson SummaryJson(const RunSummary& run) {
  return {{"id", run.workflow_id},
          {"run_id", run.run_id},
          {"type", run.workflow_type},
          {"task_queue", run.task_queue},
          {"status", ToString(run.status)},
          {"start_time", FormatTime(run.start_time)},
          {"close_time", TimeOrNull(run.close_time)}};
}

OrderedJson FailureJson(const Failure* failure) {
  if (failure == nullptr) return nullptr;
  return {
      {"type", failure->type}, {"message", failure->message}, {"cause", FailureJson(failure->cause.get())}};
}

void ListWorkflows(const Globals& globals, const WorkflowFlags& flags) {
  OrderedJson json = OrderedJson::array();
  Rows rows = {{"ID", "TYPE", "STATUS", "STARTED", "CLOSED"}};
  for (const RunSummary& run : globals.Connect().List(flags.limit)) {
    json.push_back(SummaryJson(run));
    rows.push_back({Abbreviate(run.workflow_id, kMaxCell), run.workflow_type,
                    std::string(ToString(run.status)), FormatTime(run.start_time),
                    run.close_time ? FormatTime(*run.close_time) : "-"});
  }
  globals.Print(json, rows);
}

void DescribeWorkflow(const Globals& globals, const WorkflowFlags& flags) {
  const RunDescription run = globals.Connect().Describe(flags.id, flags.run_id);
  OrderedJson json = SummaryJson(run);
  Rows rows;
  for (const auto& [key, value] : json.items()) {
    if (value.is_string()) rows.push_back({Join(Split(key, '_'), " "), value});
  }
  json.update({{"history_events", run.history_events},
               {"history_bytes", run.history_bytes},
               {"result", run.result ? ShowPayload(*run.result) : nullptr},
               {"failure", FailureJson(run.failure ? &*run.failure : nullptr)},
               {"memo", OrderedJson::object()},
               {"next_timer", TimeOrNull(run.next_timer)},
               {"pending_activity_count", run.pending_activity_count},
               {"pending_activities", OrderedJson::array()},
               {"obstacles", run.obstacles}});
  rows.push_back(
      {"history", std::format("{} events, {}", run.history_events, FormatBytes(run.history_bytes))});
  if (run.result) rows.push_back({"result", Abbreviate(JsonText(json["result"]), kMaxCell)});
  if (run.failure) rows.push_back({"failure", run.failure->message});
  for (const auto& [key, value] : run.memo) {
    rows.push_back({"memo " + key, Abbreviate(JsonText(json["memo"][key] = ShowPayload(value)), kMaxCell)});
  }
  if (run.next_timer) rows.push_back({"next timer", FormatTime(*run.next_timer)});
  if (run.pending_activity_count > 0)
    rows.push_back({"activities", std::format("{} pending", run.pending_activity_count)});

  constexpr std::array kStates = {"queued", "running", "backing_off"};
  constexpr std::size_t kActivitiesInText = 10;
  for (const PendingActivity& activity : run.pending_activities) {
    const char* state = kStates.at(std::to_underlying(activity.state));
    json["pending_activities"].push_back(
        {{"number", activity.number},
         {"type", activity.type},
         {"state", state},
         {"attempt", activity.attempt},
         {"last_failure", FailureJson(activity.last_failure ? &*activity.last_failure : nullptr)}});
    if (json["pending_activities"].size() > kActivitiesInText) continue;
    rows.push_back(
        {"", std::format("#{} {}: {}, attempt {}", activity.number, activity.type, state, activity.attempt)});
  }
  for (const std::string& obstacle : run.obstacles) rows.push_back({"held up", obstacle});
  globals.Print(json, rows);
}

void ShowHistory(const Globals& globals, const WorkflowFlags& flags) {
  OrderedJson json = OrderedJson::array();
  Rows rows = {{"EVENT", "TIME", "TYPE", "DETAILS"}};
  for (const HistoryEvent& event : globals.Connect().History(flags.id, flags.run_id)) {
    json.push_back({{"id", event.id},
                    {"time", FormatTime(event.time)},
                    {"type", event.type},
                    {"attributes", event.attributes}});
    std::vector<std::string> details;
    for (const auto& [key, value] : event.attributes.items()) {
      details.push_back(key + '=' + JsonText(value.contains("json") ? value["json"] : value));
    }
    rows.push_back({std::to_string(event.id), FormatTime(event.time), event.type,
                    Abbreviate(Join(details, " "), kMaxCell)});
  }
  globals.Print(json, rows);
}

void StartWorkflow(const Globals& globals, const WorkflowFlags& flags) {
  const auto handle = globals.Connect().Start(Workflow<Payload(Payload)>{flags.type}, InputOf(flags),
                                              {.id = flags.id, .task_queue = flags.task_queue});
  globals.Print({{"id", flags.id}, {"run_id", handle.first_run_id}},
                {{std::format("started '{}' as run {}", flags.id, handle.first_run_id)}});
}

void SignalWorkflow(const Globals& globals, const WorkflowFlags& flags) {
  globals.Connect().Send(flags.id, Signal<Payload>{flags.name}, InputOf(flags));
  globals.Print({{"id", flags.id}}, {{std::format("signaled '{}'", flags.id)}});
}

void QueryWorkflow(const Globals& globals, const WorkflowFlags& flags) {
  const OrderedJson answer =
      ShowPayload(globals.Connect().Ask(flags.id, Query<Payload(Payload)>{flags.name}, InputOf(flags)));
  globals.Print(answer, {{JsonText(answer)}});
}

void CancelWorkflow(const Globals& globals, const WorkflowFlags& flags) {
  globals.Connect().Cancel(flags.id, flags.reason);
  globals.Print({{"id", flags.id}}, {{std::format("asked '{}' to stop", flags.id)}});
}

void TerminateWorkflow(const Globals& globals, const WorkflowFlags& flags) {
  globals.Connect().Terminate(flags.id, flags.reason);
  globals.Print({{"id", flags.id}}, {{std::format("terminated '{}'", flags.id)}});
}

}  // namespace

void AddWorkflowCommands(CLI::App& app, const Globals& globals) {
  const auto flags = std::make_shared<WorkflowFlags>();
  CLI::App* group =
      app.add_subcommand("workflow", "Start, inspect and stop workflows")->require_subcommand(1);
  const auto add = [&](const char* name, const char* help,
                       void (*run)(const Globals&, const WorkflowFlags&)) {
    return group->add_subcommand(name, help)->callback([&globals, flags, run] { run(globals, *flags); });
  };
  CLI::App* start = add("start", "Start a workflow", StartWorkflow);
  CLI::App* list = add("list", "List runs, newest first", ListWorkflows);
  CLI::App* describe = add("describe", "Show a run's state, and what it waits for", DescribeWorkflow);
  CLI::App* show = add("show", "Print a run's history", ShowHistory);
  CLI::App* signal = add("signal", "Send a signal", SignalWorkflow);
  CLI::App* query = add("query", "Ask a workflow's code a question", QueryWorkflow);
  CLI::App* cancel = add("cancel", "Ask a workflow to stop", CancelWorkflow);
  CLI::App* terminate =
      add("terminate", "Close a workflow at once, without running its code", TerminateWorkflow);

  start->add_option("--type", flags->type, "The workflow's type")->required();
  start->add_option("--task-queue", flags->task_queue, "The queue that its workers serve")->required();
  start->add_option("--id", flags->id, "The id to give it")->required();
  list->add_option("--limit", flags->limit, "The most runs to list")
      ->check(CLI::Range(1, 1'000'000))
      ->capture_default_str();
  for (CLI::App* command : {describe, show, signal, query, cancel, terminate}) {
    command->add_option("ID", flags->id, "The workflow's id")->required();
  }
  for (CLI::App* command : {describe, show})
    command->add_option("--run-id", flags->run_id, "A run other than the newest");
  for (CLI::App* command : {signal, query})
    command->add_option("--name", flags->name, "Its name")->required();
  for (CLI::App* command : {cancel, terminate})
    command->add_option("--reason", flags->reason, "Recorded in history");
  for (CLI::App* command : {start, signal, query}) {
    CLI::Option* input = command->add_option("--input", flags->input, "The input")->type_name("JSON");
    command->add_option("--input-file", flags->input_file, "A file with the input, as JSON")
        ->type_name("FILE")
        ->excludes(input);
  }
}

}  // namespace swarmflow::cli
