#include "workflows/placement/pipeline_cut.h"

#include <algorithm>
#include <limits>

#include "training_sdk/layer_costs.h"

namespace swarmflow::training {
namespace {

constexpr double kImpossible = std::numeric_limits<double>::infinity();

// Sums over the layers before each layer.
struct Totals {
  explicit Totals(const Config& config, const Manifest& model)
      : stored(!config.model.Inverts() && config.model.backward != BackwardMode::kRecompute),
        kept_input(config.model.backward == BackwardMode::kRecompute
                       ? sizeof(float) * config.model.width * config.model.context *
                             config.batch.microbatch_size
                       : 0) {
    for (const LayerManifest& layer : model.layers) {
      cost.push_back(cost.back() + LayerCost(config, layer));
      state.push_back(state.back() + StateBytes(config, layer));
      activations.push_back(activations.back() + ActivationBytes(config, layer));
    }
  }

  [[nodiscard]] std::uint64_t Bytes(int first, int end, std::int64_t window, std::int64_t slots) const {
    const auto of = [&](int layer) { return activations[layer + 1] - activations[layer]; };
    // An inverted or recomputed layer holds its activations only while it goes backward, and such blocks are
    // all alike.
    const std::uint64_t passing =
        stored ? window * (activations[end] - activations[first])
               : (window * (of(0) + (kept_input * (end - first)))) +
                     (std::min(slots, window) *
                      std::max({of(first), of(std::min(first + 1, end - 1)), of(end - 1)}));
    return state[end] - state[first] + passing;
  }

  bool stored;
  std::uint64_t kept_input;  // Of one layer that is recomputed.
  std::vector<double> cost{0};
  std::vector<std::uint64_t> state{0};
  std::vector<std::uint64_t> activations{0};
};

// Enough microbatches in flight to keep a stage, and those after it, busy.
std::int64_t WindowFor(const Config& config, std::int64_t slots_from_here) {
  return std::min((2 * slots_from_here) - 1, config.batch.microbatches);
}

class Cutter {
 public:
  Cutter(const Config& config, const Manifest& model, std::span<const Candidate> workers)
      : config_(config), model_(model), workers_(workers), totals_(config, model), windows_(workers.size()) {
    std::int64_t slots = 0;
    for (std::size_t i = workers.size(); i-- > 0;)
      windows_[i] = WindowFor(config, slots += workers[i].Slots(config));
  }

  // The least score, and each worker's first layer for it. `extend(score, cost, time)` adds a stage.
  [[nodiscard]] std::pair<double, std::vector<int>> Best(auto extend) const {
    const int layers = LayerCount(config_.model);
    std::vector<double> scores(layers + 1, kImpossible);  // For the first n layers, on the workers so far.
    scores[0] = 0;
    std::vector starts(workers_.size(), std::vector<int>(layers + 1));
    for (std::size_t i = 0; i < workers_.size(); ++i) {
      for (int end = layers; end > 0; --end) {
        starts[i][end] = end;
        for (int first = end - 1; first >= 0 && Takes(i, first, end); --first) {
          const double cost = totals_.cost[end] - totals_.cost[first];
          const double score = extend(scores[first], cost, cost / workers_[i].Capacity());
          if (score >= scores[end]) continue;
          scores[end] = score;
          starts[i][end] = first;
        }
      }
    }
    std::vector<int> cuts(workers_.size() + 1, layers);
    for (std::size_t i = workers_.size(); i-- > 0;) cuts[i] = starts[i][cuts[i + 1]];
    return {scores[layers], cuts};
  }

  [[nodiscard]] v1::PipelinePlan PlanOf(const std::vector<int>& cuts) const {
    std::int64_t slots = 0;
    for (std::size_t i = 0; i < workers_.size(); ++i)
      slots += cuts[i] < cuts[i + 1] ? workers_[i].Slots(config_) : 0;
    v1::PipelinePlan pipeline;
    for (std::size_t i = 0; i < workers_.size(); ++i) {
      if (cuts[i] == cuts[i + 1]) continue;
      v1::StagePlan& stage = *pipeline.add_stages();
      *stage.mutable_worker() = workers_[i].worker;
      stage.set_first_layer(cuts[i]);
      stage.set_end_layer(cuts[i + 1]);
      stage.set_recompute(config_.model.backward == BackwardMode::kRecompute);
      stage.set_window(static_cast<std::uint32_t>(WindowFor(config_, slots)));
      stage.set_memory_bytes(totals_.Bytes(cuts[i], cuts[i + 1], stage.window(), workers_[i].Slots(config_)));
      AllowDeferrals(stage, pipeline.stages_size() - 1, workers_[i].memory_bytes);
      slots -= workers_[i].Slots(config_);
    }
    return pipeline;
  }

 private:
  // A stage would idle at a step's end while the last microbatch goes back through those before it. Two
  // microbatches' weight gradients fill the time of one such pass. They get half the spare memory at most.
  void AllowDeferrals(v1::StagePlan& stage, std::uint64_t stages_before, std::uint64_t memory_bytes) const {
    // Only the CPU's float32 products can wait, and a custom model or adapters may have few of them.
    if (config_.precision != Precision::kFloat32 || stage.worker().speed() > 1 || config_.model.IsCustom() ||
        config_.lora.On() || stage.recompute())
      return;
    const std::uint64_t each = DeferralBytes(config_, model_, stage);
    const std::uint64_t count = std::min({2 * stages_before, (memory_bytes - stage.memory_bytes()) / 2 / each,
                                          static_cast<std::uint64_t>(config_.batch.microbatches)});
    stage.set_deferrals(static_cast<std::uint32_t>(count));
    stage.set_memory_bytes(stage.memory_bytes() + (count * each));
  }

  // Whether worker i can take layers [first, end), given that it can take those after `first`.
  [[nodiscard]] bool Takes(std::size_t i, int first, int end) const {
    return totals_.Bytes(first, end, windows_[i], workers_[i].Slots(config_)) <= workers_[i].memory_bytes;
  }

  const Config& config_;
  const Manifest& model_;
  std::span<const Candidate> workers_;
  Totals totals_;
  std::vector<std::int64_t> windows_;
};

}  // namespace

std::optional<v1::PipelinePlan> CutPipeline(const Config& config, const Manifest& model,
                                            std::span<const Candidate> workers) {
  const Cutter cutter(config, model, workers);
  const double slowest =
      cutter.Best([](double score, double /*cost*/, double time) { return std::max(score, time); }).first;
  if (slowest == kImpossible) return std::nullopt;
  const auto evenness = [&](double score, double cost, double time) {
    return time <= slowest ? score + (cost * time) : kImpossible;
  };
  return cutter.PlanOf(cutter.Best(evenness).second);
}

double StageCost(const Config& config, const Manifest& model, const v1::StagePlan& stage) {
  double cost = 0;
  for (std::uint32_t layer = stage.first_layer(); layer < stage.end_layer(); ++layer)
    cost += LayerCost(config, model.layers.at(layer));
  return cost;
}

std::uint64_t DeferralBytes(const Config& config, const Manifest& model, const v1::StagePlan& stage) {
  std::uint64_t bytes = 0;
  for (std::uint32_t layer = stage.first_layer(); layer < stage.end_layer(); ++layer)
    bytes += ActivationBytes(config, model.layers.at(layer));
  return bytes;
}

std::uint64_t StageBytes(const Config& config, const Manifest& model, int first, int end, std::int64_t window,
                         std::int64_t slots) {
  return Totals(config, model).Bytes(first, end, window, slots);
}

}  // namespace swarmflow::training
