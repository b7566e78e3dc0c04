#include "cli/commands.h"

namespace swarmflow::cli {

void AddClusterCommands(CLI::App& app, const Globals& globals) {
  CLI::App* cluster = app.add_subcommand("cluster", "The servers")->require_subcommand(1);
  cluster->add_subcommand("health", "Exit with 0 if the server can take work")->callback([&globals] {
    const std::string version = globals.Connect().CheckHealth();
    globals.Print({{"status", "serving"}, {"version", version}}, {{"serving, version " + version}});
  });

  const auto name = std::make_shared<std::string>();
  CLI::App* spaces =
      app.add_subcommand("namespace", "Separate sets of workflows and workers")->require_subcommand(1);
  CLI::App* create = spaces->add_subcommand("create", "Create a namespace, unless it exists");
  create->add_option("NAME", *name)->required();
  create->callback([&globals, name] {
    globals.Connect().CreateNamespace(*name);
    globals.Print({{"name", *name}}, {{std::format("namespace '{}' exists", *name)}});
  });
}

}  // namespace swarmflow::cli
