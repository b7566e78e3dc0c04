#include "workflows/placement/zones.h"

#include <format>

namespace swarmflow::training {
namespace {

using Zones = std::map<std::uint32_t, std::string>;  // By island.
using Quotas = std::map<std::string, std::int64_t>;  // How many islands each zone has.

Zones ZonesIn(const v1::Plan& plan) {
  Zones zones;
  for (const v1::StagePlan& stage : StagesOf(plan)) zones[stage.island()] = stage.worker().zone();
  return zones;
}

std::int64_t CountIn(const Zones& zones, const std::string& zone) {
  return std::ranges::count(zones | std::views::values, zone);
}

v1::Plan AsIsland(v1::Plan plan, std::uint32_t island) {
  for (v1::PipelinePlan& pipeline : *plan.mutable_pipelines()) {
    for (v1::StagePlan& stage : *pipeline.mutable_stages()) stage.set_island(island);
  }
  return plan;
}

// Each further island goes to the zone where it would be fastest, and among equals to one that has had it.
std::optional<Quotas> QuotasOf(const Planner& planner) {
  const Zones before = ZonesIn(planner.previous);
  const v1::Plan nothing;
  std::map<std::string, double> capacities;
  for (const Candidate& candidate : planner.candidates)
    capacities[candidate.worker.zone()] += candidate.Capacity();
  Quotas quotas;
  for (const std::string& zone : planner.pinned_zones | std::views::values) ++quotas[zone];
  for (auto placed = std::ssize(planner.pinned_zones); placed < planner.config.islands.count;) {
    if (capacities.empty()) return std::nullopt;
    const auto best = std::ranges::min_element(capacities, {}, [&](const auto& entry) {
      const std::int64_t count = quotas[entry.first] + 1;
      return std::pair(static_cast<double>(count) / entry.second, count > CountIn(before, entry.first));
    });
    if (PlannerInZone(planner, best->first, quotas[best->first] + 1, nothing).MakeIsland()) {
      ++quotas[best->first];
      ++placed;
    } else {
      capacities.erase(best);
    }
  }
  return quotas;
}

Zones ZonesOfIslands(const Planner& planner, Quotas room) {
  Zones zones;
  const auto offer = [&](std::uint32_t island, const std::string& zone) {
    if (room[zone] > 0 && zones.emplace(island, zone).second) --room[zone];
  };
  for (const auto& [island, zone] : planner.pinned_zones) offer(island, zone);
  for (const auto& [island, zone] : ZonesIn(planner.previous)) offer(island, zone);
  for (std::uint32_t island = 0; island < planner.config.islands.count; ++island) {
    for (const std::string& zone : room | std::views::keys) offer(island, zone);
  }
  return zones;
}

}  // namespace

Planner PlannerInZone(const Planner& planner, const std::string& zone, std::int64_t count,
                      const v1::Plan& previous) {
  Planner local{planner.config, planner.model, {}, previous, planner.kind, planner.network};
  for (Candidate candidate : planner.candidates) {
    if (candidate.worker.zone() != zone) continue;
    candidate.speed /= static_cast<double>(count);
    candidate.memory_bytes /= count;
    candidate.host_memory_bytes /= count;
    local.candidates.push_back(std::move(candidate));
  }
  return local;
}

std::optional<v1::Plan> PlanIslands(const Planner& planner) {
  const std::optional<Quotas> quotas = QuotasOf(planner);
  if (!quotas) return std::nullopt;
  v1::Plan plan;
  for (const auto& [island, zone] : ZonesOfIslands(planner, *quotas)) {
    const v1::Plan previous = AsIsland(PartOf(planner.previous, island), 0);
    const std::optional<v1::Plan> part =
        PlannerInZone(planner, zone, quotas->at(zone), previous).MakeIsland();
    if (!part) return std::nullopt;
    plan.MergeFrom(AsIsland(*part, island));
  }
  return plan;
}

std::vector<std::string> WhyReplicasAreMissing(const Planner& planner) {
  const Config& config = planner.config;
  const Zones zones = ZonesIn(planner.previous);
  std::vector<std::string> reasons;
  for (const auto& [island, zone] : zones) {
    const v1::Plan part = AsIsland(PartOf(planner.previous, island), 0);
    for (int number = part.pipelines_size() + 1; number <= config.placement.replicas; ++number) {
      reasons.push_back(
          config.islands.On()
              ? std::format("in island {}, {}", island,
                            PlannerInZone(planner, zone, CountIn(zones, zone), part).WhyNoReplica(number))
              : planner.WhyNoReplica(number));
    }
  }
  return reasons;
}

}  // namespace swarmflow::training
