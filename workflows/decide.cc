#include "workflows/decide.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <numbers>

#include "workflows/model_shape.h"

namespace swarmflow::training {
namespace {

double SumInOrder(const auto& values) { return std::ranges::fold_left(values, 0.0, std::plus()); }

double ClipFactor(double squared_norm, double limit) {
  const double norm = std::sqrt(squared_norm);
  return limit > 0 && norm > limit ? limit / norm : 1;
}

}  // namespace

double LearningRate(const Config& config, std::int64_t step) {
  const OptimizerConfig& optimizer = config.optimizer;
  if (step < optimizer.warmup_steps) {
    return optimizer.lr * static_cast<double>(step + 1) / static_cast<double>(optimizer.warmup_steps);
  }
  if (optimizer.schedule == Schedule::kConstant) return optimizer.lr;
  const double done = static_cast<double>(step - optimizer.warmup_steps) /
                      static_cast<double>(config.steps - optimizer.warmup_steps);
  return optimizer.min_lr + ((optimizer.lr - optimizer.min_lr) * (1 + std::cos(std::numbers::pi * done)) / 2);
}

std::expected<Verdict, std::string> Decide(const Config& config, std::int64_t step,
                                           const std::vector<v1::StepSummary>& summaries) {
  Verdict verdict;
  verdict.loss = SumInOrder(summaries.back().losses()) / static_cast<double>(config.batch.microbatches);
  if (!std::isfinite(verdict.loss)) {
    return std::unexpected(
        std::format("the loss is not finite at step {}, so no update was made; start a run with a lower "
                    "optimizer.lr or a wider wire.activations",
                    step + 1));
  }
  std::vector<double> squared_norms;
  for (const v1::StepSummary& summary : summaries) {
    for (const v1::StepSummary::Layer& layer : summary.layers())
      squared_norms.push_back(SumInOrder(layer.squared_norms()));
  }
  // A bad gradient spreads toward the embedding, so the last layer that has one is nearest its source.
  for (int layer = static_cast<int>(squared_norms.size()) - 1; layer >= 0; --layer) {
    if (std::isfinite(squared_norms[layer])) continue;
    return std::unexpected(
        std::format("the gradient of {} is not finite at step {}, so no update was made; start a run "
                    "with a lower wire.loss_scale or optimizer.lr",
                    LayerName(config.model, layer), step + 1));
  }

  const double total = SumInOrder(squared_norms);
  verdict.gradient_norm = std::sqrt(total);
  verdict.decision.set_step(step);
  verdict.decision.set_learning_rate(LearningRate(config, step));
  for (const double own : squared_norms) {
    verdict.decision.add_clip_factors(
        ClipFactor(config.optimizer.clip_scope == ClipScope::kGlobal ? total : own, config.optimizer.clip));
  }
  if (summaries.front().has_reconstruction_error())
    verdict.reconstruction_error = summaries.front().reconstruction_error();
  return verdict;
}

}  // namespace swarmflow::training
