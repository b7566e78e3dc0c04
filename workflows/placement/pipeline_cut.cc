#include "workflows/placement/pipeline_cut.h"

#include <algorithm>
#include <limits>

namespace swarmflow::training {
namespace {

constexpr double kImpossible = std::numeric_limits<double>::infinity();

// Enough microbatches in flight to keep a stage, and those after it, busy.
std::int64_t WindowFor(const Config& config, std::int64_t slots_from_here) {
  return std::min((2 * slots_from_here) - 1, config.batch.microbatches);
}

class Cutter {
 public:
  Cutter(const Config& config, const Manifest& model, std::span<const Candidate> workers)
      : config_(config),
        workers_(workers),
        on_cpu_(config, model, Hardware::kCpu),
        on_accelerator_(config, model, Hardware::kAccelerator),
        windows_(workers.size()) {
    for (const LayerManifest& layer : model.layers)
      costs_.push_back(costs_.back() + LayerCost(config, layer));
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
          const double cost = costs_[end] - costs_[first];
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
      stage.set_memory_bytes(
          MemoryOf(i).Needed(cuts[i], cuts[i + 1], stage.window(), workers_[i].Slots(config_)));
      stage.set_host_memory_bytes(MemoryOf(i).NeededOnHost(cuts[i], cuts[i + 1]));
      AllowSnapshot(stage, workers_[i], on_cpu_.Snapshot(cuts[i], cuts[i + 1]));
      AllowDeferrals(stage, pipeline.stages_size() - 1, workers_[i].memory_bytes,
                     on_cpu_.Deferral(cuts[i], cuts[i + 1]));
      slots -= workers_[i].Slots(config_);
    }
    return pipeline;
  }

 private:
  [[nodiscard]] const StageMemory& MemoryOf(std::size_t i) const {
    return HardwareOf(workers_[i].worker) == Hardware::kCpu ? on_cpu_ : on_accelerator_;
  }

  static void AllowSnapshot(v1::StagePlan& stage, const Candidate& worker, std::uint64_t bytes) {
    const bool on_cpu = HardwareOf(worker.worker) == Hardware::kCpu;
    if (on_cpu && stage.memory_bytes() + bytes <= worker.memory_bytes) {
      stage.set_memory_bytes(stage.memory_bytes() + bytes);
    } else if (!on_cpu && stage.host_memory_bytes() + bytes <= worker.host_memory_bytes) {
      stage.set_host_memory_bytes(stage.host_memory_bytes() + bytes);
    } else {
      stage.set_saves_in_place(true);
    }
  }

  // A stage would idle at a step's end while the last microbatch goes back through those before it. Two
  // microbatches' weight gradients fill the time of one such pass. They get half the spare memory at most.
  void AllowDeferrals(v1::StagePlan& stage, std::uint64_t stages_before, std::uint64_t memory_bytes,
                      std::uint64_t each) const {
    // Only the CPU's float32 products can wait, and a custom model or adapters may have few of them.
    if (config_.precision != Precision::kFloat32 || HardwareOf(stage.worker()) != Hardware::kCpu ||
        config_.model.IsCustom() || config_.lora.On() || stage.recompute())
      return;
    const std::uint64_t count = std::min({2 * stages_before, (memory_bytes - stage.memory_bytes()) / 2 / each,
                                          static_cast<std::uint64_t>(config_.batch.microbatches)});
    stage.set_deferrals(static_cast<std::uint32_t>(count));
    stage.set_memory_bytes(stage.memory_bytes() + (count * each));
  }

  // Whether worker i can take layers [first, end), given that it can take those after `first`.
  [[nodiscard]] bool Takes(std::size_t i, int first, int end) const {
    return MemoryOf(i).Needed(first, end, windows_[i], workers_[i].Slots(config_)) <=
               workers_[i].memory_bytes &&
           MemoryOf(i).NeededOnHost(first, end) <= workers_[i].host_memory_bytes;
  }

  const Config& config_;
  std::span<const Candidate> workers_;
  StageMemory on_cpu_;
  StageMemory on_accelerator_;
  std::vector<double> costs_{0};  // Of the layers before each layer.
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

}  // namespace swarmflow::training
