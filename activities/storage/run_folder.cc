#include "activities/storage/run_folder.h"

#include <algorithm>
#include <charconv>

#include "activities/storage/errors.h"
#include "common/json.h"
#include "common/text.h"
#include "workflows/config_json.h"

namespace swarmflow::training {
namespace {

constexpr int kRunFormat = 1;

// The step and placement in "step-00000050-p1".
std::optional<std::pair<std::int64_t, std::int64_t>> ParseFolderName(std::string_view name) {
  const std::vector<std::string> parts = Split(name, '-');
  if (parts.size() != 3 || !parts[2].starts_with('p')) return std::nullopt;
  std::pair<std::int64_t, std::int64_t> numbers;
  std::from_chars(parts[1].data(), parts[1].data() + parts[1].size(), numbers.first);
  std::from_chars(parts[2].data() + 1, parts[2].data() + parts[2].size(), numbers.second);
  if (name != std::format("step-{:08}-p{}", numbers.first, numbers.second)) return std::nullopt;
  return numbers;
}

std::string DescribeOtherRun(const v1::RunIdentity& owner, const v1::RunIdentity& run) {
  std::vector<std::string> differences =
      ConfigDifferences(ParseConfig(ReadJson(owner.config())), ParseConfig(ReadJson(run.config())));
  if (run.has_data() && owner.data().digest() != run.data().digest())
    differences.emplace_back("the data differs");
  return std::format("'{}' with training id {}; {}", owner.workflow_id(), owner.training_id(),
                     differences.empty() ? "the configuration is the same" : Join(differences, ", "));
}

}  // namespace

std::optional<v1::RunIdentity> RunFolder::Owner() const {
  const fs::path file = path_ / "run.json";
  if (std::error_code ignored; !fs::exists(file, ignored)) return std::nullopt;
  const std::string text = ReadFile(file);
  try {
    const nlohmann::json json = ReadJson(text);
    if (json.at("format") != kRunFormat)
      throw InputError("its format is {}, not {}", json["format"].dump(), kRunFormat);
    v1::RunIdentity run;
    run.set_training_id(json.at("training_id").get<std::string>());
    run.set_workflow_id(json.at("workflow_id").get<std::string>());
    run.set_config(json.at("config").dump());
    run.mutable_data()->set_size(json.at("data").at("size"));
    run.mutable_data()->set_digest(json.at("data").at("digest").get<std::string>());
    return run;
  } catch (const std::exception& error) {
    throw InputError("{} is not a file that this release wrote ({}); choose another checkpoint.dir",
                     file.string(), error.what());
  }
}

void RunFolder::CheckAvailable(const v1::RunIdentity& run) const {
  const std::optional<v1::RunIdentity> owner = Owner();
  if (!Checkpoints().empty() && (!owner || owner->training_id() != run.training_id())) {
    throw InputError(
        "{} holds the checkpoints of another run ({}); choose another checkpoint.dir. To go on from those "
        "weights, `swarmctl train export --dir` them and set model.init_weights",
        path_.string(), owner ? DescribeOtherRun(*owner, run) : "which left no run.json");
  }
  try {
    MakeDirectories(path_);
    const AtomicFile probe(path_ / "run.json");
  } catch (const std::system_error& error) {
    throw InputError("{}; choose another checkpoint.dir", error.what());
  }
}

void RunFolder::Claim(const v1::RunIdentity& run) const {
  CheckAvailable(run);
  const nlohmann::ordered_json json{{"format", kRunFormat},
                                    {"training_id", run.training_id()},
                                    {"workflow_id", run.workflow_id()},
                                    {"data", {{"size", run.data().size()}, {"digest", run.data().digest()}}},
                                    {"config", ReadJson(run.config())}};
  WriteFile(path_ / "run.json", json.dump(2) + '\n');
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
  std::map<std::pair<std::int64_t, std::int64_t>, fs::path, std::greater<>> found;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(path_, ignored)) {
    const auto numbers = ParseFolderName(entry.path().filename().string());
    if (numbers && fs::exists(entry.path() / "manifest.json", ignored)) found[*numbers] = entry.path();
  }
  std::vector<std::pair<std::int64_t, fs::path>> checkpoints;
  checkpoints.reserve(found.size());
  for (const auto& [numbers, path] : found) checkpoints.emplace_back(numbers.first, path);
  return checkpoints;
}

void RunFolder::WriteLog(std::int64_t step, std::string_view lines) const {
  MakeDirectories(path_ / "log");
  WriteFile(path_ / "log" / std::format("{:08}.jsonl", step), lines);
}

void RunFolder::Delete(const std::string& folder) const {
  // The manifest goes first, so that what a crash leaves does not count as a checkpoint.
  const fs::path path = CheckpointPath(folder);
  if (!fs::is_symlink(path)) fs::remove(path / "manifest.json");
  fs::remove_all(path);
}

}  // namespace swarmflow::training
