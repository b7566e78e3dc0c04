#include "cli/engine/bulk_commands.h"

#include <absl/strings/ascii.h>
#include <unistd.h>
#include <iostream>
#include <thread>

#include "common/text.h"
#include "common/time.h"

namespace swarmflow::cli {
namespace {

struct Verb {
  std::string_view present;
  std::string_view past;
};

Verb VerbOf(BulkAction::Kind kind) {
  constexpr std::array<Verb, 6> kVerbs = {{{"act on", "acted on"},
                                           {"terminate", "terminated"},
                                           {"cancel", "canceled"},
                                           {"signal", "signaled"},
                                           {"delete", "deleted"},
                                           {"move", "moved"}}};
  return kVerbs.at(std::to_underlying(kind));
}

std::string Workflows(std::int64_t count) {
  return FormatCount(count) + (count == 1 ? " workflow" : " workflows");
}

OrderedJson OperationJson(const BulkInfo& operation) {
  return {{"id", operation.id},
          {"action", VerbOf(operation.kind).present},
          {"status", operation.close_time ? "completed" : "running"},
          {"start_time", FormatTime(operation.start_time)},
          {"close_time", TimeOrNull(operation.close_time)},
          {"done", operation.done},
          {"skipped", operation.skipped},
          {"last_refusal", TextOrNull(operation.last_refusal)}};
}

void AwaitOperation(const Globals& globals, BulkInfo operation) {
  const Client client = globals.ConnectPatiently();
  for (; !operation.close_time; operation = client.DescribeBulk(operation.id))
    std::this_thread::sleep_for(Duration(100));
  std::string text = std::format("{} {}", VerbOf(operation.kind).past, Workflows(operation.done));
  if (operation.skipped > 0)
    text += std::format(", and skipped {}; the last because {}", FormatCount(operation.skipped),
                        operation.last_refusal);
  globals.Print(OperationJson(operation), {{text}});
}

void Confirm(const std::string& plan) {
  if (isatty(STDIN_FILENO) == 0)
    throw std::runtime_error(std::format("this would {}; add --yes to do it", plan));
  std::cerr << std::format("This will {}. Go on? [y/N] ", plan);
  std::string answer;
  std::getline(std::cin, answer);
  answer = absl::AsciiStrToLower(absl::StripAsciiWhitespace(answer));
  if (answer != "y" && answer != "yes") throw std::runtime_error("nothing was done");
}

RunFilter FilterFor(const WorkflowFlags& flags, BulkAction::Kind kind) {
  RunFilter filter = flags.filter;
  filter.newest = true;
  // `signal` has these flags for starting a workflow, which --all never does.
  if (kind == BulkAction::Kind::kSignal) {
    filter.workflow_type = flags.start.type;
    filter.task_queue = flags.start.options.task_queue;
    filter.attributes = flags.start.options.attributes;
  }
  if (kind == BulkAction::Kind::kDelete) return filter;
  if (!filter.statuses.empty() && !std::ranges::contains(filter.statuses, RunStatus::kRunning))
    throw CLI::ValidationError(
        "--status", std::format("only running workflows can be {}; leave it out", VerbOf(kind).past));
  filter.statuses = {RunStatus::kRunning};
  return filter;
}

void ActOnAll(const Globals& globals, const WorkflowFlags& flags, BulkAction::Kind kind) {
  if (kind == BulkAction::Kind::kSignal) Require(flags.name, "--name");
  const BulkAction action{kind, flags.reason, flags.name, flags.input.Read(), flags.to_build};
  const RunFilter filter = FilterFor(flags, kind);
  const Client client = globals.Connect();
  const std::int64_t count = client.Count(filter);
  const std::string plan = std::format("{} {} in namespace '{}'", VerbOf(kind).present, Workflows(count),
                                       Printable(globals.client.namespace_name));
  if (kind == BulkAction::Kind::kMove &&
      !std::ranges::contains(client.Workers(), flags.to_build, &WorkerInfo::build_id))
    Tell(std::format("warning: no worker of build '{}' is connected, so they will wait for one",
                     flags.to_build));
  if (!flags.confirmed && count > 0) Confirm(plan);
  // Nobody has agreed to workflows that have come to match since the count.
  if (count == 0) {
    globals.Print({{"id", nullptr},
                   {"action", VerbOf(kind).present},
                   {"status", "completed"},
                   {"done", 0},
                   {"skipped", 0}},
                  {{"no workflow matches"}});
    return;
  }
  const std::string id = client.StartBulk(filter, action);
  Tell(std::format(
      "operation {0} will {1}. It goes on without this command; `swarmctl bulk wait {0}` waits for it.", id,
      plan));
  AwaitOperation(globals, {.id = id});
}

void ListOperations(const Globals& globals) {
  OrderedJson json = OrderedJson::array();
  Rows rows = {{"ID", "ACTION", "STARTED", "TOOK", "DONE", "SKIPPED"}};
  for (const BulkInfo& operation : globals.Connect().BulkOperations()) {
    json.push_back(OperationJson(operation));
    rows.push_back(
        {operation.id, std::string(VerbOf(operation.kind).present), ShowTime(operation.start_time),
         operation.close_time ? FormatDuration(*operation.close_time - operation.start_time) : "running",
         FormatCount(operation.done), FormatCount(operation.skipped)});
  }
  globals.Print(json, rows);
}

// The flags that --all uses, beside the filters.
bool GoesWithAll(const CLI::Option& option) {
  return option.get_group() == kFilterGroup || option.get_group().empty() ||
         std::ranges::any_of(std::array{"all", "yes", "reason", "name", "input", "input-file", "to-build",
                                        "type", "task-queue", "attribute"},
                             [&](const char* name) { return option.check_lname(name); });
}

}  // namespace

void AddBulkFlags(CLI::App& command, const std::shared_ptr<WorkflowFlags>& flags, const Globals& globals,
                  BulkAction::Kind kind, WorkflowAction* on_one) {
  command.add_flag("--all", flags->all, "Act on every workflow that the filters select, in place of one");
  command.add_flag("-y,--yes", flags->confirmed, "With --all, do not ask first");
  AddFilterFlags(command, flags->filter);
  command.callback([&command, &globals, flags, kind, on_one] {
    if (flags->all && !flags->id.empty())
      throw CLI::ValidationError("--all", "give it or a workflow's id, and not both");
    const std::vector<CLI::Option*> global = command.get_parent()->get_options();
    for (const CLI::Option* option : command.get_options()) {
      if (option->count() == 0 || std::ranges::contains(global, option)) continue;
      if (flags->all && !GoesWithAll(*option))
        throw CLI::ValidationError(option->get_name(), "it is no filter, and does not go with --all");
      // An empty value, as from a variable that is not set, would select more than was meant.
      if (flags->all && !option->check_lname("reason") && std::ranges::contains(option->results(), ""))
        throw CLI::ValidationError(option->get_name(), "it is empty; give it a value, or leave it out");
      if (!flags->all && option->get_group() == kFilterGroup)
        throw CLI::ValidationError(option->get_name(), "a filter needs --all, in place of an id");
    }
    if (flags->all) {
      ActOnAll(globals, *flags, kind);
    } else {
      Require(flags->id, "the workflow's id, or --all,");
      on_one(globals, *flags);
    }
  });
}

void AddBulkCommands(CLI::App& app, const Globals& globals) {
  CLI::App* group = app.add_subcommand("bulk", "The operations that `workflow ... --all` has started")
                        ->require_subcommand(1);
  group->add_subcommand("list", "List the newest 100")->callback([&globals] { ListOperations(globals); });
  const auto id = std::make_shared<std::string>();
  group->add_subcommand("wait", "Wait for one to end, and print its counts")
      ->callback([&globals, id] { AwaitOperation(globals, globals.Connect().DescribeBulk(*id)); })
      ->add_option("ID", *id, "The operation's id")
      ->required();
}

}  // namespace swarmflow::cli
