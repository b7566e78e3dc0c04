// Flags that several commands share.
#pragma once

#include "cli/commands.h"
#include "common/files.h"

namespace swarmflow::cli {

// Adds a flag, and tctl's or Temporal's spellings of it, which the help does not list.
template <class T>
CLI::Option* AddFlag(CLI::App& command, const std::string& names, const std::string& other_names, T& value,
                     const std::string& help) {
  CLI::Option* option = command.add_option(names, value, help);
  command.add_option(other_names, value)->group("");
  return option;
}

// CLI11 cannot require one of a flag's spellings.
void Require(std::string_view value, const std::string& flag);

void AddDuration(CLI::App& command, const std::string& names, Duration& value, const std::string& help);
// Takes a time, or a duration before now.
void AddTime(CLI::App& command, const std::string& names, std::optional<TimePoint>& value,
             const std::string& help);
// Takes KEY=VALUE, any number of times.
void AddPairs(CLI::App& command, const std::string& names, std::map<std::string, std::string>& pairs,
              const std::string& help);

// A number, or a time as AddTime takes it. Throws a usage error that names `flag`.
TypedValue ParseTypedValue(const std::string& text, const std::string& flag);

// Adds the flags that select runs, apart from those whose names the command has already.
void AddFilterFlags(CLI::App& command, RunFilter& filter);
inline constexpr const char* kOtherIdFlags = "--workflow_id,--workflow-id,--wid";
inline constexpr const char* kFilterGroup = "Filters";

// How many items a list shows unless it is told. Whatever reads a pipe takes the list for the whole, so that
// has no limit.
std::size_t ListLimit(std::optional<std::size_t> asked_for, std::size_t on_terminal);

// `choices` are in the order of the enum's values.
template <class Enum>
void AddChoice(CLI::App& command, const std::string& names, Enum& value,
               const std::vector<std::string>& choices, const std::string& help) {
  const auto set = [&value, choices](const std::string& given) {
    value = static_cast<Enum>(std::ranges::find(choices, given) - choices.begin());
  };
  command.add_option_function<std::string>(names, set, help)
      ->transform(CLI::IsMember(choices, CLI::ignore_case));
}

struct InputFlags {
  void AddTo(CLI::App& command);
  // Throws a usage error unless it is JSON.
  [[nodiscard]] Payload Read() const;

  std::string text;
  fs::path file;
};

// What to start, but for its id and its input.
struct StartFlags {
  void AddTo(CLI::App& command, bool with_id_policies);
  [[nodiscard]] StartSpec Spec(const std::string& id, const Payload& input) const;
  // Says on standard error if no worker is there to run it.
  void WarnIfUnserved(const Client& client) const;

  std::string type;
  StartOptions options;
  std::optional<std::uint32_t> max_attempts;
  std::map<std::string, std::string> memo;
  std::map<std::string, std::string> typed_attributes;
};

}  // namespace swarmflow::cli
