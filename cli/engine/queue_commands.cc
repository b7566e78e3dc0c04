// The commands for task queues and their workers.
#include <absl/strings/str_join.h>
#include <thread>

#include "cli/flags.h"
#include "common/text.h"
#include "common/time.h"

namespace swarmflow::cli {
namespace {

struct QueueFlags {
  std::string task_queue;
  std::string worker;
  std::optional<double> per_second;
  std::optional<std::uint32_t> at_once;
};

std::vector<WorkerInfo> SortedWorkers(const Client& client, const std::string& task_queue) {
  std::vector<WorkerInfo> workers = client.Workers(task_queue);
  std::ranges::sort(workers, {},
                    [](const WorkerInfo& worker) { return std::tie(worker.task_queue, worker.name); });
  return workers;
}

OrderedJson WorkerJson(const WorkerInfo& worker) {
  const auto slots = [](WorkerInfo::Slots of) { return OrderedJson{{"used", of.used}, {"total", of.total}}; };
  return {{"name", worker.name},
          {"task_queue", worker.task_queue},
          {"build_id", TextOrNull(worker.build_id)},
          {"stopping", worker.stopping},
          {"workflow_slots", slots(worker.workflow_slots)},
          {"activity_slots", slots(worker.activity_slots)},
          {"workflow_types", worker.workflow_types},
          {"activity_types", worker.activity_types},
          {"labels", worker.labels}};
}

void ListWorkers(const Globals& globals, const QueueFlags& flags) {
  const auto slots = [](WorkerInfo::Slots of) {
    return of.total == 0 ? "-" : std::format("{}/{}", of.used, of.total);
  };
  OrderedJson json = OrderedJson::array();
  Rows rows = {{"NAME", "TASK QUEUE", "STATE", "WORKFLOW TASKS", "ACTIVITIES", "BUILD", "LABELS"}};
  for (const WorkerInfo& worker : SortedWorkers(globals.Connect(), flags.task_queue)) {
    json.push_back(WorkerJson(worker));
    rows.push_back({worker.name, worker.task_queue, worker.stopping ? "stopping" : "polling",
                    slots(worker.workflow_slots), slots(worker.activity_slots),
                    worker.build_id.empty() ? "-" : worker.build_id,
                    worker.labels.empty() ? "-" : Abbreviate(ShowPairs(worker.labels), kMaxCell)});
  }
  globals.Print(json, rows);
}

void DrainWorker(const Globals& globals, const QueueFlags& flags) {
  constexpr std::chrono::seconds kPatience{30};
  const Client client = globals.Connect();
  std::vector<WorkerInfo> named = client.Workers(flags.task_queue);
  std::erase_if(named, [&](const WorkerInfo& worker) { return worker.name != flags.worker; });
  if (named.empty())
    throw std::runtime_error(std::format(
        "no worker '{}' is connected; `swarmctl worker list` shows those that are", flags.worker));
  for (const TimePoint deadline = WallClock() + kPatience; !named.empty();
       std::this_thread::sleep_for(Duration(100))) {
    if (WallClock() > deadline)
      throw std::runtime_error(
          std::format("worker '{}' was asked to stop, and is still finishing its tasks", flags.worker));
    // Asking again covers a request that was lost with its connection.
    std::erase_if(named, [&](const WorkerInfo& worker) {
      try {
        client.DrainWorker(worker);
        return false;
      } catch (const RpcError& error) {
        if (error.GetCode() != RpcError::Code::kNotFound) throw;
        return true;
      }
    });
  }
  globals.Print({{"name", flags.worker}}, {{std::format("worker '{}' has left", flags.worker)}});
}

OrderedJson QueueJson(const TaskQueueInfo& queue) {
  const auto backlog = [](const TaskQueueInfo::Backlog& of) {
    return OrderedJson{
        {"backlog", of.tasks}, {"oldest_time", TimeOrNull(of.oldest)}, {"pollers", of.pollers}};
  };
  return {{"name", queue.name},
          {"workflows", backlog(queue.workflows)},
          {"activities", backlog(queue.activities)},
          {"current_build", TextOrNull(queue.routing.current)},
          {"limits", {{"per_second", queue.limits.per_second}, {"at_once", queue.limits.at_once}}}};
}

std::string ShowBacklog(const TaskQueueInfo::Backlog& backlog) {
  return std::format("{} waiting{}; {} polling", backlog.tasks,
                     backlog.oldest ? ", the first queued " + ShowDistance(*backlog.oldest) : "",
                     backlog.pollers);
}

std::string ShowLimits(const QueueLimits& limits) {
  std::vector<std::string> parts;
  if (limits.per_second > 0) parts.push_back(std::format("{} a second", limits.per_second));
  if (limits.at_once > 0) parts.push_back(std::format("{} at once", limits.at_once));
  return parts.empty() ? "none" : absl::StrJoin(parts, ", ");
}

void DescribeTaskQueue(const Globals& globals, const QueueFlags& flags) {
  Require(flags.task_queue, "the task queue's NAME");
  const Client client = globals.Connect();
  const TaskQueueInfo queue = client.DescribeTaskQueue(flags.task_queue);
  OrderedJson json = QueueJson(queue);
  Rows rows = {{"name", queue.name},
               {"workflows", ShowBacklog(queue.workflows)},
               {"activities", ShowBacklog(queue.activities)},
               {"limits", ShowLimits(queue.limits)}};
  if (!queue.routing.current.empty()) rows.push_back({"current build", queue.routing.current});
  json["workers"] = OrderedJson::array();
  for (WorkerInfo& worker : SortedWorkers(client, flags.task_queue)) {
    json["workers"].push_back(WorkerJson(worker));
    worker.workflow_types.append_range(worker.activity_types);
    rows.push_back(
        {"worker", Abbreviate(worker.name + ": " + absl::StrJoin(worker.workflow_types, ", "), kMaxCell)});
  }
  globals.Print(json, rows);
}

void ListTaskQueues(const Globals& globals, const QueueFlags& /*flags*/) {
  OrderedJson json = OrderedJson::array();
  Rows rows = {{"NAME", "WORKFLOW TASKS", "ACTIVITIES", "LIMITS"}};
  for (const TaskQueueInfo& queue : globals.Connect().TaskQueues()) {
    json.push_back(QueueJson(queue));
    rows.push_back(
        {queue.name, ShowBacklog(queue.workflows), ShowBacklog(queue.activities), ShowLimits(queue.limits)});
  }
  globals.Print(json, rows);
}

void LimitTaskQueue(const Globals& globals, const QueueFlags& flags) {
  Require(flags.task_queue, "the task queue's NAME");
  if (!flags.per_second && !flags.at_once) throw CLI::RequiredError("--per-second or --at-once");
  const Client client = globals.Connect();
  const QueueLimits before = client.DescribeTaskQueue(flags.task_queue).limits;
  client.SetQueueLimits(flags.task_queue, {flags.per_second.value_or(before.per_second),
                                           flags.at_once.value_or(before.at_once)});
  DescribeTaskQueue(globals, flags);
}

}  // namespace

void AddQueueCommands(CLI::App& app, const Globals& globals) {
  const auto flags = std::make_shared<QueueFlags>();
  const auto add = CommandAdder(globals, flags);

  CLI::App* queues = AddGroup(app, "task-queue", "The queues that workers poll",
                              {"task-queue describe shop", "task-queue limit mail --per-second 50"})
                         ->alias("taskqueue")
                         ->alias("tq");
  add(queues, "list", "List the queues that have workers, waiting tasks or settings", ListTaskQueues);
  CLI::App* describe =
      add(queues, "describe", "Show a queue's backlog and its workers", DescribeTaskQueue)->alias("desc");
  CLI::App* limit = add(
      queues, "limit", "Limit the activities that a queue hands to all its workers together", LimitTaskQueue);
  limit
      ->add_option("--per-second", flags->per_second,
                   "How many attempts may start in a second; 0 is no limit")
      ->check(CLI::Range(0.0, 1e9));
  limit->add_option("--at-once", flags->at_once, "How many may run at once; 0 is no limit");
  for (CLI::App* command : {describe, limit})
    AddFlag(*command, "NAME", "-t,--task-queue,--taskqueue,--tq", flags->task_queue, "The queue");

  CLI::App* workers = AddGroup(app, "worker", "The processes that run workflows and activities",
                               {"worker list --task-queue training", "worker drain gpu-3"});
  CLI::App* drain =
      add(workers, "drain", "Have a worker hand its work over and exit, and wait for that", DrainWorker);
  drain->add_option("NAME", flags->worker, "The worker")->required();
  for (CLI::App* command : {add(workers, "list", "List the connected workers", ListWorkers), drain})
    AddFlag(*command, "-t,--task-queue", "--taskqueue,--tq", flags->task_queue, "Only this queue's");
}

}  // namespace swarmflow::cli
