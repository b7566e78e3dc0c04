#pragma once

#include <optional>
#include <vector>

#include "activities/storage/checkpoint.h"

namespace swarmflow::training {

// Where a run keeps its own copies of its data, its tokenizer and converted weights.
inline fs::path RunInputs(const fs::path& checkpoint_dir) { return checkpoint_dir / "run-inputs"; }
inline fs::path ConvertedWeights(const fs::path& checkpoint_dir) {
  return RunInputs(checkpoint_dir) / "initial.safetensors";
}

// What a cluster knows of the run that has claimed a folder.
enum class OwnerState : std::uint8_t { kOpen, kEnded, kUnknown };
using OwnerLookup = std::function<OwnerState(const v1::RunIdentity& owner)>;

// A run's checkpoint.dir:
//
//   run.json                 which run it belongs to
//   step-00000050-p1/        a checkpoint, named by step and placement
//   log/00000001.jsonl       the losses and events, in numbered parts that are never changed or pruned
//   tensorboard/             the same steps, as event files
//   outer/                   the islands' outer gradients since the newest checkpoint
//   run-inputs/              its own copies of its tokenizer, its data and converted weights
//
// Its methods throw InputError or std::system_error.
class RunFolder {
 public:
  explicit RunFolder(fs::path path) : path_(std::move(path)) {}

  [[nodiscard]] const fs::path& Path() const { return path_; }

  // The run that has claimed the folder, if any.
  [[nodiscard]] std::optional<v1::RunIdentity> Owner() const;

  // Refuses a folder that cannot be written, that holds another run's checkpoints, or whose owner may still
  // be using it. A run that starts from one of the folder's checkpoints may take it from an owner that is not
  // open.
  void CheckAvailable(const v1::RunIdentity& run, const OwnerLookup& look_up) const;
  // Runs CheckAvailable, and claims the folder. If two runs find it free at once, only one of them gets it.
  void Claim(const v1::RunIdentity& run, const OwnerLookup& look_up) const;
  // Records the data that the owner has prepared.
  void RecordPrepared(const v1::RunIdentity& run) const;
  void ExpectOwner(const v1::RunIdentity& run) const;

  // Refuses any name that is not a checkpoint folder's, so the result cannot point anywhere else.
  [[nodiscard]] fs::path CheckpointPath(const std::string& folder) const;

  // The folders that have a manifest, with their steps, newest first.
  [[nodiscard]] std::vector<std::pair<std::int64_t, fs::path>> Checkpoints() const;

  // The highest placement number in any checkpoint folder's name, or 0.
  [[nodiscard]] std::uint32_t LastPlacement() const;

  void WriteLog(std::int64_t part, std::string_view lines) const;
  // The numbers of the metrics log's parts, in ascending order.
  [[nodiscard]] std::vector<std::int64_t> LogParts() const;
  [[nodiscard]] std::string ReadLog(std::int64_t part) const;

  void Delete(const std::string& folder) const;

  [[nodiscard]] fs::path OuterGradientFolder(const v1::RunIdentity& run, const v1::OuterGradientId& id) const;
  // Deletes those of earlier lineages and steps, and any that another run has left.
  void DeleteOuterGradientsBefore(const v1::RunIdentity& run, const v1::OuterGradientId& oldest) const;

 private:
  [[nodiscard]] fs::path LogPath(std::int64_t part) const;

  fs::path path_;
};

}  // namespace swarmflow::training
