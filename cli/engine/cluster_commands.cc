// The commands for servers, workers, task queues and namespaces.
#include <absl/strings/str_join.h>

#include <thread>

#include "cli/flags.h"
#include "common/text.h"
#include "common/time.h"

namespace swarmflow::cli {
namespace {

struct ClusterFlags {
  std::string task_queue;
  std::string worker;
  NamespaceInfo space;
  bool this_server = false;
};

void CheckHealth(const Globals& globals, const ClusterFlags& flags) {
  const std::string version = globals.Connect().CheckHealth(flags.this_server);
  globals.Print({{"status", "serving"}, {"version", version}}, {{"serving, version " + version}});
}

void DescribeCluster(const Globals& globals, const ClusterFlags& /*flags*/) {
  const ClusterInfo cluster = globals.Connect().DescribeCluster();
  OrderedJson json{{"schema_version", cluster.schema_version},
                   {"shards", cluster.shards},
                   {"servers", OrderedJson::array()}};
  Rows rows = {{"SERVER", "VERSION", "STARTED", "HISTORY SHARDS", "MATCHING SHARDS"}};
  std::uint32_t free_history = cluster.shards;
  std::uint32_t free_matching = cluster.shards;
  for (const ClusterInfo::Server& server : cluster.servers) {
    json["servers"].push_back({{"name", server.name},
                               {"address", server.address},
                               {"version", server.version},
                               {"services", server.services},
                               {"start_time", TimeOrNull(server.start_time)},
                               {"history_shards", server.history_shards},
                               {"matching_shards", server.matching_shards}});
    const auto held = [&](const char* service, std::uint32_t shards) {
      return std::ranges::contains(server.services, service) ? std::format("{}/{}", shards, cluster.shards)
                                                             : "-";
    };
    rows.push_back({server.name, server.version, ShowDistance(server.start_time),
                    held("history", server.history_shards), held("matching", server.matching_shards)});
    free_history -= server.history_shards;
    free_matching -= server.matching_shards;
  }
  if (free_history + free_matching > 0)
    rows.push_back({"(nobody)", "", "", std::to_string(free_history), std::to_string(free_matching)});
  globals.Print(json, rows);
}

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
          {"stopping", worker.stopping},
          {"workflow_slots", slots(worker.workflow_slots)},
          {"activity_slots", slots(worker.activity_slots)},
          {"workflow_types", worker.workflow_types},
          {"activity_types", worker.activity_types},
          {"labels", worker.labels}};
}

void ListWorkers(const Globals& globals, const ClusterFlags& flags) {
  const auto slots = [](WorkerInfo::Slots of) {
    return of.total == 0 ? "-" : std::format("{}/{}", of.used, of.total);
  };
  OrderedJson json = OrderedJson::array();
  Rows rows = {{"NAME", "TASK QUEUE", "STATE", "WORKFLOW TASKS", "ACTIVITIES", "LABELS"}};
  for (const WorkerInfo& worker : SortedWorkers(globals.Connect(), flags.task_queue)) {
    json.push_back(WorkerJson(worker));
    rows.push_back({worker.name, worker.task_queue, worker.stopping ? "stopping" : "polling",
                    slots(worker.workflow_slots), slots(worker.activity_slots),
                    worker.labels.empty() ? "-" : Abbreviate(ShowPairs(worker.labels), kMaxCell)});
  }
  globals.Print(json, rows);
}

