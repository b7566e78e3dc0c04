#include "workflows/workers/probation.h"

#include <regex>

#include "common/repeated.h"
#include "common/time.h"
#include "workflows/placement/plan.h"

namespace swarmflow::training {
namespace {

using namespace std::chrono_literals;

// A worker that has had layers for this long, and through a checkpoint, has shown that it can.
constexpr Duration kProvenTime = 1min;
constexpr Duration kFirstProbation = 10s;
// The shared limit is for workers that have only their timing in common with the lost ones.
constexpr Duration kLongestProbation = 1h;
constexpr Duration kLongestSharedProbation = 10min;
constexpr int kMaxLossRecords = 100;

// A default name has the process's id in it, which a restart changes.
std::string LastingName(const v1::StageWorker& worker) {
  static const std::regex process_id(R"(:[0-9]+(/[0-9]+)?$)");
  return std::regex_replace(worker.name(), process_id, ":$1");
}

// One loss is bad luck.
Duration ProbationFor(const v1::LossRecord& record) {
  if (record.count() < 2) return 0ms;
  return std::min(kFirstProbation * (1 << std::min(record.count() - 2, 10U)),
                  record.name().empty() ? kLongestSharedProbation : kLongestProbation);
}

}  // namespace

void RecordLoss(v1::WorkerPoolState& state, const v1::TrainingState& run, const v1::PooledWorker& lost,
                TimePoint now) {
  auto& records = *state.mutable_losses();
  const Duration held = now - FromMillis(lost.placed_time_ms());
  const bool proven = held >= kProvenTime && run.schedule().saved_time_ms() > lost.placed_time_ms();
  erase_if(records, [&](const v1::LossRecord& record) {
    return now - FromMillis(record.lost_time_ms()) > 1h + (4 * ProbationFor(record)) ||
           (proven && (record.name().empty() || record.name() == LastingName(lost.worker())));
  });
  if (proven) return;
  const auto count = [&](const std::string& name) {
    const auto found = std::ranges::find(records, name, &v1::LossRecord::name);
    v1::LossRecord& record = found == records.end() ? *records.Add() : *found;
    // Workers that are lost together count once.
    if (record.count() == 0 || record.placement() != lost.placement()) record.set_count(record.count() + 1);
    record.set_name(name);
    record.set_placement(lost.placement());
    record.set_lost_time_ms(ToMillis(now));
    record.set_joined_time_ms(std::max(record.joined_time_ms(), lost.joined_time_ms()));
    record.set_held_ms(held.count());
    record.set_planned_bytes(lost.planned_bytes());
  };
  count(LastingName(lost.worker()));
  // A scheduler may give each process a new name. While replicas keep a run advancing, such losses cost too
  // little to hold other joiners back for, unless each newcomer is lost in its first step.
  if (ReplicaCount(run.placement().plan()) < 2 || run.weights().step() <= lost.placed_step()) {
    count("");
  } else if (StageOf(run.placement().plan(), lost.worker().session()) != nullptr) {
    erase_if(records, [&](const v1::LossRecord& record) {
      return record.name().empty() && lost.joined_time_ms() > record.joined_time_ms();
    });
  }
  KeepLast(records, kMaxLossRecords);
  for (v1::PooledWorker& entry : *state.mutable_workers()) ApplyLosses(state, entry);
}

void ApplyLosses(const v1::WorkerPoolState& state, v1::PooledWorker& entry) {
  for (const std::string& name : {LastingName(entry.worker()), std::string()}) {
    const auto record = std::ranges::find(state.losses(), name, &v1::LossRecord::name);
    // A worker that was there before the lost one is not its next process.
    if (record == state.losses().end() || ProbationFor(*record) == 0ms ||
        entry.joined_time_ms() <= record->joined_time_ms())
      continue;
    *entry.mutable_earlier_losses() = *record;
    return;
  }
}

TimePoint ProbationEnd(const v1::PooledWorker& entry) {
  return FromMillis(entry.joined_time_ms()) + ProbationFor(entry.earlier_losses());
}

bool HasOutlivedTheLost(const v1::WorkerPoolState& state, const v1::PooledWorker& entry, TimePoint now) {
  const auto record = std::ranges::find(state.losses(), std::string(), &v1::LossRecord::name);
  return record != state.losses().end() && entry.joined_time_ms() <= record->joined_time_ms() &&
         now - FromMillis(entry.joined_time_ms()) >=
             std::max(kFirstProbation, Duration(2 * record->held_ms()));
}

std::string DescribeProbation(const v1::PooledWorker& entry) {
  const v1::LossRecord& record = entry.earlier_losses();
  return std::format(
      "{} lost {} times, each soon after getting layers, so it must first stay up for {}; if they are killed "
      "for "
      "their memory, give a lower --memory",
      record.name().empty() ? "new workers were" : "workers of its name were", record.count(),
      FormatDuration(ProbationFor(record)));
}

}  // namespace swarmflow::training
