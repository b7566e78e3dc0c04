#pragma once

#include <ranges>

#include "activities/arithmetic/stage.h"
#include "workflows/decide.h"
#include "workflows/model_shape.h"

namespace swarmflow::test {

// A model cut into stages within one process, with the workflow's own decisions between them.
class Pipeline {
 public:
  // `cuts` are the first layers of all stages but the first.
  Pipeline(const training::Config& config, std::vector<int> cuts) : config_(config) {
    cuts.push_back(training::LayerCount(config.model));
    for (const int end : cuts) {
      stages_.push_back(
          std::make_unique<training::Stage>(config, static_cast<int>(holders_.size()), end, true));
      holders_.resize(end, stages_.back().get());
    }
  }

  training::Stage& StageOf(int layer) { return *holders_.at(layer); }

  training::Verdict Step(const std::vector<training::Windows>& microbatches) {
    for (const training::Windows& windows : microbatches) {
      training::Packed packed;
      for (const auto& stage : stages_) packed = stage->Forward(windows, packed);
      for (const auto& stage : stages_ | std::views::reverse) packed = stage->Backward(packed);
    }
    std::vector<v1::StepSummary> summaries;
    for (const auto& stage : stages_) {
      const training::Stage::Summary summary = stage->Summarize();
      v1::StepSummary& message = summaries.emplace_back();
      for (const auto& layer : summary.squared_norms)
        message.add_layers()->mutable_squared_norms()->Add(layer.begin(), layer.end());
      message.mutable_losses()->Add(summary.losses.begin(), summary.losses.end());
      if (summary.reconstruction_error) message.set_reconstruction_error(*summary.reconstruction_error);
    }
    const training::Verdict verdict = training::Decide(config_, step_, summaries).value();
    for (const auto& stage : stages_)
      stage->Update(step_, verdict.decision.learning_rate(), verdict.decision.clip_factors());
    ++step_;
    return verdict;
  }

  // Weights and moments.
  std::vector<training::TensorView> State() {
    std::vector<training::TensorView> all;
    for (int layer = 0; layer < std::ssize(holders_); ++layer) all.append_range(StageOf(layer).State(layer));
    return all;
  }

 private:
  training::Config config_;
  std::vector<std::unique_ptr<training::Stage>> stages_;
  std::vector<training::Stage*> holders_;
  std::int64_t step_ = 0;
};

}  // namespace swarmflow::test
