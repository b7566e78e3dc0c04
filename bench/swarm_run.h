#pragma once

#include "activities/client/training_client.h"
#include "bench/plot.h"
#include "cli/local/local_cluster.h"
#include "swarmflow/training.h"

namespace swarmflow::bench {

// Random letters, which take as long to train on as any text.
void WriteLetters(const fs::path& file);

// A training run on a cluster of its own, whose workers are w1, w2 and so on. Several have one core each.
// Without data it trains on letters.
class SwarmRun {
 public:
  // With `separate_workflow`, another process runs the workflow.
  SwarmRun(const fs::path& parent, training::Config config, int workers, bool separate_workflow);

  // Gives the time at which each step from `first` on was seen. `observe` gets each look, and its time.
  Series Follow(std::int64_t first,
                const std::function<void(const training::Progress&, double)>& observe = nullptr,
                Duration interval = Duration(20));

  cli::LocalCluster& Cluster() { return cluster_; }
  [[nodiscard]] std::vector<training::LoggedStep> Steps() const { return training::StepsOf(client_, "run"); }
  [[nodiscard]] const training::Progress& Last() const { return progress_; }

 private:
  ScratchFolder folder_;
  cli::LocalCluster cluster_;
  Client client_;
  training::Progress progress_;
};

}  // namespace swarmflow::bench
