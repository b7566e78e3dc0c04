#include "cli/local_run.h"

#include "cli/config_file.h"
#include "common/json.h"
#include "common/stop_signal.h"
#include "workflows/config_json.h"
#include "workflows/trainer.h"

namespace swarmflow::cli {
namespace {

using training::Progress;

constexpr int kStatusFormat = 1;
constexpr Duration kLookInterval{200};
constexpr Duration kSaveInterval{1000};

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

LocalRun::LocalRun(const fs::path& folder, training::Config config, int workers, const std::string& device,
                   ProgressView& view)
    : folder_(folder), config_(std::move(config)), view_(view) {
  if (config_.checkpoint.dir.empty()) config_.checkpoint.dir = ResolvePath(folder / "checkpoints");
  CheckInputs(config_);
  lock_ = LockRunFolder(folder);
  // A process on this machine is either dead or answers at once, so a short lease is enough.
  cluster_.emplace(LocalCluster::Options{
      .folder = folder, .server_flags = {"--worker-lease", "5"}, .worker_flags = {"--device", device}});

  const Client client = cluster_->MakeClient();
  const bool started =
      StartOrAttach(client, kId, std::string(training::kDefaultTaskQueue), config_, /*check_files=*/true);
  const Progress progress = DescribeTraining(client, kId).progress;
  Save(progress);
  if (HasEnded(progress)) return;
  view_.Say(std::format("{} in {}, with the server on {}", started ? "starting a run" : "resuming the run",
                        folder.string(), cluster_->ServerAddress()));
  if (progress.status == "paused") {
    client.Send(kId, training::kResume, nullptr);
    resumed_at_ = progress.recoveries;
  }
  for (int i = 1; i <= workers; ++i) cluster_->StartWorker(std::format("w{}", i));
  cluster_->AwaitWorkers();
}

Progress LocalRun::Follow(const std::function<void(const Progress&)>& observe) {
  const Client client = cluster_->MakeClient(Duration(0));
  std::optional<Progress> progress;
  for (TimePoint saved_at;;) {
    for (const std::string& name : cluster_->Revive())
      view_.Say(std::format("{} had stopped, and has been started again", name));
    try {
      progress = DescribeTraining(client, kId).progress;
      view_.Show(*progress);
      if (HasEnded(*progress) || (progress->status == "paused" && progress->recoveries != resumed_at_)) break;
      if (observe) observe(*progress);
      if (WallClock() - saved_at >= kSaveInterval) {
        Save(*progress);
        saved_at = WallClock();
      }
    } catch (const RpcError& error) {
      if (error.GetCode() != RpcError::Code::kUnavailable) throw;
    }
    if (!WaitForStop(kLookInterval)) continue;
    if (progress) Save(*progress);
    throw Interrupted();
  }
  Save(*progress);
  return *progress;
}

void LocalRun::Save(const Progress& progress) const {
  const nlohmann::json status{
      {"format", kStatusFormat}, {"progress", progress}, {"config", training::ConfigToJson(config_)}};
  WriteFile(folder_ / "status.json", status.dump(2) + '\n');
}

bool LocalRun::InUse(const fs::path& folder) {
  try {
    return !TryLock(folder / "lock");
  } catch (const std::system_error&) {
    return true;  // Without the right to write there, we cannot tell.
  }
}

std::optional<Training> LocalRun::Saved(const fs::path& folder) {
  const fs::path file = folder / "status.json";
  if (std::error_code ignored; !fs::exists(file, ignored)) return std::nullopt;
  const std::string text = ReadFile(file);
  try {
    const nlohmann::json status = ReadJson(text);
    if (status.at("format") != kStatusFormat)
      throw std::runtime_error("its format is " + status["format"].dump());
    return Training{training::ParseConfig(status.at("config")), status.at("progress").get<Progress>()};
  } catch (const std::exception& error) {
    throw std::runtime_error(
        std::format("{} is not a file that this release wrote ({}); delete it, and run `swarmctl train "
                    "local` there to write it again",
                    file.string(), error.what()));
  }
}

}  // namespace swarmflow::cli
