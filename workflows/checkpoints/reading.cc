#include "workflows/checkpoints/reading.h"

#include "swarmflow/cleanup.h"
#include "workflows/recovery/recovery.h"

namespace swarmflow::training {
namespace {

using namespace std::chrono_literals;

// This timeout is only for a store that hangs, because a lease covers a dead worker.
constexpr Duration kReadPatience = 1h;
constexpr Duration kLongestRereadPause = 30s;
// This many rereads take about a minute.
constexpr std::uint32_t kMaxRereads = 12;

Task<std::expected<void, Failure>> Verify(Run& run, SessionId worker, v1::CheckpointReference checkpoint,
                                          bool manifest_only) {
  v1::VerifyInput input;
  *input.mutable_run() = run.settings.Identity();
  *input.mutable_checkpoint() = std::move(checkpoint);
  input.set_manifest_only(manifest_only);
  const auto read = co_await Try(run.Ask(worker, kVerify, input, kReadPatience));
  co_return read.transform_error(
      [](const Failure& failure) { return failure.cause ? *failure.cause : failure; });
}

bool IsAboutTheFiles(const Failure& failure) {
  return failure.type == kDamagedCheckpoint || failure.type == kMissingCheckpoint;
}

std::string WrongView(const std::string& failure) {
  return failure + "; another worker can read it, so check this one's mount of checkpoint.dir";
}

// What one worker makes of the checkpoints, from the newest on.
struct Reading {
  v1::StageWorker worker;
  std::vector<Failure> failures;
  bool found_whole = false;  // The checkpoint after those that failed.
};

Task<Reading> ReadUntilWhole(Run& run, v1::StageWorker worker,
                             std::vector<v1::CheckpointReference> checkpoints) {
  Reading reading{std::move(worker)};
  for (const v1::CheckpointReference& checkpoint : checkpoints) {
    const auto read = co_await Verify(run, reading.worker.session(), checkpoint, /*manifest_only=*/false);
    reading.found_whole = read.has_value();
    if (!read) reading.failures.push_back(read.error());
    if (read || read.error().type != kDamagedCheckpoint) break;
  }
  co_return reading;
}

void LeaveOut(Run& run, SessionId worker, const std::string& failure) {
  const WorkerPool::Entry* entry = run.workers.Find(worker);
  if (entry == nullptr) return;
  run.workers.MarkMisreading(worker);
  run.workers.Demote(worker, WorkerPool::Entry::UNFIT, WrongView(failure), run.Now());
  run.Note("worker", std::format("worker {} is left out: {}", entry->worker().name(), entry->trouble()));
}

Task<> WaitForRepair(Run& run, std::vector<v1::CheckpointReference> checkpoints,
                     std::vector<Reading> readings) {
  const auto told = std::ranges::find_if(
      readings, [](const Reading& each) { return IsAboutTheFiles(each.failures.front()); });
  BlockOn(run,
          std::format(
              "no worker can read the newest checkpoint{}. Nothing is deleted. Put it back, or add a worker "
              "that can see it; `swarmctl train rollback (ID | --dir DIR) --to-step {} --yes` gives it up",
              told == readings.end()
                  ? ""
                  : std::format(" (worker {}: {})", told->worker.name(), told->failures.front().message),
              checkpoints.size() > 1 ? checkpoints[1].step() : run.settings.FirstStep()));
  run.recovery.CountFailure();
  const std::vector<SessionId> present = run.workers.Present();
  const bool was_stopping = run.Stopping();
  co_await run.context.Until(
      [&] {
        return run.workers.Present() != present || run.Stopping() != was_stopping || run.rollback.Asked() ||
               run.workers.HasLeavers();
      },
      std::min<Duration>(1s * run.recovery.Failures(), kLongestRereadPause));
}

}  // namespace

Task<> FindReadableCheckpoint(Run& run) {
  std::vector<v1::CheckpointReference> checkpoints = run.checkpoints.Whole(run.rollback.StepLimit());
  // The run cannot get from a checkpoint to its step without the recipes in between.
  while (checkpoints.size() > 1 && checkpoints.back().step() < run.recipes.FirstKnownStep())
    checkpoints.pop_back();
  const SessionId failed_reader = run.recovery.FailedReader().value();
  std::vector<v1::StageWorker> workers;
  for (const WorkerPool::Entry& entry : run.workers.Entries()) {
    if (IsStaying(entry) && entry.status() != WorkerPool::Entry::QUARANTINED)
      workers.push_back(entry.worker());
  }
  std::ranges::stable_partition(workers,
                                [&](const v1::StageWorker& each) { return each.session() != failed_reader; });

  // Workers read one at a time, since the first will usually do.
  std::vector<Reading> readings;
  for (const v1::StageWorker& worker : workers) {
    if (readings.emplace_back(co_await ReadUntilWhole(run, worker, checkpoints)).failures.empty()) break;
  }
  const auto best = std::ranges::min_element(
      readings, {}, [](const Reading& each) { return std::pair(!each.found_whole, each.failures.size()); });
  // A worker that has failed for another reason may yet read what the best of them could not.
  const auto undecided = [&](const Reading& each) {
    return !each.failures.empty() && !IsAboutTheFiles(each.failures.back()) &&
           each.failures.size() <= best->failures.size();
  };
  if (best == readings.end() || !best->found_whole ||
      (run.recovery.Failures() < kMaxRereads && std::ranges::any_of(readings, undecided))) {
    co_await WaitForRepair(run, checkpoints, std::move(readings));
    co_return;
  }

  run.recovery.ClearFailedReader();
  const std::size_t damaged = best->failures.size();
  for (const Reading& reading : readings) {
    if (reading.failures.size() > damaged && IsAboutTheFiles(reading.failures.back()))
      LeaveOut(run, reading.worker.session(), reading.failures[damaged].message);
  }
  if (damaged == 0) {
    if (readings.back().worker.session() != failed_reader)
      LeaveOut(run, failed_reader,
               std::format("it could not load checkpoint {}", checkpoints.front().folder()));
    co_return;
  }
  for (const auto& [checkpoint, failure] : std::views::zip(checkpoints, best->failures)) {
    run.Note("failure", failure.message + "; the run passes over it");
    run.checkpoints.MarkDamaged(checkpoint.folder());
  }
  FallBackToStore(run);
}

Task<std::optional<std::string>> CheckView(Run& run, v1::StageWorker worker,
                                           std::optional<v1::StageWorker> witness) {
  while (run.Stored() != nullptr && run.workers.Find(worker.session()) != nullptr) {
    const v1::CheckpointReference newest = *run.Stored();
    const bool misread = run.workers.Find(worker.session())->misreads();
    const auto read = co_await Verify(run, worker.session(), newest, /*manifest_only=*/!misread);
    if (read || !IsAboutTheFiles(read.error())) break;
    // The checkpoint may have been pruned meanwhile.
    if (run.Stored() == nullptr || run.Stored()->folder() != newest.folder()) continue;
    if (misread || (witness && co_await Verify(run, witness->session(), newest, /*manifest_only=*/true)))
      co_return WrongView(read.error().message);
    break;
  }
  co_return std::nullopt;
}

}  // namespace swarmflow::training
