#include "common/program/command_line.h"

#include <CLI/impl/App_inl.hpp>
#include <CLI/impl/Argv_inl.hpp>
#include <CLI/impl/Config_inl.hpp>
#include <CLI/impl/Encoding_inl.hpp>
#include <CLI/impl/ExtraValidators_inl.hpp>
#include <CLI/impl/Formatter_inl.hpp>
#include <CLI/impl/Option_inl.hpp>
#include <CLI/impl/Split_inl.hpp>
#include <CLI/impl/StringTools_inl.hpp>
#include <CLI/impl/TypeTools_inl.hpp>
#include <CLI/impl/Validators_inl.hpp>

#include <iostream>

#include "common/net/address.h"
#include "common/text.h"

namespace swarmflow {
namespace {

template <class Parser>
CLI::Validator ValidatorOf(Parser parse) {
  const auto check = [parse](const std::string& text) -> std::string {
    try {
      parse(text);
      return "";
    } catch (const std::invalid_argument& error) {
      return error.what();
    }
  };
  return {check, ""};
}

std::string ChosenCommand(const CLI::App& app) {
  const std::vector<CLI::App*> chosen = app.get_subcommands();
  return chosen.empty() ? app.get_name() : app.get_name() + ' ' + ChosenCommand(*chosen.front());
}

std::string Suggestion(const CLI::App& app, const std::string& word) {
  if (const std::vector<CLI::App*> chosen = app.get_subcommands(); !chosen.empty())
    return Suggestion(*chosen.front(), word);
  std::vector<std::string> names;
  for (const CLI::App* command :
       app.get_subcommands([](const CLI::App* each) { return !each->get_group().empty(); }))
    names.push_back(command->get_name());
  return names.empty() || word.starts_with('-') ? ""
                                                : std::format(" (did you mean '{}'?)", Nearest(word, names));
}

}  // namespace

int RunCommandLine(CLI::App& app, int argc, char** argv) {
  app.set_version_flag("--version", SWARMFLOW_VERSION);
  try {
    app.parse(argc, argv);
    return 0;
  } catch (const ExitStatus& status) {
    return status.value;
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    // A misspelt command is otherwise reported as a missing one.
    const std::vector<std::string> extra = app.remaining(true);
    const std::string problem =
        extra.empty() ? error.what()
                      : "did not expect '" + extra.front() + "'" + Suggestion(app, extra.front());
    std::cerr << "error: " << Printable(problem) << "; see `" << ChosenCommand(app) << " --help`\n";
    return 2;
  } catch (const std::exception& error) {
    std::cerr << "error: " << Printable(error.what()) << '\n';
    return 1;
  }
}

CLI::Validator AddressValidator() { return ValidatorOf(Address::Parse); }
CLI::Validator AddressListValidator() { return ValidatorOf(ServerAddresses); }

}  // namespace swarmflow
