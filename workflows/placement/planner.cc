#include "workflows/placement/planner.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <format>
#include <map>
#include <set>

#include "common/text.h"
#include "training_sdk/layer_costs.h"

namespace swarmflow::training {
namespace {

// A step's activities are all pending at once, and the engine allows 20,000.
constexpr std::int64_t kMaxActivitiesInStep = 19'000;
// Moving every layer is worth this share of a step's time.
constexpr double kMovePenalty = 0.1;
// Measured speeds are noisy, so a plan must promise this much to replace one on the same workers.
constexpr double kWorthwhileTime = 0.85;

using Team = std::vector<Candidate>;

// With the way of going backward that needs least memory and gives the same bits.
Config Frugal(Config config) {
  if (!config.model.Inverts()) config.model.backward = BackwardMode::kRecompute;
  return config;
}

Config WithReplicas(Config config, std::int64_t count) {
  config.placement.replicas = count;
  return config;
}

// The least that layers [first, end) need on such a worker.
std::uint64_t LeastBytes(const Planner& planner, Hardware hardware, int first, int end) {
  const Config config = WithReplicas(planner.config, 1);
  return std::min(StageMemory(config, planner.model, hardware).Needed(first, end, 1, 1),
                  StageMemory(Frugal(config), planner.model, hardware).Needed(first, end, 1, 1));
}

std::uint64_t LeastHostBytes(const Planner& planner, Hardware hardware, int layer) {
  return StageMemory(WithReplicas(planner.config, 1), planner.model, hardware).NeededOnHost(layer, layer + 1);
}

// Shorter names first, so that w2 comes before w10.
auto NameOrder(const Candidate& candidate) {
  const v1::StageWorker& worker = candidate.worker;
  return std::tuple(worker.name().size(), std::string_view(worker.name()), worker.session());
}

// A pipeline's time for one microbatch, and for each further one.
struct PipelineTime {
  PipelineTime(const Planner& planner, const v1::PipelinePlan& pipeline) {
    for (const v1::StagePlan& stage : pipeline.stages()) {
      const auto found = std::ranges::find(planner.candidates, stage.worker().session(),
                                           [](const Candidate& each) { return each.worker.session(); });
      const Candidate worker = found == planner.candidates.end() ? Candidate{stage.worker()} : *found;
      const double cost = StageCost(planner.config, planner.model, stage) * (stage.recompute() ? 4.0 / 3 : 1);
      first += cost / worker.speed;
      further = std::max(further, cost / worker.Capacity());
    }
  }

  [[nodiscard]] double For(std::int64_t microbatches) const {
    return microbatches == 0 ? 0 : first + (static_cast<double>(microbatches - 1) * further);
  }

