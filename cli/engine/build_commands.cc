#include "cli/flags.h"
#include "common/text.h"

namespace swarmflow::cli {
namespace {

struct BuildFlags {
  std::string task_queue;
  std::string build_id;
  std::uint32_t percent = 0;
  bool confirmed = false;
};

constexpr std::array kStateNames = {"free", "current", "ramping", "draining", "serving"};

std::string ShowState(const BuildInfo& build, const BuildRouting& routing) {
  const std::string name = kStateNames.at(std::to_underlying(build.state));
  return build.state == BuildInfo::State::kRamping ? std::format("{} at {}%", name, routing.ramp_percent)
                                                   : name;
}

void ListBuilds(const Globals& globals, const BuildFlags& flags) {
  const Client client = globals.Connect();
  OrderedJson json = OrderedJson::array();
  Rows rows = {{"TASK QUEUE", "BUILD", "STATE", "WORKERS", "OPEN RUNS"}};
  for (const TaskQueueInfo& queue : flags.task_queue.empty()
                                        ? client.TaskQueues()
                                        : std::vector{client.DescribeTaskQueue(flags.task_queue)}) {
    for (const BuildInfo& build : queue.builds) {
      json.push_back(
          {{"task_queue", queue.name},
           {"id", build.id},
           {"state", kStateNames.at(std::to_underlying(build.state))},
           {"ramp_percent", build.state == BuildInfo::State::kRamping ? queue.routing.ramp_percent : 0},
           {"workers", build.workers},
           {"open_runs", build.open_runs}});
      rows.push_back({queue.name, build.id, ShowState(build, queue.routing), std::to_string(build.workers),
                      FormatCount(build.open_runs)});
    }
  }
  globals.Print(json, rows);
}

// Changes the queue's routing, unless that would send work to a build that has no worker.
void Reroute(const Globals& globals, const BuildFlags& flags,
             const std::function<BuildRouting(const BuildRouting&)>& change) {
  Require(flags.task_queue, "--task-queue");
  const Client client = globals.Connect();
  const TaskQueueInfo queue = client.DescribeTaskQueue(flags.task_queue);
  const BuildRouting routing = change(queue.routing);
  const std::string& target = routing.ramp.empty() ? routing.current : routing.ramp;
  const auto serves = [&](const BuildInfo& build) { return build.id == target && build.workers > 0; };
  if (!target.empty() && !flags.confirmed && std::ranges::none_of(queue.builds, serves)) {
    throw std::runtime_error(std::format(
        "no worker of build '{}' polls task queue '{}', so its tasks would wait; start one, or add --yes",
        target, queue.name));
  }
  client.SetBuildRouting(flags.task_queue, routing);
  ListBuilds(globals, flags);
}

void Promote(const Globals& globals, const BuildFlags& flags) {
  Require(flags.build_id, "the BUILD");
  Reroute(globals, flags, [&](const BuildRouting&) { return BuildRouting{.current = flags.build_id}; });
}

void Ramp(const Globals& globals, const BuildFlags& flags) {
  Reroute(globals, flags, [&](const BuildRouting& before) {
    return BuildRouting{before.current, flags.build_id, flags.percent};
  });
}

void RollBack(const Globals& globals, const BuildFlags& flags) {
  Reroute(globals, flags, [&](const BuildRouting& before) {
    if (before.ramp.empty() && before.previous.empty())
      throw std::runtime_error(
          "the queue has no ramp, and had no other current build; choose one with `swarmctl build promote`");
    return BuildRouting{.current = before.ramp.empty() ? before.previous : before.current};
  });
}

void Clear(const Globals& globals, const BuildFlags& flags) {
  Reroute(globals, flags, [](const BuildRouting&) { return BuildRouting(); });
}

}  // namespace

void AddBuildCommands(CLI::App& app, const Globals& globals) {
  const auto flags = std::make_shared<BuildFlags>();
  const auto add = CommandAdder(globals, flags);
  CLI::App* group =
      AddGroup(app, "build", "Choose which build of a queue's workers gets new runs",
               {"build ramp v2 --percent 10 -t shop", "build promote v2 -t shop", "build list -t shop"});
  CLI::App* list = add(group, "list", "List the builds, and say which are free to go", ListBuilds);
  CLI::App* ramp = add(group, "ramp", "Send a share of the workflows that are not pinned to a build", Ramp);
  CLI::App* promote = add(group, "promote", "Make a build the current one, and end any ramp", Promote);
  CLI::App* rollback =
      add(group, "rollback",
          "End the ramp or, if there is none, go back to the build that was current before", RollBack);
  CLI::App* clear = add(group, "clear", "Let any worker take the tasks that are not pinned", Clear);
  for (CLI::App* command : {ramp, promote})
    command->add_option("BUILD", flags->build_id, "The workers' build id")->required();
  ramp->add_option("--percent", flags->percent, "Its share of the workflow ids")
      ->required()
      ->check(CLI::Range(1, 100));
  for (CLI::App* command : {list, ramp, promote, rollback, clear})
    AddFlag(*command, "-t,--task-queue", "--taskqueue,--tq", flags->task_queue, "The queue");
  for (CLI::App* command : {ramp, promote, rollback})
    command->add_flag("-y,--yes", flags->confirmed, "Do it even if the build has no worker");
}

}  // namespace swarmflow::cli
