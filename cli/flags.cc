#include "cli/flags.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>

#include <unistd.h>

#include <cmath>
#include <set>

#include "common/contracts/limits.h"
#include "common/json.h"
#include "common/text.h"
#include "common/time.h"

namespace swarmflow::cli {
namespace {

std::optional<TimePoint> ParseTimeOrAge(const std::string& text) {
  return ParseTime(text).or_else(
      [&] { return ParseDuration(text).transform([](Duration ago) { return WallClock() - ago; }); });
}

AttributeCondition ParseCondition(const std::string& text) {
  using enum AttributeCondition::Comparison;
  const std::map<std::string, AttributeCondition::Comparison> comparisons = {
      {"=", kEqual}, {"==", kEqual}, {"<", kLess}, {"<=", kAtMost}, {">", kGreater}, {">=", kAtLeast}};
  const std::size_t begin = std::min(text.find_first_of("<=>!"), text.size());
  const std::size_t end = std::min(text.find_first_not_of("<=>!", begin), text.size());
  const auto comparison = comparisons.find(text.substr(begin, end - begin));
  if (comparison == comparisons.end())
    throw CLI::ValidationError("--where",
                               "write a key, one of = < <= > >=, and a value, in quotes, as in 'cents>=100'");
  return {std::string(absl::StripAsciiWhitespace(text.substr(0, begin))), comparison->second,
          ParseTypedValue(text.substr(end), "--where")};
}

}  // namespace

void Require(std::string_view value, const std::string& flag) {
  if (value.empty()) throw CLI::RequiredError(flag);
}

void AddDuration(CLI::App& command, const std::string& names, Duration& value, const std::string& help) {
  const auto set = [&value, names](const std::string& text) {
    const std::optional<Duration> parsed = ParseDuration(text);
    if (!parsed)
      throw CLI::ValidationError(
          names,
          std::format("'{}' is not a duration of up to 100 years, such as 500ms, 90s, 2h30m or 7d", text));
    value = *parsed;
  };
  command.add_option_function<std::string>(names, set, help)->type_name("DURATION");
}

void AddTime(CLI::App& command, const std::string& names, std::optional<TimePoint>& value,
             const std::string& help) {
  const auto set = [&value, names](const std::string& text) {
    value = ParseTimeOrAge(text);
    if (!value)
      throw CLI::ValidationError(
          names,
          std::format("'{}' is not a time, such as 2030-01-31T12:00Z, or a time ago, such as 2h", text));
  };
  command.add_option_function<std::string>(names, set, help)->type_name("TIME");
}

void AddPairs(CLI::App& command, const std::string& names, std::map<std::string, std::string>& pairs,
              const std::string& help) {
  const auto set = [&pairs, names](const std::vector<std::string>& given) {
    for (const std::string& pair : given) {
      const std::size_t equals = pair.find('=');
      if (equals == std::string::npos) throw CLI::ValidationError(names, "write it as KEY=VALUE");
      if (!pairs.emplace(pair.substr(0, equals), pair.substr(equals + 1)).second) {
        throw CLI::ValidationError(names, std::format("'{}' is given twice", pair.substr(0, equals)));
      }
    }
  };
  command.add_option_function<std::vector<std::string>>(names, set, help)
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
}

TypedValue ParseTypedValue(const std::string& text, const std::string& flag) {
  const std::string value(absl::StripAsciiWhitespace(text));
  if (std::int64_t integer = 0; absl::SimpleAtoi(value, &integer)) return integer;
  // An integer beyond 64 bits would be rounded.
  if (double real = 0; value.find_first_of(".eE") != std::string::npos && absl::SimpleAtod(value, &real) &&
                       std::isfinite(real))
    return real;
  if (const std::optional<TimePoint> time = ParseTimeOrAge(value)) return *time;
  throw CLI::ValidationError(
      flag, std::format("'{}' is neither a number of up to 64 bits, such as 450 or 0.5, nor a time, such as "
                        "2030-01-31T12:00Z or 2h for that long ago; use --attribute for text",
                        value));
}

void AddFilterFlags(CLI::App& command, RunFilter& filter) {
  const std::vector<CLI::Option*> earlier_options = command.get_options();
  std::map<std::string, RunStatus> statuses;
  for (int value = 0; value <= std::to_underlying(RunStatus::kTimedOut); ++value) {
    statuses.emplace(ToString(static_cast<RunStatus>(value)), static_cast<RunStatus>(value));
  }
  const auto add_statuses = [&filter, statuses](const std::vector<std::string>& names) {
    for (const std::string& name : names) filter.statuses.push_back(statuses.at(name));
  };
  command
      .add_option_function<std::vector<std::string>>("--status", add_statuses,
                                                     "Any of these, with commas between")
      ->delimiter(',')
      ->transform(CLI::IsMember(statuses | std::views::keys | std::ranges::to<std::vector>(),
                                CLI::ignore_case, CLI::ignore_underscore));
  command.add_flag_callback("--open,--op", [&filter] { filter.statuses.push_back(RunStatus::kRunning); })
      ->group("");
  if (command.get_option_no_throw("--id") == nullptr)
    AddFlag(command, "-w,--id", kOtherIdFlags, filter.workflow_id, "Only this workflow's runs");
  command.add_option("--id-prefix", filter.id_prefix, "Only with an id that begins so")
      ->check([](const std::string& prefix) {
        return prefix.empty() ? "it is empty, and would match every workflow; leave it out for that" : "";
      });
  if (command.get_option_no_throw("--type") == nullptr) {
    AddFlag(command, "--type", "--workflow_type,--workflow-type,--wt", filter.workflow_type,
            "Only of this type");
    AddFlag(command, "-t,--task-queue", "--taskqueue,--task_queue,--tq", filter.task_queue,
            "Only on this queue");
    AddPairs(command, "--attribute", filter.attributes, "Only with this attribute");
  }
  const auto add_conditions = [&filter](const std::vector<std::string>& given) {
    filter.conditions.append_range(given | std::views::transform(ParseCondition));
  };
  command
      .add_option_function<std::vector<std::string>>("--where", add_conditions,
                                                     "Only with such a typed attribute, as in 'cents>=100'")
      ->type_name("CONDITION")
      ->allow_extra_args(false);
  command.add_option("--build-id", filter.build_id, "Only pinned to this build");
  command.add_flag("--stuck", filter.stuck,
                   "Only with a task that keeps failing, is paused, or has no worker that can take it");
  AddTime(command, "--since", filter.started_from, "Started at or after this time, or this long ago");
  AddTime(command, "--before", filter.started_before, "Started before it");
  AddTime(command, "--closed-since", filter.closed_from, "Closed at or after it");
  AddTime(command, "--closed-before", filter.closed_before, "Closed before it");
  for (CLI::Option* option : command.get_options()) {
    if (!option->get_group().empty() && !std::ranges::contains(earlier_options, option))
      option->group(kFilterGroup);
  }
}

std::size_t ListLimit(std::optional<std::size_t> asked_for, std::size_t on_terminal) {
  return asked_for.value_or(isatty(STDOUT_FILENO) != 0 ? on_terminal : SIZE_MAX);
}

void InputFlags::AddTo(CLI::App& command) {
  command.add_option("-i,--input", text, "The input")->type_name("JSON");
  AddFlag(command, "--input-file", "--input_file,--if", file, "A file with the input, as JSON")
      ->type_name("FILE");
}

Payload InputFlags::Read() const {
  if (!text.empty() && !file.empty())
    throw CLI::ValidationError("give --input or --input-file, and not both");
  if (text.empty() && file.empty()) return {};
  try {
    Payload payload = Encode(ReadTypedJson(file.empty() ? text : ReadFile(file, 8 * kMaxPayloadBytes)));
    payload.handwritten = true;
    return payload;
  } catch (const std::invalid_argument& error) {
    throw CLI::ValidationError(
        file.empty() ? std::format("the input is not JSON (a string needs double quotes): {}", error.what())
                     : std::format("{} is not JSON: {}", file.string(), error.what()));
  }
}

void StartFlags::AddTo(CLI::App& command, bool with_id_policies) {
  AddFlag(command, "--type", "--workflow_type,--workflow-type,--wt", type, "The workflow's type");
  AddFlag(command, "-t,--task-queue", "--taskqueue,--task_queue,--tq", options.task_queue,
          "The queue that its workers serve");
  if (with_id_policies) {
    AddChoice(command, "--id-reuse", options.id_reuse, {"allow", "allow-unless-completed", "reject"},
              "If a closed workflow has the id");
    AddChoice(command, "--id-conflict", options.id_conflict,
              {"default", "fail", "use-existing", "terminate-existing"}, "If a running workflow has the id");
  }
  AddDuration(command, "--delay", options.delay, "How long before its code first runs");
  AddDuration(command, "--run-timeout", options.run_timeout, "For one run");
  AddDuration(command, "--execution-timeout", options.execution_timeout, "For all its runs together");
  AddDuration(command, "--task-timeout", options.task_timeout, "For one workflow task (default 10s)");
  command.add_option("--max-attempts", max_attempts, "Retry it if it fails; 0 sets no limit");
  AddPairs(command, "--attribute", options.attributes, "A value to list it by");
  AddPairs(command, "--typed-attribute", typed_attributes, "A number or a time, which a list can compare");
  command.add_option("--priority", options.priority.level, "From 1, whose tasks go first, to 5 (default 3)")
      ->check(CLI::Range(1, 5));
  command.add_option("--fairness-key", options.priority.fairness_key,
                     "Keys take turns on a queue, however many tasks each has");
  AddPairs(command, "--memo", memo, "A text for `describe` to show");
}

StartSpec StartFlags::Spec(const std::string& id, const Payload& input) const {
  Require(type, "--type");
  Require(options.task_queue, "--task-queue");
  StartSpec spec(Workflow<void(Payload)>{type}, input, options);
  spec.options.id = id;
  if (max_attempts) spec.options.retry = {.maximum_attempts = *max_attempts};
  for (const auto& [key, value] : memo) spec.options.memo[key] = Encode(ValidUtf8(value));
  for (const auto& [key, value] : typed_attributes)
    spec.options.typed_attributes[key] = ParseTypedValue(value, "--typed-attribute");
  return spec;
}

void StartFlags::WarnIfUnserved(const Client& client) const {
  std::set<std::string> queues;
  std::set<std::string> types;
  for (const WorkerInfo& worker : client.Workers()) {
    if (worker.workflow_slots.total == 0 || worker.stopping) continue;
    queues.insert(worker.task_queue);
    if (worker.task_queue == options.task_queue)
      types.insert(worker.workflow_types.begin(), worker.workflow_types.end());
  }
  const auto listed = [](const std::set<std::string>& names) {
    return Abbreviate(absl::StrJoin(names, ", "), kMaxCell);
  };
  if (!queues.contains(options.task_queue)) {
    Tell(std::format("warning: no worker polls task queue '{}' for workflows, so it will wait for one{}",
                     options.task_queue, queues.empty() ? "" : "; workers poll " + listed(queues)));
  } else if (!types.empty() && !types.contains(type)) {
    Tell(std::format(
        "warning: no worker of task queue '{}' has workflow type '{}', so it will wait for one; they have {}",
        options.task_queue, type, listed(types)));
  }
}

}  // namespace swarmflow::cli
