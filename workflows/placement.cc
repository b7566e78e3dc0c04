#include "workflows/placement.h"

#include <algorithm>
#include <limits>

#include "workflows/model_shape.h"

namespace swarmflow::training {
namespace {

// A step's activities are all pending at once, and the engine allows 20,000.
constexpr std::int64_t kMaxActivitiesInStep = 19'000;

// The first layer of each stage, for the least sum of the squares of the stages' costs.
std::vector<int> BalancedStarts(const ModelConfig& model, int stages) {
  const int layers = LayerCount(model);
  std::vector<double> cost_before(layers + 1);
  for (int layer = 0; layer < layers; ++layer)
    cost_before[layer + 1] = cost_before[layer] + LayerCost(model, layer);

  struct Best {
    double score = std::numeric_limits<double>::infinity();
    int last_start = 0;
  };
  // best[s][n] is for the first n layers in s stages.
  std::vector best(stages + 1, std::vector<Best>(layers + 1));
  best[0][0].score = 0;
  for (int stage = 1; stage <= stages; ++stage) {
    for (int end = stage; end <= layers; ++end) {
      for (int start = stage - 1; start < end; ++start) {
        const double cost = cost_before[end] - cost_before[start];
        const double score = best[stage - 1][start].score + (cost * cost);
        if (score < best[stage][end].score) best[stage][end] = {score, start};
      }
    }
  }
  std::vector<int> starts(stages + 1, layers);
  for (int stage = stages; stage > 0; --stage) starts[stage - 1] = best[stage][starts[stage]].last_start;
  return starts;
}

}  // namespace

std::vector<v1::StagePlan> PlanStages(const Config& config, std::vector<v1::StageWorker> workers) {
  // Shorter names first, so that w2 comes before w10.
  std::ranges::sort(workers, {}, [](const v1::StageWorker& worker) {
    return std::tuple(worker.name().size(), std::string_view(worker.name()), worker.session());
  });
  const auto count = static_cast<int>(
      std::min<std::int64_t>({std::ssize(workers), LayerCount(config.model),
                              kMaxActivitiesInStep / ((2 * config.batch.microbatches) + 2)}));
  const std::vector<int> starts = BalancedStarts(config.model, count);
  std::vector<v1::StagePlan> stages(count);
  for (int i = 0; i < count; ++i) {
    *stages[i].mutable_worker() = workers[i];
    stages[i].set_first_layer(starts[i]);
    stages[i].set_end_layer(starts[i + 1]);
  }
  return stages;
}

std::uint32_t WindowOf(int stage, int stages) { return (2 * (stages - stage)) - 1; }

}  // namespace swarmflow::training
