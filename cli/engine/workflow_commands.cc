// The `swarmctl workflow` commands and their flags.
#include "cli/engine/bulk_commands.h"
#include "cli/engine/workflow_actions.h"

namespace swarmflow::cli {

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
                        "workflow list --type Checkout --attribute customer=42 --where 'cents>=100'",
                        "workflow list --stuck"});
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
  CLI::App* terminate =
      add_with_id("terminate", "Close a workflow at once, without running its code", TerminateWorkflow,
                  {"workflow terminate order-1 --reason 'a duplicate'",
                   "workflow terminate --all --id-prefix test- --stuck"})
          ->alias("term");
  CLI::App* reset = add_with_id(
      "reset", "Do a run again from one of its workflow tasks", ResetWorkflow,
      {"workflow reset order-1 --to last", "workflow reset order-1 --to 14 --reason 'the price was wrong'"});
  CLI::App* remove =
      add_with_id("delete", "Terminate a workflow, and delete all its runs for good", DeleteWorkflow,
                  {"workflow delete order-1", "workflow delete --all --status failed --closed-before 30d"});
  CLI::App* move =
      add_with_id("move", "Pin a running workflow to another build", MoveWorkflow,
                  {"workflow move order-1 --to-build v2", "workflow move --all --build-id v1 --to-build v2"});
  move->add_option("--to-build", flags->to_build, "A build whose code can replay the run's history")
      ->required();
  add_with_id("retry", "Try a workflow task that is backing off again now", RetryWorkflowTask,
              {"workflow retry order-1"});

  for (CLI::App* command : {start, execute})
    AddFlag(*command, "-w,--id", kOtherIdFlags, flags->id, "The id to give it (default: a new one)");
  for (CLI::App* command : {signal, query, update})
    AddFlag(*command, "-n,--name", "--query_type,--qt", flags->name, "Its name");
  for (CLI::App* command : {start, execute, signal, query, update}) flags->input.AddTo(*command);
  update->add_option("--update-id", flags->update_id, "Calls with one id take effect once");
  for (CLI::App* command : {execute, result, update})
    AddDuration(*command, "--timeout", flags->timeout, "How long to wait (default: for ever)");
  for (CLI::App* command : {start, execute, signal, update})
    flags->start.AddTo(*command, /*with_id_policies=*/true);
  for (CLI::App* command : {signal, update}) {
    command->add_option("--start-input", flags->start_input.text, "The workflow's input, if it is started")
        ->type_name("JSON");
  }
  list->add_option("--limit", flags->limit,
                   "The most runs to list (default: 100 on a terminal, and otherwise all)")
      ->check(CLI::Range(1, 1'000'000));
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

  using enum BulkAction::Kind;
  for (const auto& [command, kind, on_one] : {std::tuple(terminate, kTerminate, TerminateWorkflow),
                                              {cancel, kCancel, CancelWorkflow},
                                              {signal, kSignal, SignalWorkflow},
                                              {remove, kDelete, DeleteWorkflow},
                                              {move, kMove, MoveWorkflow}}) {
    AddBulkFlags(*command, flags, globals, kind, on_one);
  }
}

}  // namespace swarmflow::cli
