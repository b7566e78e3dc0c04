#include "workflows/steps/step_result.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <map>
#include <ranges>

#include "training_sdk/model_layout.h"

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
    const v1::StageWorker* worker;
    const v1::StepSummary::Layer* layer;
  };

  Reports(const Config& config, const v1::Plan& plan, std::span<const v1::StepSummary> summaries)
      : layers(LayerCount(config.model)) {
    auto summary = summaries.begin();
    for (const v1::PipelinePlan& pipeline : plan.pipelines()) {
      // What is not finite spreads forward from its source, and then backward.
      const v1::StagePlan* forward_source = nullptr;
      const v1::StagePlan* backward_source = nullptr;
      for (const v1::StagePlan& stage : pipeline.stages()) {
        for (std::uint32_t layer = stage.first_layer();
             const v1::StepSummary::Layer& report : summary->layers())
          layers.at(layer++).push_back({&stage.worker(), &report});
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

// With shares, the pipelines' microbatches do not follow each other.
void PutInOrder(const Config& config, std::span<const v1::LaneShare> shares, std::vector<double>& losses) {
  std::vector<std::uint32_t> microbatches;
  for (const v1::LaneShare& share : shares) {
    std::vector<std::uint32_t> lanes;
    std::ranges::merge(share.kept(), share.remaining(), std::back_inserter(lanes));
    microbatches.append_range(MicrobatchesOf(config.batch, lanes));
  }
  const std::vector<double> by_pipeline = losses;
  for (const auto& [microbatch, loss] : std::views::zip(microbatches, by_pipeline))
    losses.at(microbatch) = loss;
}

// Those whose value has no majority, or none if that is all of them. There is no result if all agree.
std::optional<std::vector<std::uint64_t>> Outvoted(const std::vector<Reports::Replica>& replicas,
                                                   auto value_of) {
  std::map<std::string, std::size_t> votes;
  for (const Reports::Replica& replica : replicas) ++votes[value_of(*replica.layer)];
  if (votes.size() == 1) return std::nullopt;
  std::vector<std::uint64_t> outvoted;
  for (const Reports::Replica& replica : replicas) {
    if (2 * votes[value_of(*replica.layer)] <= replicas.size()) outvoted.push_back(replica.worker->session());
  }
  if (outvoted.size() == replicas.size()) outvoted.clear();
  return outvoted;
}

std::optional<BadStep> CompareReplicas(const Config& config, std::int64_t step, const Reports& reports,
                                       bool across_kinds, auto value_of) {
  for (int layer = 0; layer < std::ssize(reports.layers); ++layer) {
    std::map<std::string, std::vector<Reports::Replica>> groups;
    for (const Reports::Replica& replica : reports.layers[layer])
      groups[across_kinds ? "" : replica.worker->arithmetic()].push_back(replica);
    for (const auto& [kind, replicas] : groups) {
      if (const auto suspects = Outvoted(replicas, value_of))
        return BadStep{
            BadStep::Kind::kReplicasDiffer,
            std::format("the replicas of {} differ at step {}", LayerName(config.model, layer), step + 1),
            *suspects};
    }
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

StepResult MeanOf(const StepResults& results) {
  StepResult mean;
  for (const StepResult& result : results | std::views::values) {
    mean.loss += result.loss;
    mean.squared_norms.resize(result.squared_norms.size());
    std::ranges::transform(mean.squared_norms, result.squared_norms, mean.squared_norms.begin(), std::plus());
    mean.reconstruction_error = std::max(mean.reconstruction_error, result.reconstruction_error);
  }
  const auto count = static_cast<double>(results.size());
  mean.loss /= count;
  for (double& squared : mean.squared_norms) squared /= count;
  mean.gradient_norm = std::sqrt(SumInOrder(mean.squared_norms));
  return mean;
}

std::expected<StepResult, BadStep> CombineSummaries(const Config& config, std::int64_t step,
                                                    const v1::Plan& plan,
                                                    std::span<const v1::StepSummary> summaries,
                                                    std::span<const v1::LaneShare> shares) {
  Reports reports(config, plan, summaries);
  PutInOrder(config, shares, reports.losses);
  if (auto bad = CompareReplicas(config, step, reports, /*across_kinds=*/true,
                                 [](const auto& layer) { return std::to_string(layer.digest()); }))
    return std::unexpected(std::move(*bad));
  StepResult result;
  result.loss = SumInOrder(reports.losses) / static_cast<double>(config.batch.microbatches);
  if (auto bad = FindNotFinite(config, step, reports, result.loss)) return std::unexpected(std::move(*bad));
  // Each kind of arithmetic rounds the norms of the same gradient in its own way. Those of the first pipeline
  // count.
  if (auto bad = CompareReplicas(config, step, reports, /*across_kinds=*/false,
                                 [](const auto& layer) { return layer.SerializeAsString(); }))
    return std::unexpected(std::move(*bad));

  for (const auto& replicas : reports.layers)
    result.squared_norms.push_back(SumInOrder(replicas.front().layer->squared_norms()));
  result.gradient_norm = std::sqrt(SumInOrder(result.squared_norms));
  for (const v1::StepSummary& summary : summaries) {
    if (summary.has_reconstruction_error())
      result.reconstruction_error =
          std::max(result.reconstruction_error.value_or(0), summary.reconstruction_error());
  }
  return result;
}

v1::Decision Decide(const Config& config, std::int64_t step, const StepResult& result, const Recipe& recipe) {
  v1::Decision decision;
  decision.set_step(step);
  decision.set_loss_scale(config.wire.loss_scale);
  decision.set_learning_rate(recipe.learning_rate);
  decision.set_skip(recipe.skip);
  const double total = SumInOrder(result.squared_norms);
  for (const double own : result.squared_norms)
    decision.add_clip_factors(
        ClipFactor(config.optimizer.clip_scope == ClipScope::kGlobal ? total : own, recipe.clip));
  return decision;
}

}  // namespace swarmflow::training
