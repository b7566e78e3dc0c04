#include "cli/local/local_run.h"

#include "activities/client/config_file.h"
#include "activities/data/run_data.h"
#include "activities/formats/export.h"
#include "common/program/stop_signal.h"
#include "common/text.h"
#include "swarmflow/training/workflow.h"
#include "training_sdk/config_json.h"
#include "training_sdk/contract.h"

namespace swarmflow::cli {
namespace {

using training::Progress;

constexpr Duration kLookInterval{200};
constexpr Duration kSaveInterval{1000};
// The server is back sooner than this after a kill.
constexpr Duration kQuietOutage{5000};

// A copy and its original would both write there.
void CheckOwnsItsCheckpoints(const fs::path& folder, const LocalStatus& saved) {
  const fs::path here = training::ResolvePath(folder);
  if (saved.home == here || !fs::exists(saved.home / "status.json") ||
      saved.config.checkpoint.dir.starts_with(here.string() + '/'))
    return;
  throw std::runtime_error(
      std::format("{0} is a copy of {1}, whose checkpoints lie outside it, in {2}; go on in {1}, or in a new "
                  "folder with --from {0}",
                  folder.string(), saved.home.string(), saved.config.checkpoint.dir));
}

// Whether a local file of the data was written after the run had made its copy.
bool IsNewerThanCopy(const training::Config& config) {
  std::error_code error;
  fs::file_time_type copied = fs::file_time_type::min();
  for (const char* name : {training::kTrainingCopy, training::kTrainingExamples})
    copied = std::max(copied, fs::last_write_time(training::RunInputs(config.checkpoint.dir) / name, error));
  if (copied == fs::file_time_type::min() || training::IsObjectUrl(config.data.path)) return false;
  const auto is_newer = [&](const fs::path& path) {
    return fs::is_regular_file(path, error) && fs::last_write_time(path, error) > copied;
  };
  return is_newer(config.data.path) ||
         std::any_of(fs::recursive_directory_iterator(config.data.path,
                                                      fs::directory_options::skip_permission_denied, error),
                     {}, is_newer);
}

}  // namespace

LocalRun::LocalRun(const fs::path& folder, training::Request request, const Options& options,
                   ProgressView& view)
    : folder_(folder), request_(std::move(request)), drain_timeout_(options.drain_timeout), view_(view) {
  if (config_.checkpoint.dir.empty())
    request_.config.checkpoint.dir = training::ResolvePath(folder / "checkpoints");
  const std::optional<LocalStatus> saved = ReadLocalStatus(folder);
  if (saved) {
    CheckOwnsItsCheckpoints(folder, *saved);
    if (IsNewerThanCopy(config_)) {
      view_.Say(
          std::format("warning: {} has been written since the run began, and the run keeps to the data as it "
                      "was; to train on it "
                      "as it is, choose another --dir",
                      config_.data.path));
    }
  } else {
    CheckInputs(request_);
  }
  if (config_.model.IsCustom() && options.worker_program.empty())
    throw std::runtime_error(
        std::format("model.type is {}; give the worker that it is linked into with --worker PROGRAM",
                    config_.model.type));
  lock_ = LockLocalFolder(folder);
  if (const std::optional<std::string> full = FullDisk(folder))
    throw std::runtime_error(*full + "; make room there");
  // A process on this machine is either dead or answers at once, so a short lease is enough.
  std::vector<std::string> server_flags = {"--worker-lease", "5"};
  if (!options.ui.empty()) server_flags.push_back("--ui=" + options.ui);
  cluster_.emplace(LocalCluster::Options{
      .folder = folder,
      .server_flags = server_flags,
      .worker_flags = {"--device", options.device, "--sharers", std::to_string(options.workers),
                       "--drain-timeout", std::format("{}ms", drain_timeout_.count())},
      .worker_program = options.worker_program});

  const Client client = cluster_->MakeClient();
  const bool started = StartOrTakeUp(client, saved);
  const Progress progress = training::DescribeTraining(client, kId).progress;
  Save(progress);
  if (HasEnded(progress)) return;
  view_.Say(std::format("{} in {}, with the server on {}",
                        started && !saved ? "starting a run" : "resuming the run", folder.string(),
                        cluster_->ServerAddress()));
  if (const std::string url = cluster_->PageUrl(); !url.empty())
    view_.Say(std::format("watch it at {}#/run/default/{}", url, kId));
  if (progress.status == "paused") {
    client.Send(kId, training::kControl, training::Control::kResume);
    resumed_at_ = progress.pauses;
  }
  for (int i = 1; i <= options.workers; ++i) cluster_->StartWorker(std::format("w{}", i));
  cluster_->AwaitWorkers();
}

bool LocalRun::StartOrTakeUp(const Client& client, const std::optional<LocalStatus>& saved) {
  const std::string asked_origin = fs::path(request_.from).parent_path();
  std::optional<training::Training> existing = training::FindTraining(client, kId);
  // An attempt to give it more steps could not begin.
  const bool retries = !existing && saved && saved->progress.status == "failed" &&
                       config_.checkpoint.dir == training::ResolvePath(folder_ / "checkpoints") &&
                       !training::RunFolder(config_.checkpoint.dir).Checkpoints().empty();
  if (retries) existing = *saved;
  origin_dir_ = existing && saved ? saved->origin_dir : asked_origin;
  if (!existing) return StartNew(client, kId, {}, request_, /*check_files=*/true);
  if (!asked_origin.empty() && asked_origin != origin_dir_ && asked_origin != config_.checkpoint.dir) {
    throw std::runtime_error(
        std::format("{} holds a run that did not start from {}; choose another --dir, or leave out --from to "
                    "go on with that run",
                    folder_.string(), asked_origin));
  }

  // The server's record may be behind a move, and ahead of status.json after a kill.
  training::Training known = *existing;
  if (saved && !training::ConfigDifferences(known.config, config_).empty()) known.config = saved->config;
  const bool asks_more = config_.epochs > 0
                             ? config_.epochs > known.config.epochs
                             : (config_.steps != known.config.steps || known.config.epochs > 0) &&
                                   config_.steps > known.progress.step;
  const bool extends = retries || (HasEnded(known.progress) && asks_more);
  if (extends) std::tie(known.config.steps, known.config.epochs) = std::pair(config_.steps, config_.epochs);
  ExpectSameConfig(
      known, config_,
      std::format(
          "`train local --dir {0}` goes on with it, and takes more steps or epochs with --set once it has "
          "ended. For other changes, choose another --dir, with --from {0} to keep its weights",
          folder_.string()));
  if (extends) {
    Extend(client);
  } else if (!HasEnded(known.progress)) {
    FollowMove(client, existing->config);
  }
  return extends;
}

// Another run takes the folder over, from the last checkpoint.
void LocalRun::Extend(const Client& client) {
  training::Request more{.config = config_,
                         .from = training::NewestWholeCheckpoint(config_.checkpoint.dir),
                         .adopt_checkpoints = true};
  const training::Config trained = training::Checkpoint(more.from).GetConfig();
  for (const std::string_view key : training::SettableKeys()) {
    if (key != "steps") SetConfigKey(more.config, key, ConfigValue(trained, key));
  }
  // The folder may have moved since, and the same paths stand for the same data and tokenizer.
  if (training::HasOwnData(config_.checkpoint.dir)) more.config.data = trained.data;
  more.config.data.tokenizer = trained.data.tokenizer;
  more.config.model.init_weights = trained.model.init_weights;
  StartNew(client, kId, {}, more, /*check_files=*/true);
}

void LocalRun::FollowMove(const Client& client, const training::Config& before) const {
  const fs::path checkpoints = config_.checkpoint.dir;
  if (before.checkpoint.dir == checkpoints &&
      (before.data.path == config_.data.path || before.data.path.empty()))
    return;
  v1::Relocation relocation;
  relocation.set_config(training::ConfigToJson(config_).dump());
  *relocation.mutable_tokens() = training::OwnCopy(checkpoints, training::kTrainingCopy);
  *relocation.mutable_validation() = training::OwnCopy(checkpoints, training::kValidationCopy);
  if (const fs::path data = config_.data.path;
      !training::HasOwnData(checkpoints) && !training::IsObjectUrl(data) && !fs::exists(data)) {
    throw std::runtime_error(
        std::format("the run's data is not at {}, and {} has no copy of it; put it there, or go on in "
                    "another --dir with --from {} --data PATH",
                    data.string(), folder_.string(), folder_.string()));
  }
  client.Send(kId, training::kRelocate, relocation);
}

Progress LocalRun::Follow(const std::function<void(const Progress&)>& observe) {
  const Client client = cluster_->MakeClient(Duration(0));
  std::optional<Progress> progress;
  std::string trouble;
  const auto tell = [&](const std::string& text) {
    if (std::exchange(trouble, text).empty()) view_.Say(text);
  };
  for (TimePoint saved_at, answered_at = WallClock();;) {
    try {
      for (const std::string& name : cluster_->Revive())
        view_.Say(std::format("{} had stopped, and has been started again", name));
    } catch (const std::runtime_error&) {
      // Its last words had no room in its log.
      if (const std::optional<std::string> full = FullDisk(folder_))
        throw std::runtime_error(*full + "; make room there, and the same command resumes the run");
      throw;
    }
    try {
      progress = training::DescribeTraining(client, kId).progress;
      answered_at = WallClock();
      if (!std::exchange(trouble, "").empty()) view_.Say("the server answers again");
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
      if (const std::optional<std::string> full = FullDisk(folder_)) {
        tell(*full + "; the run goes on by itself once there is room");
      } else if (WallClock() - answered_at > kQuietOutage) {
        tell(error.what());
      }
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
  cluster_->StopWorkers(drain_timeout_);
  try {
    Progress progress = training::DescribeTraining(cluster_->MakeClient(Duration(0)), kId).progress;
    progress.message.reset();
    Save(progress);
  } catch (const RpcError& error) {
    view_.Say(error.what());
  }
}

void LocalRun::Save(const Progress& progress) const {
  try {
    WriteLocalStatus(folder_, {config_, progress}, origin_dir_);
  } catch (const std::system_error& error) {
    // The run itself says that the disk is full, and waits for room.
    if (!training::IsTransient(error) || HasEnded(progress)) throw;
  }
}

}  // namespace swarmflow::cli
