#include "cli/local_run.h"

#include "common/json.h"
#include "common/stop_signal.h"
#include "common/text.h"
#include "swarmflow/training/workflow.h"
#include "training_sdk/config_file.h"
#include "workflows/config_json.h"

namespace swarmflow::cli {
namespace {

using training::Progress;

constexpr int kStatusFormat = 1;
constexpr Duration kLookInterval{200};
constexpr Duration kSaveInterval{1000};

// The run's history names its checkpoints by their absolute path, so a copy would write into the original.
void CheckNotMoved(const fs::path& folder) {
  if (!LocalRun::Saved(folder)) return;
  const std::string home = ReadJson(ReadFile(folder / "status.json")).value("folder", "");
  if (home == training::ResolvePath(folder)) return;
  throw std::runtime_error(
      std::format("{} is a run that began in {}, and can go on only there; move it back. `train describe`, "
                  "`export` and `generate` work anywhere",
                  folder.string(), home));
}

Descriptor LockRunFolder(const fs::path& folder) {
  try {
    MakeDirectories(folder);
    if (std::optional<Descriptor> lock = TryLock(folder / "lock")) return std::move(*lock);
  } catch (const std::system_error& error) {
    throw std::runtime_error(std::format("{}; choose another --dir", error.what()));
  }
  throw std::runtime_error(std::format(
      "another `swarmctl train local` is using {}; stop it, or choose another --dir", folder.string()));
}

}  // namespace

LocalRun::LocalRun(const fs::path& folder, training::Config config, const Options& options,
                   ProgressView& view)
    : folder_(folder), config_(std::move(config)), view_(view) {
  if (config_.checkpoint.dir.empty()) config_.checkpoint.dir = training::ResolvePath(folder / "checkpoints");
  CheckInputs(config_, options.from);
  if (config_.model.IsCustom() && options.worker_program.empty())
    throw std::runtime_error(
        std::format("model.type is {}; give the worker that it is linked into with --worker PROGRAM",
                    config_.model.type));
  CheckNotMoved(folder);
  lock_ = LockRunFolder(folder);
  // A process on this machine is either dead or answers at once, so a short lease is enough.
  std::vector<std::string> server_flags = {"--worker-lease", "5"};
  if (!options.ui.empty()) server_flags.push_back("--ui=" + options.ui);
  cluster_.emplace(LocalCluster::Options{
      .folder = folder,
      .server_flags = server_flags,
      .worker_flags = {"--device", options.device, "--sharers", std::to_string(options.workers)},
      .worker_program = options.worker_program});

  const Client client = cluster_->MakeClient();
  const bool started = training::StartOrAttach(client, kId, std::string(training::kDefaultTaskQueue),
                                               {config_, options.from}, /*check_files=*/true);
  const Progress progress = training::DescribeTraining(client, kId).progress;
  Save(progress);
  if (HasEnded(progress)) return;
  view_.Say(std::format("{} in {}, with the server on {}", started ? "starting a run" : "resuming the run",
                        folder.string(), cluster_->ServerAddress()));
  if (const std::string url = cluster_->PageUrl(); !url.empty())
    view_.Say(std::format("watch it at {}#/run/default/{}", url, kId));
  if (progress.status == "paused") {
    client.Send(kId, training::kControl, training::Control::kResume);
    resumed_at_ = progress.pauses;
  }
  for (int i = 1; i <= options.workers; ++i) cluster_->StartWorker(std::format("w{}", i));
  cluster_->AwaitWorkers();
}

Progress LocalRun::Follow(const std::function<void(const Progress&)>& observe) {
  const Client client = cluster_->MakeClient(Duration(0));
  std::optional<Progress> progress;
  for (TimePoint saved_at;;) {
    for (const std::string& name : cluster_->Revive())
      view_.Say(std::format("{} had stopped, and has been started again", name));
    try {
      progress = training::DescribeTraining(client, kId).progress;
      view_.Show(*progress);
      if (HasEnded(*progress) ||
          (progress->status == "paused" && !progress->retrying && progress->pauses != resumed_at_))
        break;
      if (observe) observe(*progress);
      if (WallClock() - saved_at >= kSaveInterval) {
        Save(*progress);
        saved_at = WallClock();
      }
    } catch (const RpcError& error) {
      if (error.GetCode() != RpcError::Code::kUnavailable) throw;
    }
    if (!WaitForStop(kLookInterval)) continue;
    Stop();
    throw Interrupted();
  }
  Save(*progress);
  return *progress;
}

// Workers that are all told to stop save a checkpoint first.
void LocalRun::Stop() {
  view_.Say("saving a checkpoint; a second Ctrl-C stops at once");
  cluster_->StopWorkers();
  try {
    Progress progress = training::DescribeTraining(cluster_->MakeClient(Duration(0)), kId).progress;
    progress.message.reset();
    Save(progress);
  } catch (const RpcError& error) {
    view_.Say(error.what());
  }
}

void LocalRun::Save(const Progress& progress) const {
  const nlohmann::json status{{"format", kStatusFormat},
                              {"folder", training::ResolvePath(folder_)},
                              {"progress", progress},
                              {"config", training::ConfigToJson(config_)}};
  WriteFile(folder_ / "status.json", status.dump(2) + '\n');
}

bool LocalRun::InUse(const fs::path& folder) {
  try {
    return !TryLock(folder / "lock");
  } catch (const std::system_error&) {
    return true;  // Without the right to write there, we cannot tell.
  }
}

std::string LocalRun::AddressOf(const fs::path& folder) {
  if (!Saved(folder) || !InUse(folder))
    throw std::runtime_error(std::format(
        "no `swarmctl train local` is running in {0}. With this --dir, it resumes a run that has stopped; "
        "with --from {0} and another --dir, it goes on from one that has ended",
        folder.string()));
  return std::string(Trim(ReadFile(folder / "server/address")));
}

std::optional<training::Training> LocalRun::Saved(const fs::path& folder) {
  const fs::path file = folder / "status.json";
  if (std::error_code ignored; !fs::exists(file, ignored)) return std::nullopt;
  const std::string text = ReadFile(file);
  try {
    const nlohmann::json status = ReadJson(text);
    if (status.at("format") != kStatusFormat)
      throw std::runtime_error("its format is " + status["format"].dump());
    return training::Training{training::ParseConfig(status.at("config")),
                              status.at("progress").get<Progress>()};
  } catch (const std::exception& error) {
    throw std::runtime_error(
        std::format("{} is not a file that this release wrote ({}); delete it, and run `swarmctl train "
                    "local` there to write it again",
                    file.string(), error.what()));
  }
}

}  // namespace swarmflow::cli
