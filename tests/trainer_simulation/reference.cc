#include "tests/trainer_simulation/reference.h"

#include <ranges>
#include "training_sdk/model_layout.h"

namespace swarmflow::trainer_simulation {
namespace {

using Island = std::vector<LayerHashes>;

struct Sent {
  std::int64_t due = 0;
  bool averages = false;
};

// What follows the update that has led to `step`.
void Synchronize(const training::Config& config, std::int64_t step, std::vector<Island>& islands,
                 std::map<std::size_t, Sent>& under_way) {
  const std::int64_t interval = config.islands.sync_every;
  const std::int64_t fragments = std::min({config.islands.fragments, std::ssize(islands.front()), interval});
  for (std::size_t layer = 0; layer < islands.front().size(); ++layer) {
    if (under_way[layer].due == step) {
      Hash mean = 0;
      for (const Island& island : islands) mean = Mix(mean, island[layer].outer_gradient);
      for (Island& island : islands) island[layer].Merge(mean, under_way[layer].averages);
    }
    const bool is_last = step == config.steps - 1;
    const std::int64_t first = interval * ((static_cast<std::int64_t>(layer) % fragments) + 1) / fragments;
    if (!is_last && step % interval != first % interval) continue;
    under_way[layer] = {step + (is_last ? 1 : config.islands.delay), is_last};
    for (Island& island : islands) island[layer].FormOuterGradient();
  }
}

}  // namespace

ReferenceRun TrainUndisturbed(const training::Config& config, std::int64_t last_step,
                              const Choices& choices) {
  Island first;
  for (int layer = 0; layer < training::LayerCount(config.model); ++layer)
    first.push_back({FirstWeight(layer)});
  std::vector<Island> islands(config.islands.count, first);
  std::map<std::size_t, Sent> under_way;  // By layer.
  ReferenceRun run;
  for (std::int64_t step = 0; step < last_step; ++step) {
    std::vector<Weights> gradients;
    double loss = 0;
    for (const Island& island : islands) {
      Weights& sums = gradients.emplace_back(island.size());
      for (std::int64_t microbatch = 0; microbatch < config.batch.microbatches; ++microbatch) {
        const std::int64_t number = ((std::ssize(gradients) - 1) * config.batch.microbatches) + microbatch;
        Hash signal = std::ranges::fold_left(island | std::views::transform(&LayerHashes::weight),
                                             Sample(step, number, choices.draw(step)), Through);
        loss += LossOf(signal);
        for (std::size_t layer = island.size(); layer-- > 0;)
          sums[layer] += signal = Through(signal, island[layer].weight);
      }
    }
    run.losses.push_back(loss / static_cast<double>(config.batch.microbatches) /
                         static_cast<double>(islands.size()));
    if (const std::optional<double> rate = choices.rate(step, run.losses.back())) {
      for (const auto& [layer, gradient] :
           std::views::zip(islands | std::views::join, gradients | std::views::join))
        layer.weight = Updated(layer.weight, gradient, *rate);
    }
    if (config.islands.On()) Synchronize(config, step + 1, islands, under_way);
    run.weights.assign_range(
        islands.front() |
        std::views::transform(config.islands.On() ? &LayerHashes::shared : &LayerHashes::weight));
    if (step + 1 == last_step || (config.eval.every_steps > 0 && (step + 1) % config.eval.every_steps == 0))
      run.validations[step + 1] = LossOf(std::ranges::fold_left(run.weights, kValidationSample, Through));
  }
  return run;
}

}  // namespace swarmflow::trainer_simulation
