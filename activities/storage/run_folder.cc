#include "activities/storage/run_folder.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <charconv>

#include "activities/storage/digest.h"
#include "activities/storage/errors.h"
#include "common/json.h"
#include "common/text.h"
#include "training_sdk/config_json.h"

namespace swarmflow::training {
namespace {

constexpr int kRunFormat = 1;

// The step and placement in "step-00000050-p1".
std::optional<std::pair<std::int64_t, std::int64_t>> ParseFolderName(std::string_view name) {
  const std::vector<std::string> parts = absl::StrSplit(name, '-');
  if (parts.size() != 3 || !parts[2].starts_with('p')) return std::nullopt;
  std::pair<std::int64_t, std::int64_t> numbers;
  std::from_chars(parts[1].data(), parts[1].data() + parts[1].size(), numbers.first);
  std::from_chars(parts[2].data() + 1, parts[2].data() + parts[2].size(), numbers.second);
  if (name != std::format("step-{:08}-p{}", numbers.first, numbers.second)) return std::nullopt;
  return numbers;
}

std::string DescribeOtherRun(const v1::RunIdentity& owner, const v1::RunIdentity& run) {
  std::vector<std::string> differences;
  try {
    differences =
        ConfigDifferences(ParseConfig(ReadJson(owner.config())), ParseConfig(ReadJson(run.config())));
  } catch (const ConfigError&) {
    differences = {"a newer release has configured it"};
  }
  if (run.has_data() && owner.data().digest() != run.data().digest())
    differences.emplace_back("the data differs");
  return std::format(
      "'{}' with training id {}; {}", owner.workflow_id(), owner.training_id(),
      differences.empty() ? "the configuration is the same" : absl::StrJoin(differences, ", "));
}

std::string OwnerFile(const v1::RunIdentity& run) {
  const nlohmann::ordered_json json{{"format", kRunFormat},
                                    {"training_id", run.training_id()},
                                    {"workflow_id", run.workflow_id()},
                                    {"data", FingerprintToJson(run.data())},
                                    {"config", ReadJson(run.config())}};
  return json.dump(2) + '\n';
}

}  // namespace

std::optional<v1::RunIdentity> RunFolder::Owner() const {
  const fs::path file = path_ / "run.json";
  if (!StoreOf(file).SizeOf(file)) return std::nullopt;
  const std::string text = ReadStored(file);
  try {
    const nlohmann::json json = ReadJson(text);
    if (json.at("format") != kRunFormat)
      throw InputError("its format is {}, not {}", json["format"].dump(), kRunFormat);
    v1::RunIdentity run;
    run.set_training_id(json.at("training_id").get<std::string>());
    run.set_workflow_id(json.at("workflow_id").get<std::string>());
    run.set_config(json.at("config").dump());
    *run.mutable_data() = FingerprintFromJson(json.at("data"));
    return run;
  } catch (const std::exception& error) {
    throw InputError("{} is not a file that this release wrote ({}); choose another checkpoint.dir",
                     file.string(), error.what());
  }
}

void RunFolder::CheckAvailable(const v1::RunIdentity& run, const OwnerLookup& look_up) const {
  const std::optional<v1::RunIdentity> owner = Owner();
  if (owner && owner->training_id() == run.training_id()) return;
  const OwnerState state = owner ? look_up(*owner) : OwnerState::kEnded;
  if (state == OwnerState::kOpen)
    throw InputError("run '{}' is using {}; stop it, or set another checkpoint.dir", owner->workflow_id(),
                     path_.string());
  const bool continues = run.has_origin() && fs::path(run.origin().folder()).parent_path() == path_;
  if (!continues && !Checkpoints().empty()) {
    throw InputError(
        "{} holds the checkpoints of another run ({}); choose another checkpoint.dir. To go on from those "
        "weights, use `swarmctl train start --from`",
        path_.string(), owner ? DescribeOtherRun(*owner, run) : "which left no run.json");
  }
  if (!continues && state == OwnerState::kUnknown) {
    throw InputError(
        "{} belongs to run '{}' of another cluster or namespace, which may be using it; choose another "
        "checkpoint.dir, or delete run.json there if that run has ended",
        path_.string(), owner->workflow_id());
  }
  try {
    StoreOf(path_).Create(path_ / "run.json");
  } catch (const std::system_error& error) {
    if (IsTransient(error)) throw;
    throw InputError("{}; choose another checkpoint.dir", error.what());
  }
}

void RunFolder::Claim(const v1::RunIdentity& run, const OwnerLookup& look_up) const {
  CheckAvailable(run, look_up);
  if (StoreOf(path_).WriteNew(path_ / "run.json", OwnerFile(run))) return;
  CheckAvailable(run, look_up);  // Another run may have claimed the folder since the first check.
  WriteStored(path_ / "run.json", OwnerFile(run));
}

void RunFolder::RecordPrepared(const v1::RunIdentity& run) const {
  ExpectOwner(run);
  WriteStored(path_ / "run.json", OwnerFile(run));
}

void RunFolder::ExpectOwner(const v1::RunIdentity& run) const {
  const std::optional<v1::RunIdentity> owner = Owner();
  if (!owner) {
    throw InputError(
        "{} is missing; every worker must see the same checkpoint.dir, and it must stay in place",
        (path_ / "run.json").string());
  }
  if (owner->training_id() != run.training_id()) {
    throw InputError("{} has been taken by another run ({}); give each run its own checkpoint.dir",
                     path_.string(), DescribeOtherRun(*owner, run));
  }
}

fs::path RunFolder::CheckpointPath(const std::string& folder) const {
  if (!ParseFolderName(folder))
    throw InputError("'{}' is not the name of a checkpoint", Abbreviate(folder, 100));
  return path_ / folder;
}

std::vector<std::pair<std::int64_t, fs::path>> RunFolder::Checkpoints() const {
  // Sort by placement first, since a rollback leaves checkpoints of higher steps behind.
  std::map<std::pair<std::int64_t, std::int64_t>, fs::path, std::greater<>> found;
  for (const std::string& name : StoreOf(path_).List(path_)) {
    const auto numbers = ParseFolderName(name);
    if (numbers && StoreOf(path_).SizeOf(path_ / name / "manifest.json"))
      found[{numbers->second, numbers->first}] = path_ / name;
  }
  std::vector<std::pair<std::int64_t, fs::path>> checkpoints;
  checkpoints.reserve(found.size());
  for (const auto& [numbers, path] : found) checkpoints.emplace_back(numbers.second, path);
  return checkpoints;
}

std::uint32_t RunFolder::LastPlacement() const {
  std::int64_t last = 0;
  for (const std::string& name : StoreOf(path_).List(path_)) {
    if (const auto numbers = ParseFolderName(name)) last = std::max(last, numbers->second);
  }
  return static_cast<std::uint32_t>(last);
}

fs::path RunFolder::LogPath(std::int64_t part) const {
  return path_ / "log" / std::format("{:08}.jsonl", part);
}

void RunFolder::WriteLog(std::int64_t part, std::string_view lines) const {
  WriteStored(LogPath(part), lines);
}

std::string RunFolder::ReadLog(std::int64_t part) const { return ReadStored(LogPath(part)); }

std::vector<std::int64_t> RunFolder::LogParts() const {
  std::vector<std::int64_t> parts;
  for (const std::string& name : StoreOf(path_).List(path_ / "log")) {
    std::int64_t part = 0;
    std::from_chars(name.data(), name.data() + name.size(), part);
    if (LogPath(part).filename() == name) parts.push_back(part);
  }
  std::ranges::sort(parts);
  return parts;
}

fs::path RunFolder::OuterGradientFolder(const v1::RunIdentity& run, const v1::OuterGradientId& id) const {
  // The names of one run sort by lineage and then by step.
  return path_ / "outer" /
         std::format("{}-{:010}-{:010}", Sha256::Of(run.training_id()).substr(0, 16), id.lineage(),
                     id.step());
}

void RunFolder::DeleteOuterGradientsBefore(const v1::RunIdentity& run,
                                           const v1::OuterGradientId& oldest) const {
  const fs::path first = OuterGradientFolder(run, oldest);
  const std::string first_name = first.filename();
  for (const std::string& name : StoreOf(path_).List(first.parent_path())) {
    if (name < first_name || !name.starts_with(first_name.substr(0, first_name.find('-'))))
      StoreOf(path_).Delete(first.parent_path() / name);
  }
}

void RunFolder::Delete(const std::string& folder) const {
  // The manifest goes first, so that what a crash leaves does not count as a checkpoint.
  const fs::path path = CheckpointPath(folder);
  if (IsObjectUrl(path) || !fs::is_symlink(path)) StoreOf(path).Delete(path / "manifest.json");
  StoreOf(path).Delete(path);
}

}  // namespace swarmflow::training
