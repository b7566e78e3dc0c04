#pragma once

// Where layers go: a pure function of the model, the workers and the plan before.

#include <ranges>

#include "workflows/placement/network.h"
#include "workflows/placement/pipeline_cut.h"
#include "workflows/placement/plan.h"

namespace swarmflow::training {

struct Planner {
  // As many pipelines as the workers allow, up to placement.replicas. Among those, it first keeps a layer's
  // replicas on different hosts and zones, and then makes steps short and moves few layers. It leaves out
  // the workers and the replicas whose links would make steps longer. Each island is planned so, within a
  // zone.
  [[nodiscard]] std::optional<v1::Plan> Make() const;

  // Why `previous` should give way to `next`, if it should. Speed counts only if the gain is large.
  enum class Reason : std::uint8_t { kNone, kWorkers, kSpeed };
  [[nodiscard]] Reason Compare(const v1::Plan& next) const;

  // As Make, for one island and all the candidates.
  [[nodiscard]] std::optional<v1::Plan> MakeIsland() const;

  [[nodiscard]] bool Admits(const Candidate& candidate) const {
    return kind.empty() || candidate.worker.arithmetic() == kind;
  }

  // The numbers behind a Make that gave nothing.
  [[nodiscard]] std::string WhyNothingFits() const;

  // Why a worker has no part in `previous`, when no better plan is to be had.
  [[nodiscard]] std::string WhyIdle(const Candidate& worker) const;
  // Why there is no plan of one island with this many pipelines, which is more than `previous` has.
  [[nodiscard]] std::string WhyNoReplica(int number) const;

  const Config& config;
  const Manifest& model;
  std::vector<Candidate> candidates;
  const v1::Plan& previous;
  std::string kind;  // The only kind of arithmetic that may be used, or empty if any will do.
  Network network;
  std::map<std::uint32_t, std::string> pinned_zones;  // By island.
};

}  // namespace swarmflow::training
