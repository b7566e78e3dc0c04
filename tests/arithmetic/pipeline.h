#pragma once

#include <ranges>

#include <deque>
#include "activities/backends/libtorch/torch_backend.h"
#include "activities/backends/libtorch/torch_layer_state.h"
#include "activities/stage/exchange/gradient_exchange.h"
#include "swarmflow/training/swarm.h"
#include "training_sdk/model_layout.h"
#include "workflows/steps/step_result.h"

namespace swarmflow::test {

// Copies of a model, each cut into stages, within one process and with the workflow's own decisions between
// them.
class Pipeline {
 public:
  struct Copy {
    std::vector<int> cuts;  // The first layers of all stages but the first.
    std::int64_t lanes = 0;
  };

  Pipeline(const training::Config& config, std::vector<int> cuts)
      : Pipeline(config, {{std::move(cuts), training::LaneCount(config.batch)}}, true) {}
  // Unless `in_order`, its microbatches go backward in reverse, and the odd ones put off what they can.
  Pipeline(const training::Config& config, std::vector<Copy> copies, bool in_order)
      : config_(config), in_order_(in_order) {
    for (std::uint32_t lane = 0; Copy& copy : copies) {
      v1::PipelinePlan& pipeline = *plan_.add_pipelines();
      pipeline.set_first_lane(lane);
      pipeline.set_end_lane(lane += static_cast<std::uint32_t>(copy.lanes));
      copy.cuts.push_back(training::LayerCount(config.model));
      for (int first = 0; const int end : copy.cuts) {
        Part& part = parts_.emplace_back(plan_.pipelines_size() - 1, first);
        pipeline.add_stages()->set_first_layer(first);
        for (; first < end; ++first) part.layers.push_back(FirstState(first));
        part.stage = training::TorchBackend().MakeStage(config, part.first, part.layers);
      }
    }
  }

  // In the last copy.
  training::TorchLayerState& LayerAt(int layer) {
    const Part& part =
        *std::ranges::find_last_if(parts_, [&](const Part& each) { return each.first <= layer; }).begin();
    return dynamic_cast<training::TorchLayerState&>(*part.layers.at(layer - part.first));
  }

  training::StepResult Step(const std::vector<training::TokenBatch>& microbatches) {
    for (int copy = 0; copy < plan_.pipelines_size(); ++copy) RunPasses(copy, microbatches);
    if (plan_.pipelines_size() > 1 || config_.SharesTiedWeight()) Exchange();
    std::vector<training::Stage::Summary> summaries;
    std::vector<v1::StepSummary> messages;
    for (const Part& part : parts_) {
      const training::Stage::Summary& summary =
          summaries.emplace_back(part.stage->Finish(config_.wire.loss_scale));
      v1::StepSummary& message = messages.emplace_back();
      for (const auto& layer : summary.squared_norms)
        message.add_layers()->mutable_squared_norms()->Add(layer.begin(), layer.end());
      message.mutable_losses()->Add(summary.losses.begin(), summary.losses.end());
      if (summary.reconstruction_error) message.set_reconstruction_error(*summary.reconstruction_error);
    }
    training::StepResult result = training::CombineSummaries(config_, step_, plan_, messages).value();
    const v1::Decision decision = training::Decide(
        config_, step_, result, {training::LearningRateAt(config_, step_), config_.optimizer.clip});
    for (const auto& [part, summary] : std::views::zip(parts_, summaries)) {
      for (int layer = part.first;
           const auto& [state, gradient] : std::views::zip(part.layers, summary.gradients))
        state->Update(step_, decision.learning_rate(), *gradient,
                      decision.clip_factors(layer++) / config_.wire.loss_scale);
    }
    ++step_;
    return result;
  }

 private:
  struct Part {
    int copy = 0;
    int first = 0;
    std::vector<std::shared_ptr<training::LayerState>> layers;
    std::unique_ptr<training::Stage> stage;
  };

