#pragma once

#include <nlohmann/json.hpp>

#include "swarmflow/training/config.h"
#include "swarmflow/v1/training_state.pb.h"

namespace swarmflow::training {

// What people see drawn of a run. It stays small: a long run's curve has every second step, then every
// fourth, and so on.
class Chart {
 public:
  explicit Chart(v1::ChartState& state) : state_(state) {}

  // A step that is given again replaces those from it on.
  void AddLoss(std::int64_t step, double loss);
  void AddValidationLoss(std::int64_t step, double loss);
  void EndAt(std::int64_t step);
  void AddRecovery(std::int64_t step, std::string_view cause);
  // `summaries` are in the plan's order.
  void SetTimeline(std::int64_t step, const v1::Plan& plan, std::vector<v1::StepSummary> summaries);

  // The last one that is not of a later step.
  [[nodiscard]] std::optional<double> ValidationLossAt(std::int64_t step) const;
  // docs/seeing.md has the fields.
  [[nodiscard]] nlohmann::json ToJson(const ModelConfig& model) const;

 private:
  [[nodiscard]] nlohmann::json Timeline(const ModelConfig& model) const;

  v1::ChartState& state_;
  // The last step's, which are not worth carrying over when the run continues as new.
  std::int64_t step_ = 0;
  v1::Plan plan_;
  std::vector<v1::StepSummary> summaries_;
};

}  // namespace swarmflow::training
