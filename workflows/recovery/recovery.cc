#include "workflows/recovery/recovery.h"

#include "common/time.h"
#include "workflows/placement/planner.h"

namespace swarmflow::training {
namespace {

using namespace std::chrono_literals;
using Entry = WorkerPool::Entry;

// This many failures without a step between them pause the run. Lost machines, links and stores do not count.
constexpr std::uint32_t kMaxFailures = 8;
// A longer gap is a fresh start-up, as when a stopped run is resumed, and is left out of the speed.
constexpr Duration kLongestTimedRecovery = 1min;

void MarkTime(Run& run) {
  run.Mark(run.context.Now(),
           run.context.Now() - FromMillis(run.state.mark_time_ms()) < kLongestTimedRecovery);
}

void ShowRecovery(Run& run) {
  const v1::Recovery& recovery = run.state.recovery();
  run.progress.last_recovery = std::format("at step {}, {}", recovery.step(), recovery.cause());
  if (recovery.resumed_step() < recovery.step())
    *run.progress.last_recovery += std::format(", so the run went back to step {}", recovery.resumed_step());
}

void EndRecovery(Run& run) {
  const v1::Recovery recovery = run.state.recovery();
  run.state.clear_recovery();
  run.chart.AddRecovery(recovery.step(), recovery.cause());
  run.Note("recovery", run.progress.last_recovery.value_or(""),
           {{"cause", recovery.cause()},
            {"detecting_ms", recovery.detecting_ms()},
            {"loading_ms", recovery.placed_time_ms() - recovery.noticed_time_ms()},
            {"recomputing_ms", ToMillis(run.context.Now()) - recovery.placed_time_ms()},
            {"steps_recomputed", run.state.step() - recovery.resumed_step()}});
}

// Failures that come before the run is placed again belong to one recovery.
void BeginRecovery(Run& run, const std::string& cause, Duration detecting) {
  if (run.state.recovery().placed_time_ms() != 0) EndRecovery(run);
  if (run.state.has_recovery()) return;
  v1::Recovery& recovery = *run.state.mutable_recovery();
  recovery.set_cause(cause);
  recovery.set_step(run.state.step());
  recovery.set_resumed_step(run.state.step());
  recovery.set_detecting_ms(detecting.count());
  recovery.set_noticed_time_ms(ToMillis(run.context.Now()));
  ++run.progress.recoveries;
  ShowRecovery(run);
}

void BlameLink(Run& run, const RecoverableFailure& setback) {
  const Failure& failure = setback.GetFailure();
  for (const Entry& entry : run.roster.Entries()) {
    if (!failure.details || entry.worker().address() != Decode<std::string>(*failure.details)) continue;
    // An address may answer, and still not carry tensors.
    if (run.state.failures() > 3) {
      run.roster.Demote(entry.worker().session(), Entry::UNREACHABLE, failure.message, run.context.Now());
    } else {
      run.roster.Recheck(entry.worker().session(), setback.worker);
    }
  }
}

void Blame(Run& run, const RecoverableFailure& setback) {
  const Failure& failure = setback.GetFailure();
  Entry* entry = run.roster.Find(setback.worker);
  if (failure.type == kWrongWeights) {
    BeginRecovery(run, failure.message, {});
    GoBack(run);
  } else if ((failure.type == kDamagedCheckpoint || failure.type == kMissingCheckpoint) &&
             run.Stored() != nullptr) {
    run.state.set_failed_reader(setback.worker);
  } else if (failure.type == kTransfer) {
    BlameLink(run, setback);
  } else if (entry == nullptr || failure.type == kNotHeld) {
    return;
  } else if (failure.kind == Failure::Kind::kWorkerLost) {
    run.roster.Remove(setback.worker, run.context.Now());
  } else if (failure.type == kOutOfMemory) {
    entry->set_memory_limit(entry->planned_bytes() / 10 * 8);
  } else {
    const bool files = failure.type == kNeedsOperator || failure.type == kStoreTrouble;
    if (failure.type != kStoreTrouble) entry->set_at_fault(true);
    // A file that one worker misses may be the fault of another, which wrote it elsewhere.
    for (const v1::StagePlan& stage : StagesOf(run.state.plan())) {
      if (files && setback.in_background) run.roster.Recheck(stage.worker().session());
    }
    const std::string prefix = std::format("worker {}: ", entry->worker().name());
    run.roster.Demote(setback.worker, files ? Entry::UNFIT : Entry::BACKING_OFF,
                      failure.message.substr(failure.message.starts_with(prefix) ? prefix.size() : 0),
                      run.context.Now());
  }
}

void PauseForOperator(Run& run, std::string reason) {
  run.state.set_pause_reason(std::move(reason));
  run.state.clear_workers_failed_time_ms();
  run.state.clear_checkpoint_owed();
  run.state.set_placed(false);
}

}  // namespace

Duration HandleFailure(Run& run, const RecoverableFailure& setback) {
  v1::TrainingState& state = run.state;
  const Failure& failure = setback.GetFailure();
  MarkTime(run);
  if (failure.type == kWorkerLeaving) {
    if (Entry* entry = run.roster.Find(setback.worker)) entry->set_leaving(true);
    state.set_placed(false);
    return {};
  }
  const bool lost = failure.kind == Failure::Kind::kWorkerLost;
  if (state.failures() == 0) state.clear_lasting_failures();
  if (!lost) state.set_failures(state.failures() + 1);
  const Duration pause = state.failures() < 3 ? 0ms : 50ms * (1 << std::min(state.failures() - 3, 7U));

  // The stages stay as they are, unless this one has lost sight of the store.
  if (failure.type == kStoreTrouble && state.placed() && setback.in_background) {
    run.roster.Recheck(setback.worker);
    PauseUntilMended(run, failure.message);
    return std::max<Duration>(pause, 500ms);
  }
  run.Note("failure", failure.message);
  state.set_placed(false);
  if (!state.pause_reason().empty() && failure.type == kDoubtedStep) return {};
  // Several workers may each turn out to have a bad mount, beside a good one.
  const Entry* culprit = run.roster.Find(setback.worker);
  const bool first_bad_mount = failure.type == kNeedsOperator && culprit != nullptr && !culprit->at_fault();
  Blame(run, setback);
  const bool passing = lost || state.has_failed_reader() || failure.type == kTransfer ||
                       failure.type == kStoreTrouble || failure.type == kOutOfMemory;
  if (!passing && !first_bad_mount) state.set_lasting_failures(state.lasting_failures() + 1);
  const bool nobody_else =
      !run.roster.Any([](const Entry& entry) { return IsStaying(entry) && entry.status() <= Entry::FIT; });
  if ((failure.type == kNeedsOperator && nobody_else) ||
      (!passing && state.lasting_failures() >= kMaxFailures)) {
    const bool operator_paused = !state.pause_reason().empty() && state.workers_failed_time_ms() == 0;
    PauseForOperator(run, failure.message);
    if (!operator_paused) state.set_workers_failed_time_ms(ToMillis(run.context.Now()));
    return {};
  }
  BeginRecovery(run, failure.message, setback.detecting);
  run.Publish("recovering");
  return pause;
}

void Dispute(Run& run, const BadStep& bad) {
  v1::TrainingState& state = run.state;
  const TimePoint now = run.context.Now();
  if (bad.kind == BadStep::Kind::kReplicasDiffer) {
    for (const SessionId suspect : bad.suspects)
      run.roster.Demote(suspect, Entry::QUARANTINED, bad.message + ", and the others agree", now);
    throw RecoverableFailure(
        {.type = std::string(bad.suspects.empty() ? kWrongWeights : kDoubtedStep), .message = bad.message});
  }
  if (state.has_doubted_step() && state.doubted_step() == state.step()) {
    for (const SessionId suspect : state.suspects()) run.roster.Recheck(suspect);
    state.clear_doubted_step();
    PauseForOperator(run, bad.message +
                              ", twice, so no update was made; `swarmctl train resume --skip-step` goes on "
                              "with other samples, and "
                              "`train set` can lower optimizer.lr or wire.loss_scale");
  } else {
    state.set_doubted_step(state.step());
    state.mutable_suspects()->Assign(bad.suspects.begin(), bad.suspects.end());
    for (const SessionId suspect : bad.suspects)
      run.roster.Demote(suspect, Entry::BACKING_OFF, bad.message, now);
  }
  throw RecoverableFailure({.type = std::string(kDoubtedStep), .message = bad.message});
}

void NoteStep(Run& run) {
  v1::TrainingState& state = run.state;
  if (state.has_doubted_step() && state.doubted_step() < state.step()) {
    state.clear_doubted_step();
    for (const SessionId suspect : state.suspects()) {
      // One that the run could not do without has just got it right.
      const Entry* entry = run.roster.Find(suspect);
      if (entry == nullptr || StageOf(state.plan(), suspect) != nullptr) continue;
      const std::string trouble =
          std::format("its part of step {} was not finite, and another worker's was", state.step());
      run.Note("worker", std::format("worker {} is set aside: {}", entry->worker().name(), trouble));
      run.roster.Demote(suspect, Entry::QUARANTINED, trouble, run.context.Now());
    }
  }
  if (state.has_recovery() && state.step() >= state.recovery().step()) EndRecovery(run);
}

void NoteLoss(Run& run, const v1::StageWorker& worker) {
  run.roster.CountLoss(worker.session(), run.context.Now());
  const Entry* entry = run.roster.Find(worker.session());
  if (StageOf(run.state.plan(), worker.session()) == nullptr || !run.state.has_recovery() ||
      (entry != nullptr && entry->leaving()))
    return;
  run.state.mutable_recovery()->set_cause(std::format("worker {} was lost", worker.name()));
  ShowRecovery(run);
}

void GoBack(Run& run) {
  BeginRecovery(run, "some layers had no copy left", {});
  run.GoBack();
  run.state.mutable_recovery()->set_resumed_step(run.state.step());
  ShowRecovery(run);
}

void NotePlaced(Run& run) {
  MarkTime(run);
  if (!run.state.has_checkpoint_owed()) run.progress.retrying = false;
  if (!run.state.has_recovery()) return;
  run.state.mutable_recovery()->set_placed_time_ms(ToMillis(run.context.Now()));
  if (run.state.step() >= run.state.recovery().step()) EndRecovery(run);
}

void PauseUntilMended(Run& run, const std::string& cause) {
  if (!std::exchange(run.progress.retrying, true)) {
    ++run.progress.pauses;
    run.Note("pause", cause);
  }
  run.progress.status = "paused";
  run.Publish(cause + "; the run goes on by itself once that is mended");
}

}  // namespace swarmflow::training
