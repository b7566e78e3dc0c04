#include "activities/formats/step_log.h"

#include <absl/strings/str_split.h>

#include <nlohmann/json.hpp>

namespace swarmflow::training {

std::int64_t AddLoggedSteps(std::vector<LoggedStep>& steps, std::string_view lines) {
  std::int64_t first_replaced = INT64_MAX;
  for (const std::string_view line : absl::StrSplit(lines, '\n')) {
    if (!line.starts_with(R"({"step":)")) continue;
    const nlohmann::json json = nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
    const auto number = [&](const char* key) {
      return json.contains(key) && json[key].is_number() ? std::optional(json[key].get<double>())
                                                         : std::nullopt;
    };
    const auto whole = [&](const char* key) {
      return static_cast<std::int64_t>(std::clamp(number(key).value_or(0), 0.0, 1e18));
    };
    const LoggedStep step{
        whole("step"),   number("loss"), number("gradient_norm"), number("lr"), number("validation_loss"),
        whole("time_ms")};
    const bool has_figure = step.loss || step.validation_loss;
    if (!has_figure && !json.contains("rolled_back")) continue;
    const std::int64_t replaced = has_figure ? step.Order() : LoggedStep{.step = step.step + 1}.Order();
    first_replaced = std::min(first_replaced, replaced);
    while (!steps.empty() && steps.back().Order() >= replaced) steps.pop_back();
    if (has_figure) steps.push_back(step);
  }
  return first_replaced;
}

std::vector<LoggedStep> ReadLoggedSteps(const RunFolder& folder) {
  std::vector<LoggedStep> steps;
  for (const std::int64_t part : folder.LogParts()) AddLoggedSteps(steps, folder.ReadLog(part));
  return steps;
}

}  // namespace swarmflow::training
