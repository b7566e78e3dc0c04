#pragma once

#include <functional>
#include <optional>

#include "cli/local_cluster.h"
#include "cli/progress_view.h"
#include "training_sdk/training_client.h"

namespace swarmflow::cli {

// A training run with a cluster of its own, all in one folder:
//
//   server/  logs/  checkpoints/
//   status.json     the last state that was seen, for reading with nothing running
class LocalRun {
 public:
  static constexpr const char* kId = "local";

  struct Options {
    int workers = 2;
    std::string device = "cpu";
    std::string ui;  // For the server's --ui, unless it is empty.
    fs::path worker_program;
    std::string from;  // The checkpoint that a new run goes on from.
  };

  // Starts the cluster, and starts the run or takes it up where it stopped.
  LocalRun(const fs::path& folder, training::Config config, const Options& options, ProgressView& view);

  // Shows progress, and restarts killed processes, until the run ends or pauses. Throws Interrupted on
  // a stop signal. `observe` sees each look at the run.
  training::Progress Follow(const std::function<void(const training::Progress&)>& observe = nullptr);

  LocalCluster& Cluster() { return *cluster_; }

  // What the folder's status.json holds, if it has one.
  static std::optional<training::Training> Saved(const fs::path& folder);
  static bool InUse(const fs::path& folder);
  // Of the server of the `train local` that is using the folder. Throws if none is.
  static std::string AddressOf(const fs::path& folder);

 private:
  void Stop();
  void Save(const training::Progress& progress) const;

  fs::path folder_;
  training::Config config_;
  ProgressView& view_;
  Descriptor lock_;
  std::optional<LocalCluster> cluster_;
  std::optional<std::int64_t> resumed_at_;  // The count of pauses when one was lifted.
};

}  // namespace swarmflow::cli
