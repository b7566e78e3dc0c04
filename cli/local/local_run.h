#pragma once

#include <functional>
#include <optional>

#include "cli/local/local_cluster.h"
#include "cli/local/local_folder.h"
#include "cli/output/progress_view.h"

namespace swarmflow::cli {

// A training run with a cluster of its own, all in one folder.
class LocalRun {
 public:
  static constexpr const char* kId = "local";

  struct Options {
    int workers = 1;  // One process uses all the cores, and sends no tensors.
    std::string device = "cpu";
    std::string ui;  // For the server's --ui, unless it is empty.
    fs::path worker_program;
    Duration drain_timeout = std::chrono::seconds(10);
  };

  // Starts the cluster, and starts the run, takes it up where it stopped, or gives a finished one more steps.
  LocalRun(const fs::path& folder, training::Request request, const Options& options, ProgressView& view);

  // Shows progress, and restarts killed processes, until the run ends or pauses. Throws Interrupted on
  // a stop signal. `observe` sees each look at the run.
  training::Progress Follow(const std::function<void(const training::Progress&)>& observe = nullptr);

  LocalCluster& Cluster() { return *cluster_; }

 private:
  // Says whether it has started a run.
  bool StartOrTakeUp(const Client& client, const std::optional<LocalStatus>& saved);
  void Extend(const Client& client);
  void FollowMove(const Client& client, const training::Config& before) const;
  void Stop();
  void Save(const training::Progress& progress) const;

  fs::path folder_;
  training::Request request_;
  const training::Config& config_ = request_.config;
  std::string origin_dir_;
  Duration drain_timeout_;
  ProgressView& view_;
  Descriptor lock_;
  std::optional<LocalCluster> cluster_;
  std::optional<std::int64_t> resumed_at_;  // The count of pauses when one was lifted.
};

}  // namespace swarmflow::cli
