#pragma once

#include <optional>
#include <vector>

#include "activities/storage/checkpoint.h"

namespace swarmflow::training {

// What a cluster knows of the run that has claimed a folder.
enum class OwnerState : std::uint8_t { kOpen, kEnded, kUnknown };
using OwnerLookup = std::function<OwnerState(const v1::RunIdentity& owner)>;

// A run's checkpoint.dir:
//
//   run.json                 which run it belongs to
//   step-00000050-p1/        a checkpoint, named by step and placement
//   log/00000001.jsonl       the losses and events, in numbered parts that are never changed or pruned
//   tensorboard/             the same steps, as event files
//   run-inputs/              its own copies of its tokenizer, its data and converted weights
//
// Its methods throw InputError or std::system_error.
class RunFolder {
 public:
  explicit RunFolder(fs::path path) : path_(std::move(path)) {}

  [[nodiscard]] const fs::path& Path() const { return path_; }

  // The run that has claimed it, if any.
  [[nodiscard]] std::optional<v1::RunIdentity> Owner() const;

  // Refuses a folder that cannot be written, that holds another run's checkpoints, or whose owner may still
  // be using it. A run that starts from one of the folder's checkpoints may take it from an owner that is not
  // open.
  void CheckAvailable(const v1::RunIdentity& run, const OwnerLookup& look_up) const;
  // Checks that, and takes the folder. Of two runs that find it free at once, only one does.
  void Claim(const v1::RunIdentity& run, const OwnerLookup& look_up) const;
  // Records the data that the owner has prepared.
  void RecordPrepared(const v1::RunIdentity& run) const;
  void ExpectOwner(const v1::RunIdentity& run) const;

  // Refuses a name that is not a checkpoint folder's, and so can lead nowhere else.
  [[nodiscard]] fs::path CheckpointPath(const std::string& folder) const;

  // The folders that have a manifest, with their steps, newest first.
  [[nodiscard]] std::vector<std::pair<std::int64_t, fs::path>> Checkpoints() const;

  // The highest that any folder's name has, or 0.
  [[nodiscard]] std::uint32_t LastPlacement() const;

  void WriteLog(std::int64_t part, std::string_view lines) const;
  // The parts' numbers, rising.
  [[nodiscard]] std::vector<std::int64_t> LogParts() const;
  [[nodiscard]] std::string ReadLog(std::int64_t part) const;

  void Delete(const std::string& folder) const;

 private:
  [[nodiscard]] fs::path LogPath(std::int64_t part) const;

  fs::path path_;
};

}  // namespace swarmflow::training