  double first = 0;
  double further = 0;
};

double StepTime(const Planner& planner, const v1::Plan& plan) {
  double time = 0;
  for (const v1::PipelinePlan& pipeline : plan.pipelines()) {
    const BatchConfig& batch = planner.config.batch;
    time = std::max(
        time, PipelineTime(planner, pipeline)
                  .For(LaneStart(batch, pipeline.end_lane()) - LaneStart(batch, pipeline.first_lane())));
  }
  return time;
}

// How often a layer's replica shares a host with another, and how often a zone.
std::pair<int, int> SharedFailureDomains(const v1::Plan& plan) {
  std::set<std::pair<std::uint32_t, std::string>> hosts;
  std::set<std::pair<std::uint32_t, std::string>> zones;
  std::pair<int, int> shared;
  for (const v1::StagePlan& stage : StagesOf(plan)) {
    for (std::uint32_t layer = stage.first_layer(); layer < stage.end_layer(); ++layer) {
      shared.first += hosts.emplace(layer, stage.worker().host()).second ? 0 : 1;
      shared.second += zones.emplace(layer, stage.worker().zone()).second ? 0 : 1;
    }
  }
  return shared;
}

double MovedShare(const v1::Plan& from, const v1::Plan& to) {
  double moved = 0;
  double all = 0;
  for (const v1::StagePlan& stage : StagesOf(to)) {
    const v1::StagePlan* before = StageOf(from, stage.worker().session());
    for (std::uint32_t layer = stage.first_layer(); layer < stage.end_layer(); ++layer, ++all)
      moved += before != nullptr && Holds(*before, layer) ? 0 : 1;
  }
  return moved / all;
}

// Keeps workers with equal keys together, and gives each such group, the largest first, to the team that has
// least.
std::vector<Team> Partition(const Planner& planner, std::int64_t count, auto key_of, auto weight_of) {
  struct Group {
    double weight = 0;
    Team members;
  };
  std::vector<Group> groups;
  std::map<std::string, std::size_t> places;
  for (const Candidate& candidate : planner.candidates) {
    const std::size_t place = places.try_emplace(key_of(candidate), groups.size()).first->second;
    if (place == groups.size()) groups.emplace_back();
    groups[place].weight += weight_of(candidate);
    groups[place].members.push_back(candidate);
  }
  std::ranges::stable_sort(groups, std::greater(), &Group::weight);
  std::vector<Team> teams(count);
  std::vector<double> load(count);
  for (const Group& group : groups) {
    const auto lightest = std::ranges::min_element(load);
    *lightest += group.weight;
    teams[lightest - load.begin()].append_range(group.members);
  }
  return teams;
}

std::vector<std::vector<Team>> WaysToPartition(const Planner& planner, std::int64_t count) {
  const auto capacity = [](const Candidate& each) { return each.Capacity(); };
  const auto alone = [](const Candidate& each) { return std::to_string(each.worker.session()); };
  if (count == 1) return {{planner.candidates}};
  std::map<std::uint64_t, std::string> pipelines;
  for (const v1::PipelinePlan& pipeline : planner.previous.pipelines()) {
    for (const v1::StagePlan& stage : pipeline.stages())
      pipelines[stage.worker().session()] = pipeline.stages(0).worker().address();
  }
  const auto as_before = [&](const Candidate& each) {
    return pipelines.contains(each.worker.session()) ? pipelines.at(each.worker.session()) : alone(each);
  };
  return {Partition(planner, count, as_before, capacity),
          Partition(
              planner, count, [](const Candidate& each) { return each.worker.zone(); }, capacity),
          Partition(
              planner, count, [](const Candidate& each) { return each.worker.host(); }, capacity),
          Partition(planner, count, alone, capacity),
          Partition(planner, count, alone,
                    [](const Candidate& each) { return static_cast<double>(each.memory_bytes); })};
}

// Workers stay in the order that they had.
void Arrange(const Planner& planner, Team& team) {
  std::ranges::sort(team, {}, [&](const Candidate& each) {
    const v1::StagePlan* before = StageOf(planner.previous, each.worker.session());
    return std::tuple(before == nullptr ? UINT32_MAX : before->first_layer() + before->end_layer(),
                      NameOrder(each));
  });
}

std::optional<v1::PipelinePlan> PipelineOf(const Planner& planner, Team team, std::int64_t count) {
  const Config config = WithReplicas(planner.config, count);
  const auto depth = std::min<std::int64_t>(
      LayerCount(config.model), kMaxActivitiesInStep / ((2 * config.batch.microbatches) + (3 * count)));
  std::ranges::stable_sort(team, std::greater(), [&](const Candidate& each) {
    return std::tuple(
        each.Capacity(),
        each.memory_bytes > StateBytes(config, planner.model.layers[1], HardwareOf(each.worker)),
        StageOf(planner.previous, each.worker.session()) != nullptr);
  });
  if (std::ssize(team) > depth) team.resize(depth);

  // A slow worker adds more to each microbatch's way through the pipeline than it may take off the others.
  const std::int64_t microbatches = (config.batch.microbatches + count - 1) / count;
  std::optional<v1::PipelinePlan> best;
  for (; !team.empty(); team.pop_back()) {
    Team arranged = team;
    Arrange(planner, arranged);
    std::optional<v1::PipelinePlan> cut = CutPipeline(config, planner.model, arranged);
    if (!cut && !best) cut = CutPipeline(Frugal(config), planner.model, arranged);
    if (!cut || (best && PipelineTime(planner, *cut).For(microbatches) >
                             PipelineTime(planner, *best).For(microbatches)))
      break;
    best = cut;
    if (team.back().speed >= team.front().speed) break;
  }
  return best;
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

std::optional<v1::Plan> BestWith(const Planner& planner, std::int64_t count) {
  std::vector<v1::Plan> plans;
  for (const std::vector<Team>& teams : WaysToPartition(planner, count)) {
    v1::Plan plan;
    for (const Team& team : teams) {
      if (auto pipeline = PipelineOf(planner, team, count)) *plan.add_pipelines() = std::move(*pipeline);
    }
    if (plan.pipelines_size() < count) continue;
    ShareLanes(planner, plan);
    plans.push_back(std::move(plan));
  }
  if (plans.empty()) return std::nullopt;
  return std::ranges::min(plans, {}, [&](const v1::Plan& plan) {
    return std::tuple(SharedFailureDomains(plan),
                      StepTime(planner, plan) * (1 + (kMovePenalty * MovedShare(planner.previous, plan))));
  });
}

}  // namespace

std::optional<v1::Plan> Planner::Make() const {
  Planner planner = *this;
  std::ranges::sort(planner.candidates, {}, NameOrder);
  std::erase_if(planner.candidates, [&](const Candidate& each) { return !Admits(each); });
  for (std::int64_t count = std::min(config.placement.replicas, std::ssize(planner.candidates)); count > 0;
       --count) {
    if (auto plan = BestWith(planner, count)) return plan;
  }
  return std::nullopt;
}

Planner::Reason Planner::Compare(const v1::Plan& next) const {
  const double time = StepTime(*this, next) / StepTime(*this, previous);
  const bool more_workers = std::ranges::distance(StagesOf(next)) > std::ranges::distance(StagesOf(previous));
  const bool too_many = previous.pipelines_size() > config.placement.replicas;
  if (next.pipelines_size() < previous.pipelines_size()) return too_many ? Reason::kWorkers : Reason::kNone;
  if (next.pipelines_size() > previous.pipelines_size() ||
      SharedFailureDomains(next) < SharedFailureDomains(previous))
    return Reason::kWorkers;
  if (more_workers && time < 1.001) return Reason::kWorkers;
  return time < kWorthwhileTime ? Reason::kSpeed : Reason::kNone;
}

std::string Planner::WhyNothingFits() const {
  const int layers = LayerCount(config.model);
  const Hardware hardware = candidates.empty() ? Hardware::kCpu : HardwareOf(candidates.front().worker);
  std::uint64_t largest = 0;
  for (int layer = 0; layer < layers; ++layer)
    largest = std::max(largest, LeastBytes(*this, hardware, layer, layer + 1));
  std::uint64_t free = 0;
  std::vector<std::string> parts;
  for (const Candidate& candidate : candidates) {
    free += candidate.memory_bytes;
    parts.push_back(std::format("{} {}", candidate.worker.name(), FormatBytes(candidate.memory_bytes)));
    if (HardwareOf(candidate.worker) == Hardware::kAccelerator)
      parts.back() += std::format(" and {} on its host", FormatBytes(candidate.host_memory_bytes));
  }
  const StageMemory memory(config, model, hardware);
  const std::string on_hosts =
      hardware == Hardware::kCpu
          ? ""
          : std::format(", and {} on the hosts", FormatBytes(memory.NeededOnHost(0, layers)));
  return std::format(
      "the model needs at least {}, and {} for its largest layer{}; the workers have {} for it ({})",
      FormatBytes(LeastBytes(*this, hardware, 0, layers)), FormatBytes(largest), on_hosts, FormatBytes(free),
      Abbreviate(absl::StrJoin(parts, ", "), 300));
}

std::string Planner::WhyIdle(const Candidate& worker) const {
  if (!Admits(worker)) {
    return std::format(
        "its arithmetic ({}) is not the run's ({}), so it would change the run's bits; set "
        "placement.arithmetic=any to use it",
        Abbreviate(worker.worker.arithmetic(), 150), Abbreviate(kind, 150));
  }
  if (const std::uint64_t needed = LeastBytes(*this, HardwareOf(worker.worker), 1, 2);
      worker.memory_bytes < needed)
    return std::format("it has {} for the run, and a layer needs {}", FormatBytes(worker.memory_bytes),
                       FormatBytes(needed));
  if (const std::uint64_t needed = LeastHostBytes(*this, HardwareOf(worker.worker), 1);
      worker.host_memory_bytes < needed)
    return std::format("its host has {} for the run, and a layer needs {}; raise its --host-memory",
                       FormatBytes(worker.host_memory_bytes), FormatBytes(needed));
  if (std::ranges::distance(StagesOf(previous)) == LayerCount(config.model) * config.placement.replicas)
    return "every layer has a worker of its own; a higher placement.replicas would use more";
  return "no placement with it promises shorter steps";
}

std::string Planner::WhyNoReplica(int number) const {
  if (std::ssize(candidates) < number)
    return std::format("each replica needs a worker of its own, and the run can use {}; start another",
                       candidates.size());
  Planner admitted = *this;
  std::erase_if(admitted.candidates, [&](const Candidate& each) { return !Admits(each); });
  if (std::ssize(admitted.candidates) < number)
    return "the other workers have another kind of arithmetic; set placement.arithmetic=any to use them";
  if (BestWith(admitted, number)) return "the workers that it needs have yet to be given its layers";
  return "there is no room for another copy of the model: " + admitted.WhyNothingFits();
}

const v1::StagePlan* StageOf(const v1::Plan& plan, std::uint64_t session) {
  for (const v1::StagePlan& stage : StagesOf(plan)) {
    if (stage.worker().session() == session) return &stage;
  }
  return nullptr;
}

bool MixesReplicas(const v1::Plan& plan) {
  return std::ranges::any_of(StagesOf(plan), [&](const v1::StagePlan& stage) {
    return std::ranges::any_of(StagesOf(plan), [&](const v1::StagePlan& other) {
      return Holds(other, stage.first_layer()) && other.worker().arithmetic() != stage.worker().arithmetic();
    });
  });
}

}  // namespace swarmflow::training
