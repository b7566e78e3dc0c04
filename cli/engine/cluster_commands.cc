// The commands for servers and namespaces.
#include "cli/flags.h"
#include "common/time.h"

namespace swarmflow::cli {
namespace {

struct ClusterFlags {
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
                               {"on_probation", server.on_probation},
                               {"history_shards", server.history_shards},
                               {"matching_shards", server.matching_shards}});
    const auto held = [&](const char* service, std::uint32_t shards) {
      return std::ranges::contains(server.services, service) ? std::format("{}/{}", shards, cluster.shards)
                                                             : "-";
    };
    rows.push_back({server.name, server.version,
                    ShowDistance(server.start_time) + (server.on_probation ? ", on probation" : ""),
                    held("history", server.history_shards), held("matching", server.matching_shards)});
    free_history -= server.history_shards;
    free_matching -= server.matching_shards;
  }
  if (free_history + free_matching > 0)
    rows.push_back({"(nobody)", "", "", std::to_string(free_history), std::to_string(free_matching)});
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
  const auto add = CommandAdder(globals, flags);

  CLI::App* spaces =
      AddGroup(app, "namespace", "Separate sets of workflows and workers",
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

  CLI::App* cluster = AddGroup(app, "cluster", "The servers", {"cluster health", "cluster describe"});
  add(cluster, "health", "Exit with 0 if the cluster can take work", CheckHealth)
      ->add_flag("--this-server", flags->this_server,
                 "Ask only whether the server at --address is a member of it");
  add(cluster, "describe", "Show the servers and their shards", DescribeCluster)->alias("desc");
}

}  // namespace swarmflow::cli
