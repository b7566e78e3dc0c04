#pragma once

#include "activities/backends/backend.h"

namespace swarmflow::training {

// Trains a model on made-up tokens, in this process and with no engine.
class SoloTrainer {
 public:
  struct StepResult {
    double loss = 0;
    std::vector<double> gradient_norms;  // By parameter.
  };

  // `cuts` are the first layers of all stages but the first.
  SoloTrainer(const Backend& backend, Config config, std::vector<int> cuts = {});

  // With `at_once`, each microbatch has a thread of its own.
  StepResult Step(bool at_once);

  // Each layer's weights and moments.
  [[nodiscard]] std::vector<std::string> Save() const;
  void Restore(const std::vector<std::string>& saved, std::int64_t step);

 private:
  void RunPasses(std::int64_t microbatch);

  const Backend& backend_;
  const Config config_;
  std::vector<std::shared_ptr<LayerState>> layers_;
  std::vector<std::unique_ptr<Stage>> stages_;
  std::int64_t step_ = 0;
};

}  // namespace swarmflow::training
