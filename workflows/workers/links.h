#pragma once

#include "workflows/placement/network.h"
#include "workflows/workers/worker_pool.h"

namespace swarmflow::training {

// What a run has measured of the links between its workers. Nothing here waits or schedules.
class Links {
 public:
  using Pair = std::pair<v1::StageWorker, v1::StageWorker>;

  Links(v1::LinksState& state, const WorkerPool& workers) : state_(state), workers_(workers) {}

  // Without a speed, the measurement has failed.
  void Record(const Pair& pair, const std::optional<v1::LinkSpeed>& speed, TimePoint now);

  // The links that the plan would use, and that have never been measured.
  [[nodiscard]] std::vector<Pair> Unmeasured(const Config& config, const v1::Plan& plan) const;
  // The links between machines that are to be measured again, which comes ever more rarely.
  [[nodiscard]] std::vector<Pair> Due(TimePoint now) const;

  [[nodiscard]] Network ForPlanner(const Config& config, TimePoint now) const;
  // A text that changes only when some link's speed changes markedly.
  [[nodiscard]] std::string Summary() const;

 private:
  v1::LinksState& state_;
  const WorkerPool& workers_;
};

}  // namespace swarmflow::training
