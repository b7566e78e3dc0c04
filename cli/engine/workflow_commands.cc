// The `swarmctl workflow` commands and their flags.
#include "cli/engine/workflow_actions.h"

namespace swarmflow::cli {
namespace {

constexpr const char* kOtherIdFlags = "--workflow_id,--workflow-id,--wid";

void AddFilterFlags(CLI::App& command, RunFilter& filter) {
  std::map<std::string, RunStatus> statuses;
  for (int value = 0; value <= std::to_underlying(RunStatus::kTimedOut); ++value) {
    statuses.emplace(ToString(static_cast<RunStatus>(value)), static_cast<RunStatus>(value));
  }
  const auto add_statuses = [&filter, statuses](const std::vector<std::string>& names) {
    for (const std::string& name : names) filter.statuses.push_back(statuses.at(name));
  };
  command
      .add_option_function<std::vector<std::string>>("--status", add_statuses,
                                                     "Any of these, with commas between")
      ->delimiter(',')
      ->transform(CLI::IsMember(statuses | std::views::keys | std::ranges::to<std::vector>(),
                                CLI::ignore_case, CLI::ignore_underscore));
  command.add_flag_callback("--open,--op", [&filter] { filter.statuses.push_back(RunStatus::kRunning); })
      ->group("");
  AddFlag(command, "-w,--id", kOtherIdFlags, filter.workflow_id, "Only this workflow's runs");
  AddFlag(command, "--type", "--workflow_type,--workflow-type,--wt", filter.workflow_type,
          "Only of this type");
  AddFlag(command, "-t,--task-queue", "--taskqueue,--task_queue,--tq", filter.task_queue,
          "Only on this queue");
  AddPairs(command, "--attribute", filter.attributes, "Only with this attribute");
  AddTime(command, "--since", filter.started_from, "Started at or after this time, or this long ago");
  AddTime(command, "--before", filter.started_before, "Started before it");
  AddTime(command, "--closed-since", filter.closed_from, "Closed at or after it");
  AddTime(command, "--closed-before", filter.closed_before, "Closed before it");
}

}  // namespace

void AddWorkflowCommands(CLI::App& app, const Globals& globals) {
  const auto flags = std::make_shared<WorkflowFlags>();
  CLI::App* group = app.add_subcommand("workflow", "Start, inspect and steer workflows")
                        ->alias("wf")
                        ->require_subcommand(1);
  const auto add = [&](const char* name, const char* help, WorkflowAction* run,
                       const std::vector<std::string>& examples) {
    return group->add_subcommand(name, help)->footer(Examples(examples))->callback([&globals, flags, run] {
      run(globals, *flags);
    });
  };
  const auto add_with_id = [&](const char* name, const char* help, WorkflowAction* run,
                               const std::vector<std::string>& examples) {
    CLI::App* command = add(name, help, run, examples);
    AddFlag(*command, "WORKFLOW", std::string("-w,--id,") + kOtherIdFlags, flags->id,
            "The workflow's id; also as -w ID");
    return command->callback([&globals, flags, run] {
      Require(flags->id, "the workflow's id");
      run(globals, *flags);
    });
  };

  CLI::App* start =
      add("start", "Start a workflow", StartWorkflow,
          {R"(workflow start --type Checkout --task-queue shop --id order-1 --input '{"cents": 450}')",
           "workflow start --type Report -t reports --delay 2h --attribute team=ml"});
  CLI::App* execute = add("execute", "Start a workflow, and print its result", ExecuteWorkflow,
                          {R"(workflow execute --type Greet --task-queue hello --input '"world"')"})
                          ->alias("run");
  CLI::App* list = add("list", "List runs, newest first", ListWorkflows,
                       {"workflow list --status failed,timed_out --since 2h",
                        "workflow list --type Checkout --attribute customer=42"});
  CLI::App* count = add("count", "Count runs", CountWorkflows, {"workflow count --status running"});
  CLI::App* describe = add_with_id("describe", "Show a run's state, what it waits for, and why",
                                   DescribeWorkflow, {"workflow describe order-1"})
                           ->alias("desc");
  CLI::App* show =
      add_with_id("show", "Print a run's history", ShowHistory,
                  {"workflow show order-1 --follow", "workflow show order-1 --output json > history.json"});
  add_with_id("observe", "As show --follow",
              [](const Globals& all, const WorkflowFlags& given) {
                ShowHistory(all, {.id = given.id, .follow = true});
              },
              {})
      ->group("");
  CLI::App* result = add_with_id("result", "Wait for a workflow to end, and print its result", AwaitWorkflow,
                                 {"workflow result order-1"});
  CLI::App* signal =
      add_with_id("signal", "Send a signal; with --type, start the workflow unless it is running",
                  SignalWorkflow, {"workflow signal order-1 --name approve --input true"});
  CLI::App* query = add_with_id("query", "Ask a workflow's code a question", QueryWorkflow,
                                {"workflow query order-1 --name status"});
  CLI::App* update = add_with_id(
      "update", "Call an update, and print its result; with --type, start the workflow unless it is running",
      UpdateWorkflow, {"workflow update account-7 --name deposit --input 50 --update-id payment-19"});
  CLI::App* cancel = add_with_id("cancel", "Ask a workflow to clean up and stop", CancelWorkflow,
                                 {"workflow cancel order-1"});
  CLI::App* terminate = add_with_id("terminate", "Close a workflow at once, without running its code",
                                    TerminateWorkflow, {"workflow terminate order-1 --reason 'a duplicate'"})
                            ->alias("term");
  CLI::App* reset = add_with_id(
      "reset", "Do a run again from one of its workflow tasks", ResetWorkflow,
      {"workflow reset order-1 --to last", "workflow reset order-1 --to 14 --reason 'the price was wrong'"});
  add_with_id("delete", "Terminate a workflow, and delete all its runs for good", DeleteWorkflow,
              {"workflow delete order-1"});

  for (CLI::App* command : {start, execute})
    AddFlag(*command, "-w,--id", kOtherIdFlags, flags->id, "The id to give it (default: a new one)");
  for (CLI::App* command : {signal, query, update})
    AddFlag(*command, "-n,--name", "--query_type,--qt", flags->name, "Its name");
  for (CLI::App* command : {start, execute, signal, query, update}) flags->input.AddTo(*command);
  update->add_option("--update-id", flags->update.id, "Calls with one id take effect once");
  AddDuration(*update, "--timeout", flags->update.timeout, "How long to wait (default: for ever)");
  for (CLI::App* command : {start, execute, signal, update})
    flags->start.AddTo(*command, /*with_id_policies=*/true);
  for (CLI::App* command : {signal, update}) {
    command->add_option("--start-input", flags->start_input.text, "The workflow's input, if it is started")
        ->type_name("JSON");
  }
  list->add_option("--limit", flags->limit, "The most runs to list")
      ->check(CLI::Range(1, 1'000'000))
      ->capture_default_str();
  list->add_option("--page-token", flags->page_token, "Go on where an earlier list stopped");
  for (CLI::App* command : {list, count}) AddFilterFlags(*command, flags->filter);
  for (CLI::App* command : {describe, show, result, reset})
    AddFlag(*command, "-r,--run-id", "--run_id,--rid", flags->run_id, "A run other than the newest");
  show->add_flag("-f,--follow", flags->follow,
                 "Print events as they come, one to a line, until the workflow ends");
  AddFlag(*reset, "--to", "--event-id,--event_id,--reset_type", flags->reset_to,
          "The task: first, last, or the number of its WorkflowTaskCompleted");
  for (CLI::App* command : {cancel, terminate, reset})
    command->add_option("--reason", flags->reason, "Recorded in history");
}

}  // namespace swarmflow::cli
