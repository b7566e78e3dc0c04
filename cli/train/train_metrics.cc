#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <iostream>

#include "cli/commands.h"
#include "common/text.h"
#include "common/time.h"

namespace swarmflow::cli {
namespace {

OrderedJson OrNull(const std::optional<double>& value) { return value ? OrderedJson(*value) : OrderedJson(); }

std::string CsvCell(const OrderedJson& cell) {
  if (!cell.is_string()) return cell.is_null() ? "" : cell.dump();
  std::string text = Printable(cell.get<std::string>());
  // A spreadsheet would take such a name for a formula.
  if (text.find_first_of("=+-@") == 0) text.insert(0, "'");
  return text.find_first_of(",\"") == std::string::npos
             ? text
             : '"' + absl::StrReplaceAll(text, {{"\"", "\"\""}}) + '"';
}

}  // namespace

void PrintMetrics(bool as_json, const std::vector<RunMetrics>& runs) {
  const bool several = runs.size() > 1;
  std::cout << (as_json ? "["
                        : std::string(several ? "run," : "") +
                              "step,time,loss,gradient_norm,learning_rate,validation_loss\n");
  const auto same_step = [](const auto& left, const auto& right) { return left.step == right.step; };
  for (const char* separator = ""; const auto& [name, steps] : runs) {
    for (const auto lines : steps | std::views::chunk_by(same_step)) {
      const training::LoggedStep& step = lines.front();
      OrderedJson row = several ? OrderedJson{{"run", ValidUtf8(name)}} : OrderedJson::object();
      row.update({{"step", step.step},
                  {"time", FormatTime(FromMillis(step.time_ms))},
                  {"loss", OrNull(step.loss)},
                  {"gradient_norm", OrNull(step.gradient_norm)},
                  {"learning_rate", OrNull(step.learning_rate)},
                  {"validation_loss", OrNull(lines.back().validation_loss)}});
      if (as_json) {
        std::cout << std::exchange(separator, ",") << row.dump();
        continue;
      }
      std::vector<std::string> cells;
      for (const OrderedJson& cell : row) cells.push_back(CsvCell(cell));
      std::cout << absl::StrJoin(cells, ",") << '\n';
    }
  }
  if (as_json) std::cout << "]\n";
}

}  // namespace swarmflow::cli
