#include "workflows/steps/step_result.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <map>
#include <numbers>
#include <ranges>

#include "activities/backends/libtorch/models/model_shape.h"

namespace swarmflow::training {
namespace {

double SumInOrder(const auto& values) { return std::ranges::fold_left(values, 0.0, std::plus()); }

double ClipFactor(double squared_norm, double limit) {
  const double norm = std::sqrt(squared_norm);
  return limit > 0 && norm > limit ? limit / norm : 1;
}

// The summaries, sorted by what they are about.
struct Reports {
  struct Replica {
    std::uint64_t worker;
    const v1::StepSummary::Layer* layer;
  };

  Reports(const Config& config, const v1::Plan& plan, const std::vector<v1::StepSummary>& summaries)
      : layers(LayerCount(config.model)) {
    auto summary = summaries.begin();
    for (const v1::PipelinePlan& pipeline : plan.pipelines()) {
      // What is not finite spreads forward from its source, and then backward.
      const v1::StagePlan* forward_source = nullptr;
      const v1::StagePlan* backward_source = nullptr;
      for (const v1::StagePlan& stage : pipeline.stages()) {
        for (std::uint32_t layer = stage.first_layer();
             const v1::StepSummary::Layer& report : summary->layers())
          layers.at(layer++).push_back({stage.worker().session(), &report});
        losses.append_range(summary->losses());
        if (summary->forward_not_finite() && forward_source == nullptr) forward_source = &stage;
        if (summary++->backward_not_finite()) backward_source = &stage;
      }
      if (const v1::StagePlan* source = forward_source != nullptr ? forward_source : backward_source)
        sources.push_back(source);
    }
  }

  std::vector<std::vector<Replica>> layers;
  std::vector<double> losses;
  std::vector<const v1::StagePlan*> sources;
};

std::optional<BadStep> CompareReplicas(const Config& config, std::int64_t step, const Reports& reports,
                                       auto value_of) {
  for (int layer = 0; layer < std::ssize(reports.layers); ++layer) {
    const std::vector<Reports::Replica>& replicas = reports.layers[layer];
    std::map<std::string, std::size_t> votes;
    for (const Reports::Replica& replica : replicas) ++votes[value_of(*replica.layer)];
    if (votes.size() == 1) continue;
    BadStep bad{BadStep::Kind::kReplicasDiffer, std::format("the replicas of {} differ at step {}",
                                                            LayerName(config.model, layer), step + 1)};
    for (const Reports::Replica& replica : replicas) {
      if (2 * votes[value_of(*replica.layer)] <= replicas.size()) bad.suspects.push_back(replica.worker);
    }
    if (bad.suspects.size() == replicas.size()) bad.suspects.clear();
    return bad;
  }
  return std::nullopt;
}

std::optional<BadStep> FindNotFinite(const Config& config, std::int64_t step, const Reports& reports,
                                     double loss) {
  BadStep bad;
  for (const v1::StagePlan* source : reports.sources) bad.suspects.push_back(source->worker().session());
  if (!std::isfinite(loss)) {
    bad.message = std::format("the loss is not finite at step {}", step + 1);
    for (const v1::StagePlan* source : reports.sources | std::views::take(1)) {
      bad.message += ", which begins in " + LayerNames(config.model, static_cast<int>(source->first_layer()),
                                                       static_cast<int>(source->end_layer()));
    }
    return bad;
  }
  // A bad gradient spreads toward the embedding, so the last layer that has one is nearest its source.
  for (int layer = static_cast<int>(reports.layers.size()) - 1; layer >= 0; --layer) {
    const auto finite = [](const Reports::Replica& replica) {
      return std::isfinite(SumInOrder(replica.layer->squared_norms()));
    };
    if (std::ranges::all_of(reports.layers[layer], finite)) continue;
    bad.message =
        std::format("the gradient of {} is not finite at step {}", LayerName(config.model, layer), step + 1);
    return bad;
  }
  return std::nullopt;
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

std::expected<StepDecision, BadStep> Decide(const Config& config, std::int64_t step, const v1::Plan& plan,
                                            const std::vector<v1::StepSummary>& summaries) {
  const Reports reports(config, plan, summaries);
  if (auto bad = CompareReplicas(config, step, reports,
                                 [](const auto& layer) { return std::to_string(layer.digest()); }))
    return std::unexpected(std::move(*bad));
  StepDecision decided;
  decided.loss = SumInOrder(reports.losses) / static_cast<double>(config.batch.microbatches);
  if (auto bad = FindNotFinite(config, step, reports, decided.loss)) return std::unexpected(std::move(*bad));
  if (auto bad =
          CompareReplicas(config, step, reports, [](const auto& layer) { return layer.SerializeAsString(); }))
    return std::unexpected(std::move(*bad));

  std::vector<double> squared_norms;
  for (const auto& replicas : reports.layers)
    squared_norms.push_back(SumInOrder(replicas.front().layer->squared_norms()));
  const double total = SumInOrder(squared_norms);
  decided.gradient_norm = std::sqrt(total);
  decided.decision.set_step(step);
  decided.decision.set_loss_scale(config.wire.loss_scale);
  decided.decision.set_learning_rate(LearningRate(config, step));
  for (const double own : squared_norms) {
    decided.decision.add_clip_factors(
        ClipFactor(config.optimizer.clip_scope == ClipScope::kGlobal ? total : own, config.optimizer.clip));
  }
  for (const v1::StepSummary& summary : summaries) {
    if (summary.has_reconstruction_error())
      decided.reconstruction_error =
          std::max(decided.reconstruction_error.value_or(0), summary.reconstruction_error());
  }
  return decided;
}

}  // namespace swarmflow::training
