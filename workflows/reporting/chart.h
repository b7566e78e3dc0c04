#pragma once

#include <nlohmann/json.hpp>

#include "common/time.h"
#include "swarmflow/training/config.h"
#include "swarmflow/v1/training_state.pb.h"

namespace swarmflow::training {

// What people see drawn of a run. It stays small: a long run's curve has every second step, then every
// fourth, and so on.
class Chart {
 public:
  struct StepFigures {
    double loss = 0;
    TimePoint time;  // Without it, only the loss is drawn.
    double gradient_norm = 0;
    double learning_rate = 0;
  };

  explicit Chart(v1::ChartState& state) : state_(state) {}

  // A step that is given again replaces those from it on.
  void AddStep(std::int64_t step, const StepFigures& figures);
  void AddValidationLoss(std::int64_t step, double loss);
  void EndAt(std::int64_t step);
  void AddRecovery(std::int64_t step, std::string_view cause);
  // `summaries` are in the plan's order.
  void SetTimeline(std::int64_t step, const v1::Plan& plan, std::vector<v1::StepSummary> summaries);

  // The last one that is not of a later step.
  [[nodiscard]] std::optional<double> ValidationLossAt(std::int64_t step) const;
  // docs/seeing.md has the fields of these two.
  [[nodiscard]] nlohmann::json Curves(std::int64_t tokens_per_step) const;
  [[nodiscard]] nlohmann::json Timeline(const ModelConfig& model) const;

  // Whether a copy of the curves is due, which then counts as made. Copies come ever more rarely, so that
  // they add little to the history.
  bool TakeCopyIfDue(std::int64_t step, TimePoint now);

 private:
  v1::ChartState& state_;
  // The last step's, which are not worth carrying over when the run continues as new.
  std::int64_t step_ = 0;
  v1::Plan plan_;
  std::vector<v1::StepSummary> summaries_;
};

}  // namespace swarmflow::training
