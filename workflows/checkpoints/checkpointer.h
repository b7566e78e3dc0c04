#pragma once

#include "workflows/workers/activity_batch.h"

namespace swarmflow::training {

// A worker, and the layers of an island that it has at that island's current version.
struct Holding {
  v1::StageWorker worker;
  std::vector<std::uint32_t> layers;
  std::uint32_t island = 0;
};

std::vector<Holding> HoldingsOf(const v1::Plan& plan);

bool AnyHas(const std::vector<Holding>& holdings, std::uint32_t island, std::uint32_t layer);
// The islands of which some layer is in none of the holdings.
std::set<std::uint32_t> Uncovered(const std::vector<Holding>& holdings, const Config& config);
inline bool Covers(const std::vector<Holding>& holdings, const Config& config) {
  return Uncovered(holdings, config).empty();
}

// Writes checkpoints and the log in the background, one at a time. A checkpoint that fails stays owed.
class Checkpointer {
 public:
  explicit Checkpointer(Run& run) : run_(run) {}

  [[nodiscard]] bool Busy() const { return writer_ && !writer_->Ready(); }
  // Whether it is reading layers that the stages have no room to copy.
  [[nodiscard]] bool ReadsInPlace() const { return in_place_ && Busy() && begun_; }
  // Whether the last update must not be sent yet, because the stages have no room to copy what is being
  // saved.
  [[nodiscard]] bool HoldsUpUpdate() const { return ReadsInPlace() && begun_ < run_.weights.Step(); }
  // Whether a checkpoint of the current step should begin. None can while some islands lag.
  [[nodiscard]] bool Due() const;
  // Whether the checkpoint that would begin now is whole already. It must not be written into.
  [[nodiscard]] bool AlreadyWritten() const;

  // Adds snapshots of the current version to `batch`, and writes them when they have been taken. It must not
  // be busy.
  void Begin(ActivityBatch& batch, const std::vector<Holding>& holdings);
  // Begins a checkpoint, and waits only for the snapshots.
  Task<> BeginNow(std::vector<Holding> holdings);
  // Begins a checkpoint, waits for it, and throws its RecoverableFailure.
  Task<> SaveNow(std::vector<Holding> holdings);
  // Writes the log, and deletes old checkpoints, unless it is busy.
  void BeginFlush(const v1::StageWorker& worker);

  // As BeginFlush, and awaited. The checkpointer must not be busy.
  Task<std::expected<void, Fault>> Flush(v1::StageWorker worker);

  Task<> Wait();
  // For a wait that holds the run up. If it is long, the run's progress tells of it. `unless` ends it early.
  Task<> WaitAndSaySo(std::function<bool()> unless = [] { return false; });
  void Abandon();

  // Throws what the last checkpoint failed with, once, if the run has not recovered from anything since.
  void ThrowFailure();

 private:
  struct Part {
    v1::StageWorker worker;
    v1::SnapshotInput input;
    Future<v1::SnapshotResult> snapshot;
  };

  [[nodiscard]] std::string Folder() const;
  Task<> Write(std::vector<Part> parts);
  Task<> Save(std::vector<Part> parts);
  Task<> FlushOrWarn(v1::StageWorker worker);

  Run& run_;
  std::optional<Future<void>> writer_;
  std::optional<std::int64_t> begun_;
  std::optional<double> validation_loss_;  // Of the step that was begun.
  bool in_place_ = false;
  std::uint32_t placement_ = 0;
  std::optional<Fault> fault_;
};

}  // namespace swarmflow::training
