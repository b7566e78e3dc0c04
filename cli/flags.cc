#include "cli/flags.h"

#include <absl/strings/str_join.h>

#include <set>

#include "common/contracts/limits.h"
#include "common/json.h"
#include "common/text.h"
#include "common/time.h"

namespace swarmflow::cli {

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
    value = ParseTime(text).or_else(
        [&] { return ParseDuration(text).transform([](Duration ago) { return WallClock() - ago; }); });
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
  AddPairs(command, "--memo", memo, "A text for `describe` to show");
}

StartSpec StartFlags::Spec(const std::string& id, const Payload& input) const {
  Require(type, "--type");
  Require(options.task_queue, "--task-queue");
  StartSpec spec(Workflow<void(Payload)>{type}, input, options);
  spec.options.id = id;
  if (max_attempts) spec.options.retry = {.maximum_attempts = *max_attempts};
  for (const auto& [key, value] : memo) spec.options.memo[key] = Encode(ValidUtf8(value));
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
    Tell(std::format("warning: no worker of task queue '{}' lists workflow type '{}'; they list {}",
                     options.task_queue, type, listed(types)));
  }
}

}  // namespace swarmflow::cli
