#include "cli/local/local_folder.h"

#include <absl/strings/ascii.h>

#include "activities/client/config_file.h"
#include "cli/local/local_run.h"
#include "common/json.h"
#include "common/text.h"
#include "training_sdk/config_json.h"

namespace swarmflow::cli {
namespace {

constexpr int kStatusFormat = 1;
// PostgreSQL writes its log in segments of 16 MiB.
constexpr std::uintmax_t kLeastFreeBytes = 17 << 20;

// What lay within the folder has moved with it, and what lay beside it may have.
std::string Followed(const fs::path& path, const fs::path& home, const fs::path& folder) {
  if (!path.is_absolute()) return path;
  const fs::path relative = path.lexically_relative(home);
  const fs::path moved = (folder / relative).lexically_normal();
  std::error_code ignored;
  return *relative.begin() != ".." || (!fs::exists(path, ignored) && fs::exists(moved, ignored)) ? moved
                                                                                                 : path;
}

}  // namespace

std::optional<LocalStatus> ReadLocalStatus(const fs::path& folder) {
  const fs::path file = folder / "status.json";
  if (std::error_code ignored; !fs::exists(file, ignored)) return std::nullopt;
  const std::string text = ReadFile(file);
  LocalStatus saved;
  try {
    const nlohmann::json status = ReadJson(text);
    if (status.at("format") != kStatusFormat)
      throw std::runtime_error("its format is " + status["format"].dump());
    saved = {{training::ParseConfig(status.at("config")), status.at("progress").get<training::Progress>()},
             status.at("folder").get<std::string>(),
             status.value("from", "")};
  } catch (const std::exception& error) {
    throw std::runtime_error(
        std::format("{} is not a file that this release wrote ({}); delete it, and run `swarmctl train "
                    "local` there to write it again",
                    file.string(), error.what()));
  }
  const fs::path here = training::ResolvePath(folder);
  for (std::string* path : training::PathsOf(saved.config)) *path = Followed(*path, saved.home, here);
  saved.origin_dir = Followed(saved.origin_dir, saved.home, here);
  return saved;
}

void WriteLocalStatus(const fs::path& folder, const training::Training& run, const std::string& origin_dir) {
  const nlohmann::json status{{"format", kStatusFormat},
                              {"folder", training::ResolvePath(folder)},
                              {"from", origin_dir},
                              {"progress", run.progress},
                              {"config", training::ConfigToJson(run.config)}};
  WriteFile(folder / "status.json", status.dump(2) + '\n');
}

Descriptor LockLocalFolder(const fs::path& folder) {
  try {
    MakeDirectories(folder);
    if (std::optional<Descriptor> lock = TryLock(folder / "lock")) return std::move(*lock);
  } catch (const std::system_error& error) {
    throw std::runtime_error(std::format("{}; choose another --dir", error.what()));
  }
  throw std::runtime_error(std::format(
      "another `swarmctl train local` is using {}; stop it, or choose another --dir", folder.string()));
}

bool IsInUse(const fs::path& folder) {
  try {
    return !TryLock(folder / "lock");
  } catch (const std::system_error&) {
    return true;  // Without the right to write there, we cannot tell.
  }
}

std::string LocalServerAddress(const fs::path& folder) {
  if (!ReadLocalStatus(folder) || !IsInUse(folder))
    throw std::runtime_error(std::format(
        "no `swarmctl train local` is running in {}. With this --dir, it resumes a run that has stopped, and "
        "with --set steps=N it goes on from one that has ended. Steer it from another terminal while it runs",
        folder.string()));
  return std::string(absl::StripAsciiWhitespace(ReadFile(folder / "server/address")));
}

std::optional<std::string> FullDisk(const fs::path& folder) {
  std::error_code error;
  const fs::space_info space = fs::space(folder, error);
  if (error || space.available >= kLeastFreeBytes) return std::nullopt;
  return std::format("the disk of {} is full ({} free)", folder.string(), FormatBytes(space.available));
}

training::Progress DescribeLocalRun(const fs::path& folder, training::Progress recorded) {
  if (HasEnded(recorded)) return recorded;
  if (!IsInUse(folder)) {
    if (recorded.status == "running")
      recorded.message = "stopped; `swarmctl train local` with this --dir resumes it";
    recorded.seconds_left.reset();
    return recorded;
  }
  // On a full disk, status.json cannot be brought up to date.
  const std::optional<std::string> full = FullDisk(folder);
  if (!full) return recorded;
  try {
    return training::DescribeTraining(Client({.address = LocalServerAddress(folder), .patience = {}}),
                                      LocalRun::kId)
        .progress;
  } catch (const std::runtime_error&) {
    recorded.status = "paused";
    recorded.retrying = true;
    recorded.message = *full + "; the run goes on by itself once there is room";
    recorded.seconds_left.reset();
    return recorded;
  }
}

}  // namespace swarmflow::cli
