#pragma once

#include "activities/backends/backend.h"

namespace swarmflow::bench {

// Trains a model in this thread, with no engine.
class Solo {
 public:
  // `cuts` are the first layers of all stages but the first.
  Solo(const training::Config& config, const std::string& device, std::vector<int> cuts = {});

  // Gives the loss. Without `microbatches` it makes some from the step's number.
  double Step(std::vector<training::TokenBatch> microbatches = {});

  // Each layer's weights and moments.
  [[nodiscard]] std::vector<std::string> Save() const;
  void Restore(const std::vector<std::string>& saved, std::int64_t at_step);

  std::vector<std::shared_ptr<training::LayerState>> layers;

 private:
  training::Config config_;
  std::vector<std::unique_ptr<training::Stage>> stages_;
  std::int64_t step_ = 0;
};

}  // namespace swarmflow::bench
