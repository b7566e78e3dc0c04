#pragma once

// The steps in a run's log. A run that goes back behind a checkpoint logs some steps again, and such a line
// replaces all that were logged from its step on.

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

// Adds the steps among some lines of a log.
void AddLoggedSteps(std::vector<LoggedStep>& steps, std::string_view lines);

std::vector<LoggedStep> ReadLoggedSteps(const RunFolder& folder);

// Writes the event file of a part that has been logged, and takes what it replaces out of the earlier ones.
// Repeating it does no harm.
void WriteBoardEvents(const RunFolder& folder, std::int64_t part, std::string_view lines);

}  // namespace swarmflow::training
