#pragma once

// The steps in a run's log. A step's line replaces all that were logged from that step on, and a rollback's
// line takes back those after its step.

#include "activities/storage/run_folder.h"

namespace swarmflow::training {

struct LoggedStep {
  std::int64_t step = 0;
  std::optional<double> loss;  // A line has this and the next two, or else a validation loss.
  std::optional<double> gradient_norm;
  std::optional<double> learning_rate;
  std::optional<double> validation_loss;
  std::int64_t time_ms = 0;

  // A step's validation comes after it.
  [[nodiscard]] std::int64_t Order() const { return (2 * step) + (validation_loss ? 1 : 0); }
};

// Adds the steps among some lines of a log. Gives the Order from which they replace earlier lines.
std::int64_t AddLoggedSteps(std::vector<LoggedStep>& steps, std::string_view lines);

std::vector<LoggedStep> ReadLoggedSteps(const RunFolder& folder);

}  // namespace swarmflow::training