void DrainWorker(const Globals& globals, const ClusterFlags& flags) {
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

void DescribeTaskQueue(const Globals& globals, const ClusterFlags& flags) {
  Require(flags.task_queue, "the task queue's NAME");
  const Client client = globals.Connect();
  const TaskQueueInfo queue = client.DescribeTaskQueue(flags.task_queue);
  OrderedJson json{{"name", flags.task_queue}};
  Rows rows = {{"name", flags.task_queue}};
  for (const auto& [kind, backlog] :
       {std::pair("workflows", queue.workflows), {"activities", queue.activities}}) {
    json[kind] = {{"backlog", backlog.tasks},
                  {"oldest_time", TimeOrNull(backlog.oldest)},
                  {"pollers", backlog.pollers}};
    rows.push_back(
        {kind, std::format("{} waiting{}; {} polling", backlog.tasks,
                           backlog.oldest ? ", the first queued " + ShowDistance(*backlog.oldest) : "",
                           backlog.pollers)});
  }
  json["workers"] = OrderedJson::array();
  for (WorkerInfo& worker : SortedWorkers(client, flags.task_queue)) {
    json["workers"].push_back(WorkerJson(worker));
    worker.workflow_types.append_range(worker.activity_types);
    rows.push_back(
        {"worker", Abbreviate(worker.name + ": " + absl::StrJoin(worker.workflow_types, ", "), kMaxCell)});
  }
  globals.Print(json, rows);
}

OrderedJson NamespaceJson(const NamespaceInfo& space) {
  return {{"name", space.name},
          {"retention_seconds", space.retention == Duration(0)
                                    ? OrderedJson()
                                    : OrderedJson(std::chrono::duration<double>(space.retention).count())}};
}

std::string ShowRetention(const NamespaceInfo& space) {
  return space.retention == Duration(0) ? "for ever" : FormatDuration(space.retention);
}

// As in tctl, the name may also come from --namespace.
NamespaceInfo ChosenNamespace(const Globals& globals, const ClusterFlags& flags) {
  return {flags.space.name.empty() ? globals.client.namespace_name : flags.space.name, flags.space.retention};
}

void DescribeNamespace(const Globals& globals, const ClusterFlags& flags) {
  const std::string name = ChosenNamespace(globals, flags).name;
  const std::vector<NamespaceInfo> all = globals.Connect().Namespaces();
  const auto found = std::ranges::find(all, name, &NamespaceInfo::name);
  if (found == all.end())
    throw std::runtime_error(
        std::format("there is no namespace '{}'; `swarmctl namespace create` makes one", name));
  globals.Print(NamespaceJson(*found), {{"name", name}, {"keeps closed runs", ShowRetention(*found)}});
}

template <void (Client::*Write)(const NamespaceInfo&) const>
void WriteNamespace(const Globals& globals, const ClusterFlags& flags) {
  (globals.Connect().*Write)(ChosenNamespace(globals, flags));
  DescribeNamespace(globals, flags);
}

void ListNamespaces(const Globals& globals, const ClusterFlags& /*flags*/) {
  OrderedJson json = OrderedJson::array();
  Rows rows = {{"NAME", "KEEPS CLOSED RUNS"}};
  for (const NamespaceInfo& space : globals.Connect().Namespaces()) {
    json.push_back(NamespaceJson(space));
    rows.push_back({space.name, ShowRetention(space)});
  }
  globals.Print(json, rows);
}

}  // namespace

void AddClusterCommands(CLI::App& app, const Globals& globals) {
  const auto flags = std::make_shared<ClusterFlags>();
  const auto group = [&](const char* name, const char* help, const std::vector<std::string>& examples) {
    return app.add_subcommand(name, help)->require_subcommand(1)->footer(Examples(examples));
  };
  const auto add = [&](CLI::App* to, const char* name, const char* help,
                       void (*run)(const Globals&, const ClusterFlags&)) {
    return to->add_subcommand(name, help)->callback([&globals, flags, run] { run(globals, *flags); });
  };

  CLI::App* queues = group("task-queue", "The queues that workers poll", {"task-queue describe shop"})
                         ->alias("taskqueue")
                         ->alias("tq");
  AddFlag(
      *add(queues, "describe", "Show a queue's backlog and its workers", DescribeTaskQueue)->alias("desc"),
      "NAME", "-t,--task-queue,--taskqueue,--tq", flags->task_queue, "The queue");

  CLI::App* workers = group("worker", "The processes that run workflows and activities",
                            {"worker list --task-queue training", "worker drain gpu-3"});
  CLI::App* drain =
      add(workers, "drain", "Have a worker hand its work over and exit, and wait for that", DrainWorker);
  drain->add_option("NAME", flags->worker, "The worker")->required();
  for (CLI::App* command : {add(workers, "list", "List the connected workers", ListWorkers), drain})
    AddFlag(*command, "-t,--task-queue", "--taskqueue,--tq", flags->task_queue, "Only this queue's");

  CLI::App* spaces =
      group("namespace", "Separate sets of workflows and workers",
            {"namespace create staging --retention 7d", "namespace update default --retention 30d"})
          ->alias("n");
  CLI::App* create =
      add(spaces, "create", "Create a namespace, unless it exists", WriteNamespace<&Client::CreateNamespace>)
          ->alias("register");
  CLI::App* update =
      add(spaces, "update", "Change a namespace's retention", WriteNamespace<&Client::UpdateNamespace>);
  CLI::App* describe =
      add(spaces, "describe", "Show a namespace's settings", DescribeNamespace)->alias("desc");
  add(spaces, "list", "List the namespaces", ListNamespaces);
  for (CLI::App* command : {create, update, describe})
    command->add_option("NAME", flags->space.name, "Its name (default: that of --namespace)");
  for (CLI::App* command : {create, update}) {
    AddDuration(*command, "--retention", flags->space.retention,
                "How long after its close a run is deleted; 0 keeps it for ever");
  }
  update->get_option("--retention")->required();

  CLI::App* cluster = group("cluster", "The servers", {"cluster health", "cluster describe"});
  add(cluster, "health", "Exit with 0 if the cluster can take work", CheckHealth)
      ->add_flag("--this-server", flags->this_server,
                 "Ask only whether the server at --address is a member of it");
  add(cluster, "describe", "Show the servers and their shards", DescribeCluster)->alias("desc");
}

}  // namespace swarmflow::cli
