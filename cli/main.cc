#include <iostream>

#include "cli/commands.h"

int main(int argc, char** argv) {
  using namespace swarmflow;  // NOLINT(google-build-using-namespace)
  cli::Globals globals;
  CLI::App app("Trains models on Swarmflow, and inspects its workflows.", "swarmctl");
  app.require_subcommand(1);
  app.fallthrough();
  app.footer("Every command also takes --address, --namespace and --output json.");
  app.add_option("--address", globals.client.address,
                 "The servers, with commas between (default 127.0.0.1:7433)")
      ->type_name("HOST:PORT")
      ->envname("SWARMFLOW_ADDRESS")
      ->check(AddressListValidator());
  app.add_option("--namespace", globals.client.namespace_name, "The namespace")->capture_default_str();
  app.add_option("-o,--output", globals.output, "How to print results")
      ->transform(CLI::IsMember({"text", "json"}, CLI::ignore_case))
      ->capture_default_str();

  cli::AddTrainCommands(app, globals);
  cli::AddWorkflowCommands(app, globals);
  cli::AddClusterCommands(app, globals);
  const int status = RunCommandLine(app, argc, argv);
  if (std::cout.flush()) return status;
  std::cerr << "error: cannot write the result to standard output\n";
  return 1;
}
