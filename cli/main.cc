#include <iostream>

#include "cli/commands.h"
#include "common/program/operator_flags.h"

int main(int argc, char** argv) {
  using namespace swarmflow;  // NOLINT(google-build-using-namespace)
  cli::Globals globals;
  CLI::App app("Trains models on Swarmflow, and starts, inspects and steers its workflows.", "swarmctl");
  app.require_subcommand(1);
  app.fallthrough();
  app.get_formatter()->enable_footer_formatting(false);
  app.footer("Every command also takes --address, --namespace, --output json and the credentials.");
  app.add_option("--address,--ad", globals.client.address,
                 "The servers, with commas between (default 127.0.0.1:7433)")
      ->type_name("HOST:PORT")
      ->envname("SWARMFLOW_ADDRESS")
      ->check(AddressListValidator());
  app.add_option("--namespace,--ns", globals.client.namespace_name, "The namespace")->capture_default_str();
  app.add_option("-o,--output", globals.output, "How to print results")
      ->transform(CLI::IsMember({"text", "json"}, CLI::ignore_case))
      ->capture_default_str();

  CredentialFiles credentials;
  AddCredentialFlags(app, credentials);
  app.parse_complete_callback([&] { UseCredentials(globals.client, credentials); });

  cli::AddTrainCommands(app, globals);
  cli::AddDataCommands(app, globals);
  cli::AddWorkflowCommands(app, globals);
  cli::AddActivityCommands(app, globals);
  cli::AddBulkCommands(app, globals);
  cli::AddScheduleCommands(app, globals);
  cli::AddQueueCommands(app, globals);
  cli::AddBuildCommands(app, globals);
  cli::AddClusterCommands(app, globals);
  cli::AddCompletionCommand(app);
  if (argc > 1 && argv[1] == std::string_view("__complete")) {
    for (const std::string& choice : cli::Completions(app, {argv + 2, argv + argc}))
      std::cout << choice << '\n';
    return 0;
  }
  const int status = RunCommandLine(app, argc, argv);
  if (std::cout.flush()) return status;
  std::cerr << "error: cannot write the result to standard output\n";
  return 1;
}
