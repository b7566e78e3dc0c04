#include "activities/worker/check/solo_trainer.h"

#include <cmath>
#include <future>
#include <ranges>

#include "activities/backends/cpu/initial_values.h"

namespace swarmflow::training {
namespace {

// Tokens with a pattern to learn. The Llama family's rows are packed examples and padding, in which only some
// targets count.
TokenBatch MadeUpBatch(const Config& config, std::int64_t step, std::int64_t microbatch) {
  constexpr std::int64_t kPadding = 5;
  const KeyedRandom random = KeyedRandom(step, "solo").Branch(microbatch);
  const std::int64_t time = config.model.context;
  TokenBatch batch{.rows = config.batch.microbatch_size};
  for (std::int64_t i = 0; i < batch.rows * (time + 1); ++i)
    batch.tokens.push_back(static_cast<std::int64_t>(((7 * i) + (random.At(i) % 3)) % config.model.vocab));
  for (std::int64_t i = 0; i < batch.rows * time && config.model.IsLlama(); ++i) {
    const std::int64_t length = 9 + (11 * (i / time));
    batch.positions.push_back(i % time >= time - kPadding ? 0 : i % time % length);
    batch.weights.push_back(batch.positions.back() < 3 ? 0 : 1 / static_cast<float>(batch.rows * time));
  }
  return batch;
}

std::string MadeUpWeight(const ParameterShape& shape) {
  std::vector<float> values(shape.Count());
  cpu::DrawInitialValues({.spread = 0.05, .mean = shape.Decays() ? 0.0 : 1.0}, KeyedRandom(0, shape.name),
                         values);
  std::string bytes;
  for (const float& value : values)
    bytes +=
        std::string_view(reinterpret_cast<const char*>(&value), sizeof value).substr(shape.bfloat16 ? 2 : 0);
  return bytes;
}

}  // namespace

SoloTrainer::SoloTrainer(const Backend& backend, Config config, std::vector<int> cuts)
    : backend_(backend), config_(std::move(config)) {
  cuts.push_back(LayerCount(config_.model));
  for (const int end : cuts) {
    const auto first = static_cast<int>(layers_.size());
    for (int index = first; index < end; ++index) {
      LayerState& layer = *layers_.emplace_back(backend.MakeLayerState(config_, index));
      layer.Initialize();
      for (const auto& [place, shape] : std::views::enumerate(layer.FrozenShapes()))
        layer.SetFrozen(place, MadeUpWeight(shape));
    }
    stages_.push_back(backend.MakeStage(config_, first, std::vector(layers_.begin() + first, layers_.end())));
  }
}

void SoloTrainer::RunPasses(std::int64_t microbatch) {
  backend_.PrepareThread(config_);
  const TokenBatch batch = MadeUpBatch(config_, step_, microbatch);
  Packed packed;
  for (const auto& stage : stages_) packed = stage->Forward(microbatch, batch, packed, {step_});
  for (const auto& stage : stages_ | std::views::reverse)
    packed = stage->Backward(microbatch, 1, packed, /*defer=*/false);
}

SoloTrainer::StepResult SoloTrainer::Step(bool at_once) {
  const bool lends = config_.SharesTiedWeight() && stages_.size() > 1;
  if (lends) stages_.back()->BorrowTiedWeight(stages_.front()->LendTiedWeight());
  std::vector<std::future<void>> passes;
  for (const std::int64_t microbatch : std::views::iota(std::int64_t{0}, config_.batch.microbatches))
    passes.push_back(std::async(at_once ? std::launch::async : std::launch::deferred, &SoloTrainer::RunPasses,
                                this, microbatch));
  for (std::future<void>& pass : passes) pass.get();
  if (lends) {
    for (const Stage::Piece& piece : stages_.back()->Share(LayerCount(config_.model)))
      stages_.front()->Take(piece);
  }

  StepResult result;
  for (auto layer = layers_.begin(); const auto& stage : stages_) {
    const Stage::Summary summary = stage->Finish(1);
    for (const double loss : summary.losses) result.loss += loss / static_cast<double>(passes.size());
    for (const double squared : summary.squared_norms | std::views::join)
      result.gradient_norms.push_back(std::sqrt(squared));
    for (const auto& gradient : summary.gradients)
      (*layer++)->Update(step_, config_.optimizer.lr, *gradient, 1);
  }
  ++step_;
  return result;
}

std::vector<std::string> SoloTrainer::Save() const {
  return layers_ | std::views::transform(&LayerState::Serialize) | std::ranges::to<std::vector>();
}

void SoloTrainer::Restore(const std::vector<std::string>& saved, std::int64_t step) {
  for (const auto& [layer, bytes] : std::views::zip(layers_, saved)) layer->Deserialize(bytes);
  step_ = step;
}

}  // namespace swarmflow::training
