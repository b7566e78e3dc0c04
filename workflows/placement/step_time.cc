#include "workflows/placement/step_time.h"

#include "training_sdk/model_layout.h"

namespace swarmflow::training {
namespace {

constexpr double kClearFactor = 1.05;
constexpr double kClearSeconds = 0.005;

double BytesOfValue(WireFormat format) {
  if (format == WireFormat::kFloat32) return 4;
  return format == WireFormat::kUint8 ? 1 : 2;
}

// A stage sends each replica a slice of each of its sums, and then a slice of the total, all through one
// port.
double ExchangeTime(const Planner& planner, const v1::Plan& plan) {
  std::map<const v1::StagePlan*, int> slices;
  std::map<std::uint32_t, int> replicas;
  for (const v1::PipelinePlan& pipeline : plan.pipelines()) {
    ++replicas[IslandOf(pipeline)];
    for (const v1::StagePlan& stage : pipeline.stages())
      slices[&stage] =
          SubtreeCount(pipeline.first_lane(), pipeline.end_lane(), LaneCount(planner.config.batch)) + 1;
  }
  std::map<const v1::StagePlan*, double> sending;
  double longest = 0;
  ForEachReplicaPair(plan, [&](const v1::StagePlan& stage, const v1::StagePlan& other) {
    if (planner.network.Between(stage.worker(), other.worker()) == nullptr) return;
    std::int64_t values = 0;
    for (std::uint32_t layer = stage.first_layer(); layer < stage.end_layer(); ++layer)
      values += Holds(other, layer) ? planner.model.layers.at(layer).ParameterCount() : 0;
    const double bytes =
        static_cast<double>(sizeof(float) * values * slices.at(&stage)) / replicas.at(stage.island());
    sending[&stage] += planner.network.TransferTime(stage.worker(), other.worker(), bytes);
    longest =
        std::max(longest, sending[&stage] + planner.network.RoundTripTime(stage.worker(), other.worker()));
  });
  return longest;
}

}  // namespace

PipelineTime::PipelineTime(const Planner& planner, const v1::PipelinePlan& pipeline, const v1::Plan& plan) {
  const Config& config = planner.config;
  const Network& network = planner.network;
  const auto values =
      static_cast<double>(config.batch.microbatch_size * config.model.context * config.model.width);
  const double forward = values * BytesOfValue(config.wire.activations);
  const double backward = values * (BytesOfValue(config.wire.gradients) +
                                    (config.model.Inverts() ? BytesOfValue(config.wire.reconstructed) : 0));
  double on_links = 0;
  for (const v1::StagePlan* before = nullptr; const v1::StagePlan& stage : pipeline.stages()) {
    const auto found = std::ranges::find(planner.candidates, stage.worker().session(),
                                         [](const Candidate& each) { return each.worker.session(); });
    const Candidate worker = found == planner.candidates.end() ? Candidate{stage.worker()} : *found;
    const auto turns = static_cast<double>(
        config.islands.On() ? std::max<std::int64_t>(StageCountOf(plan, stage.worker().session()), 1) : 1);
    const double cost = turns * StageCost(config, planner.model, stage) * (stage.recompute() ? 4.0 / 3 : 1);
    first += cost / worker.speed;
    further = std::max(further, cost / worker.Capacity());
    if (const v1::StagePlan* neighbour = std::exchange(before, &stage)) {
      on_links += network.RoundTripTime(neighbour->worker(), stage.worker()) +
                  network.TransferTime(neighbour->worker(), stage.worker(), forward + backward);
      further = std::max(
          further, network.TransferTime(neighbour->worker(), stage.worker(), std::max(forward, backward)));
    }
  }
  // Only a window of microbatches can be on its way.
  further = std::max(further, on_links / std::max(pipeline.stages(0).window(), 1U));
  const auto tied_bytes = static_cast<double>(sizeof(float) * planner.model.layers.back().borrowed_count);
  first += on_links + network.TransferTime(pipeline.stages(0).worker(), pipeline.stages().rbegin()->worker(),
                                           2 * tied_bytes);
}

double StepTime(const Planner& planner, const v1::Plan& plan) {
  const BatchConfig& batch = planner.config.batch;
  double passes = 0;
  for (const v1::PipelinePlan& pipeline : plan.pipelines()) {
    passes = std::max(
        passes, PipelineTime(planner, pipeline, plan)
                    .For(LaneStart(batch, pipeline.end_lane()) - LaneStart(batch, pipeline.first_lane())));
  }
  return passes + ExchangeTime(planner, plan);
}

bool IsClearlySlower(const Planner& planner, double time, double than) {
  return time > (kClearFactor * than) + planner.network.TimeOf(kClearSeconds);
}

bool LinksMatter(const Planner& planner, const v1::Plan& plan) {
  Planner without_links = planner;
  without_links.network = {};
  return IsClearlySlower(planner, StepTime(planner, plan), StepTime(without_links, plan));
}

void ShareLanes(const Planner& planner, v1::Plan& plan) {
  const BatchConfig& batch = planner.config.batch;
  std::vector<std::pair<PipelineTime, std::uint32_t>> shares;
  for (const v1::PipelinePlan& pipeline : plan.pipelines())
    shares.emplace_back(PipelineTime(planner, pipeline), 0);
  for (std::int64_t lane = 0; lane < LaneCount(batch); ++lane)
    ++std::ranges::min_element(shares, {}, [&](const auto& share) {
        return share.first.For(LaneStart(batch, share.second + 1));
      })->second;
  std::uint32_t lane = 0;
  for (const auto& [pipeline, share] : std::views::zip(*plan.mutable_pipelines(), shares)) {
    pipeline.set_first_lane(lane);
    pipeline.set_end_lane(lane += share.second);
  }
}

}  // namespace swarmflow::training
