#include "workflows/placement/planner.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <format>
#include <map>
#include <set>

#include "common/text.h"
#include "training_sdk/layer_costs.h"
#include "workflows/placement/step_time.h"
#include "workflows/placement/zones.h"

namespace swarmflow::training {
namespace {

// A step's activities are all pending at once, and the engine allows 20,000.
constexpr std::int64_t kMaxActivitiesInStep = 19'000;
// Moving every layer is worth this share of a step's time.
constexpr double kMovePenalty = 0.1;
// Measured speeds are noisy, so a plan must promise this much to replace one on the same workers.
constexpr double kWorthwhileTime = 0.85;

// What a round trip is weighed against, in judging how remote a worker is.
constexpr double kTypicalMessageBytes = 1e6;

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

// How often a layer's replica shares a host with another, and how often a zone.
std::pair<int, int> SharedFailureDomains(const v1::Plan& plan) {
  std::set<std::tuple<std::uint32_t, std::uint32_t, std::string>> hosts;
  std::set<std::tuple<std::uint32_t, std::uint32_t, std::string>> zones;
  std::pair<int, int> shared;
  for (const v1::StagePlan& stage : StagesOf(plan)) {
    for (std::uint32_t layer = stage.first_layer(); layer < stage.end_layer(); ++layer) {
      shared.first += hosts.emplace(stage.island(), layer, stage.worker().host()).second ? 0 : 1;
      shared.second += zones.emplace(stage.island(), layer, stage.worker().zone()).second ? 0 : 1;
    }
  }
  return shared;
}

double MovedShare(const v1::Plan& from, const v1::Plan& to) {
  double moved = 0;
  double all = 0;
  for (const v1::StagePlan& stage : StagesOf(to)) {
    const v1::StagePlan* before = StageOf(from, stage.worker().session(), stage.island());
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

std::uint32_t PositionOf(const v1::StagePlan& stage) { return stage.first_layer() + stage.end_layer(); }

// The positions of the stages that the team's earlier pipelines had on other workers.
std::set<std::uint32_t> Vacancies(const v1::Plan& previous, const Team& team) {
  const auto stays = [&](const v1::StagePlan& stage) {
    return std::ranges::contains(team, stage.worker().session(),
                                 [](const Candidate& each) { return each.worker.session(); });
  };
  std::set<std::uint32_t> positions;
  for (const v1::PipelinePlan& pipeline : previous.pipelines()) {
    if (std::ranges::any_of(pipeline.stages(), stays))
      positions.insert_range(pipeline.stages() | std::views::filter(std::not_fn(stays)) |
                             std::views::transform(PositionOf));
  }
  return positions;
}

// Workers stay in the order that they had. Newcomers fill the vacancies, so that the others keep their
// layers, and then go last.
void Arrange(const Planner& planner, Team& team) {
  const std::set<std::uint32_t> vacancies = Vacancies(planner.previous, team);
  std::ranges::sort(team, {}, NameOrder);
  std::map<std::uint64_t, std::uint32_t> positions;
  for (auto vacancy = vacancies.begin(); const Candidate& each : team) {
    const v1::StagePlan* before = StageOf(planner.previous, each.worker.session());
    positions[each.worker.session()] = before != nullptr            ? PositionOf(*before)
                                       : vacancy != vacancies.end() ? *vacancy++
                                                                    : UINT32_MAX;
  }
  std::ranges::stable_sort(team, {},
                           [&](const Candidate& each) { return positions.at(each.worker.session()); });
}

std::optional<v1::PipelinePlan> PipelineOf(const Planner& planner, Team team, std::int64_t count) {
  const Config config = WithReplicas(planner.config, count);
  const auto depth =
      std::min<std::int64_t>(LayerCount(config.model), kMaxActivitiesInStep / config.islands.count /
                                                           ((2 * config.batch.microbatches) + (3 * count)));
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

// The worker's measured links to the other candidates, in seconds for a byte. A worker with one slow link
// counts for more than one with a slow and a fast one, and for less than one with two slow ones.
double Remoteness(const Planner& planner, const Candidate& candidate) {
  double sum = 0;
  int count = 1;
  for (const Candidate& other : planner.candidates) {
    count += planner.network.IsMeasured(candidate.worker, other.worker) ? 1 : 0;
    if (const v1::LinkSpeed* link = planner.network.Between(candidate.worker, other.worker))
      sum += (1 / link->bytes_per_second()) + (link->round_trip_seconds() / kTypicalMessageBytes);
  }
  return sum / count;
}

// Of equally remote workers the weaker goes, and then one that has no layers.
void DropMostRemote(Planner& planner) {
  std::vector<std::tuple<double, double, bool, std::size_t>> order;
  for (const Candidate& each : planner.candidates)
    order.emplace_back(Remoteness(planner, each), -each.Capacity(),
                       StageOf(planner.previous, each.worker.session()) == nullptr, order.size());
  planner.candidates.erase(planner.candidates.begin() +
                           static_cast<std::ptrdiff_t>(std::get<3>(std::ranges::max(order))));
}

// Does without one remote worker after another, for as long as links hold the plan up.
std::optional<v1::Plan> FastestWith(Planner planner, std::int64_t count) {
  std::optional<v1::Plan> best;
  double least = INFINITY;
  while (std::ssize(planner.candidates) >= count) {
    const std::optional<v1::Plan> plan = BestWith(planner, count);
    if (!plan) break;
    if (const double time = StepTime(planner, *plan); time < least)
      std::tie(best, least) = std::tie(plan, time);
    if (!LinksMatter(planner, *plan)) break;
    // A large swarm is not planned once for each of its workers.
    for (std::size_t left = 1 + (planner.candidates.size() / 16); left > 0; --left) DropMostRemote(planner);
  }
  return best;
}

// Whether one island's steps would be shorter without one of its pipelines, because of the links.
bool HasSlowingReplica(const Planner& planner, const v1::Plan& plan) {
  if (plan.pipelines_size() < 2 || !LinksMatter(planner, plan)) return false;
  const double time = StepTime(planner, plan);
  return std::ranges::any_of(std::views::iota(0, plan.pipelines_size()), [&](int dropped) {
    v1::Plan rest = plan;
    rest.mutable_pipelines()->DeleteSubrange(dropped, 1);
    ShareLanes(planner, rest);
    return IsClearlySlower(planner, time, StepTime(planner, rest));
  });
}

// The slowest link that `worker` has to the plan's workers, in words, or nothing if none costs anything.
std::optional<std::string> DescribeSlowestLink(const Planner& planner, const v1::StageWorker& worker,
                                               const v1::Plan& plan) {
  const v1::StageWorker* furthest = nullptr;
  const v1::LinkSpeed* slowest = nullptr;
  for (const v1::StagePlan& stage : StagesOf(plan)) {
    const v1::LinkSpeed* link = planner.network.Between(worker, stage.worker());
    if (link == nullptr || (slowest != nullptr && slowest->bytes_per_second() <= link->bytes_per_second()))
      continue;
    furthest = &stage.worker();
    slowest = link;
  }
  if (slowest == nullptr) return std::nullopt;
  // With two digits, the reason does not change with each measurement.
  const auto rounded = [](double value) { return std::stod(std::format("{:.2g}", value)); };
  return std::format("the link between {} and {} carries {} Mbit/s, with round trips of {:.0f} ms",
                     worker.name(), furthest->name(), rounded(8e-6 * slowest->bytes_per_second()),
                     rounded(1000 * slowest->round_trip_seconds()));
}

}  // namespace

std::optional<v1::Plan> Planner::Make() const {
  Planner planner = *this;
  std::erase_if(planner.candidates, [&](const Candidate& each) { return !Admits(each); });
  return config.islands.On() ? PlanIslands(planner) : planner.MakeIsland();
}

std::optional<v1::Plan> Planner::MakeIsland() const {
  Planner planner = *this;
  std::ranges::sort(planner.candidates, {}, NameOrder);
  for (std::int64_t count = std::min(config.placement.replicas, std::ssize(candidates)); count > 0; --count) {
    if (auto plan = FastestWith(planner, count); plan && !HasSlowingReplica(planner, *plan)) return plan;
  }
  return std::nullopt;
}

Planner::Reason Planner::Compare(const v1::Plan& next) const {
  const double time = StepTime(*this, next) / StepTime(*this, previous);
  const bool more_workers = std::ranges::distance(StagesOf(next)) > std::ranges::distance(StagesOf(previous));
  if (next.pipelines_size() < previous.pipelines_size()) {
    const auto has_too_many = [&](const v1::PipelinePlan& pipeline) {
      return PartOf(previous, IslandOf(pipeline)).pipelines_size() > config.placement.replicas;
    };
    if (std::ranges::any_of(previous.pipelines(), has_too_many)) return Reason::kWorkers;
    // A replica is given up only for its links, or for an island's move to a zone of its own.
    return time < kWorthwhileTime && (LinksMatter(*this, previous) || config.islands.On()) ? Reason::kSpeed
                                                                                           : Reason::kNone;
  }
  if (next.pipelines_size() > previous.pipelines_size() ||
      (SharedFailureDomains(next) < SharedFailureDomains(previous) &&
       (time < 1.001 || !LinksMatter(*this, next))))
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
  return std::format("{} needs at least {}, and {} for its largest layer{}; the workers have {} for it ({})",
                     config.islands.On() ? std::format("an island keeps to one zone, islands that share a "
                                                       "worker divide its memory, and each of the {}",
                                                       config.islands.count)
                                         : "the model",
                     FormatBytes(LeastBytes(*this, hardware, 0, layers)), FormatBytes(largest), on_hosts,
                     FormatBytes(free), Abbreviate(absl::StrJoin(parts, ", "), 300));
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
  const auto in_its_zone = [&](const v1::StagePlan& stage) {
    return stage.worker().zone() == worker.worker.zone();
  };
  if (config.islands.On() && std::ranges::none_of(StagesOf(previous), in_its_zone))
    return std::format(
        "its zone has none of the {} islands, since other zones are as fast or it has no room for one; give "
        "it the --zone of workers that it can reach, or use a higher islands.count",
        config.islands.count);
  if (std::ranges::distance(StagesOf(previous)) ==
      LayerCount(config.model) * config.placement.replicas * config.islands.count)
    return "every layer has a worker of its own; a higher placement.replicas would use more";
  if (const auto link = DescribeSlowestLink(*this, worker.worker, previous))
    return *link +
           ", and no placement with it promises shorter steps; islands.count lets workers help over a slow "
           "link";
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
  std::ranges::sort(admitted.candidates, {}, NameOrder);
  const std::optional<v1::Plan> plan = FastestWith(admitted, number);
  if (!plan) return "there is no room for another copy of the model: " + admitted.WhyNothingFits();
  if (!HasSlowingReplica(admitted, *plan)) return "the workers that it needs have yet to be given its layers";
  const auto remoteness = [&](const v1::StagePlan& stage) { return Remoteness(admitted, {stage.worker()}); };
  const v1::StageWorker remote = std::ranges::max(StagesOf(*plan), {}, remoteness).worker();
  return std::format("it would slow the run, because {}; set placement.balance=even to have it anyway",
                     DescribeSlowestLink(admitted, remote, *plan).value_or("of its links"));
}

}  // namespace swarmflow::training
