// The scripts ask swarmctl itself what may come next, so they never fall behind its commands.
#include <iostream>

#include "cli/commands.h"

namespace swarmflow::cli {
namespace {

constexpr std::string_view kBash = R"sh(_swarmctl() {
  mapfile -t COMPREPLY < <("${COMP_WORDS[0]}" __complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _swarmctl swarmctl
)sh";

constexpr std::string_view kZsh = R"sh(_swarmctl() {
  local -a found
  found=(${(f)"$("${words[1]}" __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (( ${#found} )); then compadd -- $found; else _files; fi
}
compdef _swarmctl swarmctl
)sh";

constexpr std::string_view kFish = R"sh(function __swarmctl
  set -l words (commandline -opc)
  set -l current (commandline -ct)
  $words[1] __complete $words[2..] "$current" 2>/dev/null
end
complete -c swarmctl -a '(__swarmctl)'
)sh";

}  // namespace

void AddCompletionCommand(CLI::App& app) {
  static const std::map<std::string, std::string_view> scripts = {
      {"bash", kBash}, {"zsh", kZsh}, {"fish", kFish}};
  app.add_subcommand("completion", "Print a script that completes commands and flags")
      ->footer("EXAMPLES:\n  source <(swarmctl completion bash)\n  swarmctl completion fish | source")
      ->add_option_function<std::string>(
          "SHELL", [](const std::string& shell) { std::cout << scripts.at(shell); }, "Which shell")
      ->check(CLI::IsMember({"bash", "zsh", "fish"}))
      ->required();
}

std::vector<std::string> Completions(const CLI::App& app, const std::vector<std::string>& words) {
  if (words.empty()) return {};
  const CLI::App* command = &app;
  for (const std::string& word : words | std::views::take(words.size() - 1)) {
    const auto named = command->get_subcommands([&](const CLI::App* each) { return each->check_name(word); });
    if (!named.empty()) command = named.front();
  }
  std::vector<std::string> choices;
  for (const CLI::App* next :
       command->get_subcommands([](const CLI::App* each) { return !each->get_group().empty(); }))
    choices.push_back(next->get_name());
  for (const CLI::App* level = command; words.back().starts_with('-') && level != nullptr;
       level = level->get_parent()) {
    for (const CLI::Option* option :
         level->get_options([](const CLI::Option* each) { return !each->get_group().empty(); })) {
      for (const std::string& name : option->get_lnames()) choices.push_back("--" + name);
    }
  }
  std::erase_if(choices, [&](const std::string& choice) { return !choice.starts_with(words.back()); });
  std::ranges::sort(choices);
  choices.erase(std::ranges::unique(choices).begin(), choices.end());
  return choices;
}

}  // namespace swarmflow::cli
