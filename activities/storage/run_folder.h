#pragma once

#include <optional>
#include <vector>

#include "activities/storage/checkpoint.h"

namespace swarmflow::training {

// A run's checkpoint.dir:
//
//   run.json                 which run it belongs to
//   step-00000050-p1/        a checkpoint, named by step and placement
//   log/00000001.jsonl       the losses and events, in numbered parts that are never changed or pruned
//   tensorboard/             an event file for each part
//   run-inputs/              the tokenizer, and what Prepare had to convert
//
// Its methods throw InputError or std::system_error.
class RunFolder {
 public:
  explicit RunFolder(fs::path path) : path_(std::move(path)) {}

  [[nodiscard]] const fs::path& Path() const { return path_; }

  // The run that has claimed it, if any.
  [[nodiscard]] std::optional<v1::RunIdentity> Owner() const;

  // Refuses a folder that cannot be written, or that holds another run's checkpoints.
  void CheckAvailable(const v1::RunIdentity& run) const;
  // A run that starts from one of the folder's checkpoints takes the folder over.
  void Claim(const v1::RunIdentity& run) const;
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
