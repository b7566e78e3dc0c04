#include "bench/device/solo.h"

#include <cmath>
#include <numeric>

#include "activities/backends/libtorch/torch_backend.h"

namespace swarmflow::bench {
namespace {

double Total(const std::vector<double>& terms) { return std::accumulate(terms.begin(), terms.end(), 0.0); }

std::vector<training::TokenBatch> SomeMicrobatches(const training::Config& config, std::int64_t step) {
  const training::KeyedRandom random(step, "check");
  std::vector<training::TokenBatch> batch(config.batch.microbatches, {.rows = config.batch.microbatch_size});
  std::uint64_t drawn = 0;
  for (training::TokenBatch& windows : batch) {
    windows.tokens.resize(windows.rows * (config.model.context + 1));
    for (std::int64_t& token : windows.tokens) token = static_cast<std::int64_t>(random.At(drawn++) % 32);
  }
  return batch;
}

}  // namespace

Solo::Solo(const training::Config& config, const std::string& device, std::vector<int> cuts)
    : config_(config) {
  const training::TorchBackend backend({.name = device});
  cuts.push_back(training::LayerCount(config.model));
  for (const int end : cuts) {
    const auto first = static_cast<int>(layers.size());
    for (int layer = first; layer < end; ++layer)
      layers.emplace_back(backend.MakeLayerState(config, layer))->Initialize();
    stages_.push_back(backend.MakeStage(config, first, std::vector(layers.begin() + first, layers.end())));
  }
}

double Solo::Step(std::vector<training::TokenBatch> microbatches) {
  if (microbatches.empty()) microbatches = SomeMicrobatches(config_, step_);
  for (std::int64_t index = 0; index < std::ssize(microbatches); ++index) {
    training::Packed packed;
    for (const auto& stage : stages_) packed = stage->Forward(index, microbatches[index], packed, {step_});
    for (std::size_t i = stages_.size(); i-- > 0;)
      packed = stages_[i]->Backward(index, 1, packed, /*defer=*/false);
  }
  double loss = 0;
  std::vector<std::shared_ptr<const training::Gradient>> gradients;
  std::vector<double> squared_norms;
  for (const auto& stage : stages_) {
    const training::Stage::Summary summary = stage->Finish(1);
    loss += Total(summary.losses) / static_cast<double>(microbatches.size());
    gradients.insert(gradients.end(), summary.gradients.begin(), summary.gradients.end());
    for (const std::vector<double>& layer : summary.squared_norms) squared_norms.push_back(Total(layer));
  }
  const training::OptimizerConfig& optimizer = config_.optimizer;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    const double norm = std::sqrt(optimizer.clip_scope == training::ClipScope::kLayer ? squared_norms[i]
                                                                                      : Total(squared_norms));
    layers[i]->Update(step_, optimizer.lr, *gradients[i], std::min(optimizer.clip / norm, 1.0));
  }
  ++step_;
  return loss;
}

std::vector<std::string> Solo::Save() const {
  std::vector<std::string> saved;
  saved.reserve(layers.size());
  for (const auto& layer : layers) saved.push_back(layer->Serialize());
  return saved;
}

void Solo::Restore(const std::vector<std::string>& saved, std::int64_t at_step) {
  for (std::size_t i = 0; i < layers.size(); ++i) layers[i]->Deserialize(saved.at(i));
  step_ = at_step;
}

}  // namespace swarmflow::bench