  // With LoRA, the frozen weights are those that the plain model would begin with.
  [[nodiscard]] std::shared_ptr<training::LayerState> FirstState(int layer) const {
    auto state = std::make_shared<training::TorchLayerState>(config_, layer, at::kCPU);
    state->Initialize();
    if (!config_.lora.On()) return state;
    training::Config plain = config_;
    plain.lora = {};
    plain.model.tie_embeddings = false;
    const std::unique_ptr<training::Layer> base = training::MakeLayer(plain, layer);
    base->Initialize(plain.seed);
    for (const auto& [frozen, values] : std::views::zip(state->GetLayer().Frozen(), base->Parameters()))
      frozen.copy_(values.detach());
    return state;
  }

  void RunPasses(int copy, const std::vector<training::TokenBatch>& microbatches) {
    auto stages = parts_ | std::views::filter([&](const Part& part) { return part.copy == copy; });
    if (config_.SharesTiedWeight() && stages.back().first > 0)
      stages.back().stage->BorrowTiedWeight(stages.front().stage->LendTiedWeight());
    const std::int64_t first = training::LaneStart(config_.batch, plan_.pipelines(copy).first_lane());
    const std::int64_t end = training::LaneStart(config_.batch, plan_.pipelines(copy).end_lane());
    for (std::int64_t microbatch = first; microbatch < end; ++microbatch) {
      training::Packed packed;
      for (const Part& part : stages)
        packed = part.stage->Forward(microbatch, microbatches.at(microbatch), packed, {step_});
    }
    for (std::int64_t i = first; i < end; ++i) {
      training::Packed packed;
      const std::int64_t microbatch = in_order_ ? i : first + end - 1 - i;
      const bool defer = !in_order_ && microbatch % 2 == 1;
      for (const Part& part : stages | std::views::reverse)
        packed = part.stage->Backward(microbatch, config_.wire.loss_scale, packed, defer);
    }
    for (std::int64_t microbatch = first; microbatch < end; ++microbatch) {
      for (const Part& part : stages) part.stage->CompleteBackward(microbatch);
    }
  }

  // As the workflow would load it. A part's address is its index.
  [[nodiscard]] v1::LoadInput LoadOf(const Part& part) const {
    v1::LoadInput load;
    load.set_first_layer(part.first);
    load.set_end_layer(part.first + static_cast<int>(part.layers.size()));
    load.set_rank(part.copy);
    if (std::cmp_less(load.end_layer(), training::LayerCount(config_.model))) load.set_next_address("next");
    for (const auto& [index, other] : std::views::enumerate(parts_)) {
      if (other.first == 0) load.add_embedding_addresses(&other == &part ? "" : std::to_string(index));
      if (other.copy == part.copy) continue;
      v1::Holder& replica = *load.add_replicas();
      replica.set_address(std::to_string(index));
      replica.set_rank(other.copy);
      for (int layer = other.first; layer < other.first + std::ssize(other.layers); ++layer)
        replica.add_layers(layer);
    }
    return load;
  }

  // Each message comes twice, and the newest first.
  void Exchange() {
    std::deque<v1::LoadInput> loads;
    std::deque<training::GradientExchange> exchanges;
    training::Outbox in_flight;
    for (const Part& part : parts_) {
      std::vector<std::int64_t> counts;
      counts.reserve(part.layers.size());
      for (const auto& layer : part.layers)
        counts.push_back(training::LayerManifest{layer->Shapes()}.ParameterCount());
      exchanges.emplace_back(loads.emplace_back(LoadOf(part)), config_, step_, counts, /*flushes=*/true);
      for (const int layer : training::GradientExchange::SharedLayers(loads.back(), config_))
        in_flight.append_range(exchanges.back().Contribute(part.stage->Share(layer)));
    }
    while (!in_flight.empty()) {
      const training::Outgoing next = std::move(in_flight.back());
      in_flight.pop_back();
      for (int times = 0; times < 2; ++times)
        in_flight.append_range(exchanges.at(std::stoi(next.address)).Receive(next.message));
    }
    for (const auto& [part, exchange] : std::views::zip(parts_, exchanges)) {
      if (!exchange.Complete()) throw std::logic_error("an exchange is not complete");
      for (const training::Stage::Piece& total : exchange.TakeTotals()) part.stage->Take(total);
    }
  }

  training::Config config_;
  bool in_order_;
  v1::Plan plan_;
  std::vector<Part> parts_;
  std::int64_t step_ = 0;
};

}  // namespace swarmflow::test
