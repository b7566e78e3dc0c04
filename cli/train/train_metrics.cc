#include <absl/strings/str_join.h>

#include <iostream>

#include "cli/commands.h"
#include "common/time.h"

namespace swarmflow::cli {

void PrintMetrics(bool as_json, const std::vector<training::LoggedStep>& steps) {
  const auto or_null = [](const std::optional<double>& value) {
    return value ? OrderedJson(*value) : OrderedJson();
  };
  std::cout << (as_json ? "[" : "step,time,loss,gradient_norm,learning_rate,validation_loss\n");
  const auto same_step = [](const auto& left, const auto& right) { return left.step == right.step; };
  for (const char* separator = ""; const auto lines : steps | std::views::chunk_by(same_step)) {
    const training::LoggedStep& step = lines.front();
    const OrderedJson row{{"step", step.step},
                          {"time", FormatTime(FromMillis(step.time_ms))},
                          {"loss", or_null(step.loss)},
                          {"gradient_norm", or_null(step.gradient_norm)},
                          {"learning_rate", or_null(step.learning_rate)},
                          {"validation_loss", or_null(lines.back().validation_loss)}};
    if (as_json) {
      std::cout << std::exchange(separator, ",") << row.dump();
      continue;
    }
    std::vector<std::string> cells;
    for (const OrderedJson& cell : row)
      cells.push_back(cell.is_null() ? "" : cell.is_string() ? cell.get<std::string>() : cell.dump());
    std::cout << absl::StrJoin(cells, ",") << '\n';
  }
  if (as_json) std::cout << "]\n";
}

}  // namespace swarmflow::cli
