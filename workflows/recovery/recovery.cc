#include "workflows/recovery/recovery.h"

#include <absl/strings/str_join.h>
#include "workflows/recovery/policy.h"

namespace swarmflow::training {
namespace {

using namespace std::chrono_literals;
using Entry = WorkerPool::Entry;

// A longer gap is a fresh start-up, as when a stopped run is resumed, and is left out of the speed.
constexpr Duration kLongestTimedRecovery = 1min;

void MarkTime(Run& run) {
  run.throughput.Mark(run.Now(), run.throughput.SinceMark(run.Now()) < kLongestTimedRecovery);
}

void EndRecovery(Run& run) {
  const v1::Recovery recovery = *run.recovery.Current();
  run.recovery.End();
  run.chart.AddRecovery(recovery.step(), recovery.cause());
  run.Note(
      "recovery", run.recovery.Description(),
      {{"cause", recovery.cause()},
       {"detecting_ms", recovery.detecting_ms()},
       {"loading_ms", recovery.placed_time_ms() - recovery.noticed_time_ms()},
       {"recomputing_ms", ToMillis(run.Now()) - recovery.placed_time_ms()},
       {"steps_recomputed", std::max<std::int64_t>(run.weights.SlowestStep() - recovery.resumed_step(), 0)}});
}

void EndRecoveryIfCaughtUp(Run& run) {
  const v1::Recovery* current = run.recovery.Current();
  if (current != nullptr && run.weights.SlowestStep() >= current->step()) EndRecovery(run);
}

// Failures that come before the run is placed again belong to one recovery.
void BeginRecovery(Run& run, const std::string& cause, Duration detecting) {
  if (const v1::Recovery* current = run.recovery.Current();
      current != nullptr && current->placed_time_ms() != 0)
    EndRecovery(run);
  if (run.recovery.Current() == nullptr) run.recovery.Begin(cause, run.weights.Step(), detecting, run.Now());
}

Circumstances CircumstancesOf(const Run& run, const Fault& fault) {
  const Entry* worker = run.workers.Find(fault.worker);
  const auto is_other = [&](const Entry& entry) {
    return &entry != worker && IsStaying(entry) && entry.status() <= Entry::FIT;
  };
  return {.failures = run.recovery.Failures(),
          .lasting_failures = run.recovery.LastingFailures(),
          .worker_was_at_fault = worker == nullptr || worker->at_fault(),
          .has_other_workers = run.workers.Any(is_other),
          .has_checkpoint = run.Stored() != nullptr,
          .placed = run.placement.Live(),
          .pause_requested = run.pause.Requested()};
}

void MarkUnfit(Run& run, const Fault& fault) {
  if (fault.kind != Fault::Kind::kStoreTrouble) run.workers.MarkAtFault(fault.worker);
  // A file that one worker misses may be the fault of another, which wrote it elsewhere.
  if (fault.in_background) {
    for (const v1::StagePlan& stage : StagesOf(run.placement.GetPlan()))
      run.workers.Recheck(stage.worker().session());
  }
  run.workers.Demote(fault.worker, Entry::UNFIT, fault.cause, run.Now());
}

void Apply(Run& run, const Fault& fault, Response::Blame blame) {
  using enum Response::Blame;
  WorkerPool& workers = run.workers;
  switch (blame) {
    case kNobody: break;
    case kLetLeave: workers.MarkLeaving(fault.worker); break;
    case kForgetWorker: workers.Remove(fault.worker, run.Now()); break;
    case kRecheckWorker: workers.Recheck(fault.worker); break;
    case kRecheckPeer:
      for (const SessionId peer : workers.At(fault.peer, fault.worker)) workers.Recheck(peer, fault.worker);
      break;
    case kIsolatePeer:
      for (const SessionId peer : workers.At(fault.peer, fault.worker))
        workers.Demote(peer, Entry::UNREACHABLE, fault.Message(), run.Now());
      break;
    case kLowerMemory: workers.LowerMemory(fault.worker); break;
    case kMarkUnfit: MarkUnfit(run, fault); break;
    case kBackOff:
      workers.MarkAtFault(fault.worker);
      workers.Demote(fault.worker, Entry::BACKING_OFF, fault.cause, run.Now());
      break;
    case kAskOtherReaders: run.recovery.SetFailedReader(fault.worker); break;
    case kDiscardWeights:
      BeginRecovery(run, fault.Message(), {});
      FallBackToStore(run);
      break;
  }
}

}  // namespace

Duration HandleFailure(Run& run, const Fault& fault) {
  using Next = Response::Next;
  const Response response = RespondTo(fault, CircumstancesOf(run, fault));
  MarkTime(run);
  if (response.counts != Response::Counts::kNot)
    run.recovery.CountFailure(/*lasting=*/response.counts == Response::Counts::kAsLasting);
  if (response.next != Next::kWaitForStore) {
    if (fault.kind != Fault::Kind::kWorkerLeaving) run.Note("failure", fault.Message());
    run.placement.End();
  }
  Apply(run, fault, response.blame);
  switch (response.next) {
    case Next::kPlaceAgain: break;
    case Next::kRecover:
      BeginRecovery(run, fault.Message(), fault.detecting);
      run.Publish("recovering");
      break;
    case Next::kWaitForStore: BlockOn(run, fault.Message()); break;
    case Next::kPause:
      run.pause.RequestForWorkers(fault.Message(), run.Now());
      run.schedule.OweNothing();
      break;
  }
  return response.delay;
}

void RejectStep(Run& run, const BadStep& bad) {
  if (bad.kind == BadStep::Kind::kReplicasDiffer) {
    for (const SessionId suspect : bad.suspects)
      run.workers.Demote(suspect, Entry::QUARANTINED, bad.message + ", and the others agree", run.Now());
    throw RecoverableFailure(
        {bad.suspects.empty() ? Fault::Kind::kWrongWeights : Fault::Kind::kBadStep, bad.message});
  }
  if (run.recovery.SuspectStep() == run.weights.Step()) {
    for (const SessionId suspect : run.recovery.TakeSuspects()) run.workers.Recheck(suspect);
    run.pause.RequestForFault(
        bad.message +
        ", twice, so no update was made; `swarmctl train resume --skip-step` goes on with "
        "other samples, `train set` can lower optimizer.lr or wire.loss_scale, and `train rollback` undoes "
        "an update that has ruined the weights");
    run.schedule.OweNothing();
  } else {
    run.recovery.Suspect(run.weights.Step(), bad.suspects);
    for (const SessionId suspect : bad.suspects)
      run.workers.Demote(suspect, Entry::BACKING_OFF, bad.message, run.Now());
  }
  throw RecoverableFailure({Fault::Kind::kBadStep, bad.message});
}

void NoteStep(Run& run) {
  run.recovery.ClearFailures();
  if (run.recovery.SuspectStep().value_or(INT64_MAX) < run.weights.Step()) {
    for (const SessionId suspect : run.recovery.TakeSuspects()) {
      // A suspect that the run could not do without has just got the step right.
      const Entry* entry = run.workers.Find(suspect);
      if (entry == nullptr || StageOf(run.placement.GetPlan(), suspect) != nullptr) continue;
      const std::string trouble =
          std::format("its part of step {} was not finite, and another worker's was", run.weights.Step());
      run.Note("worker", std::format("worker {} is quarantined: {}", entry->worker().name(), trouble));
      run.workers.Demote(suspect, Entry::QUARANTINED, trouble, run.Now());
    }
  }
  EndRecoveryIfCaughtUp(run);
}

void NoteLoss(Run& run, const v1::StageWorker& worker) {
  run.workers.CountLoss(worker.session(), run.Now());
  BlameLostWorker(run, worker);
}

void BlameLostWorker(Run& run, const v1::StageWorker& worker) {
  const Entry* entry = run.workers.Find(worker.session());
  if (StageOf(run.placement.GetPlan(), worker.session()) == nullptr || run.recovery.Current() == nullptr ||
      (entry != nullptr && entry->leaving()))
    return;
  run.recovery.SetCause(std::format("worker {} was lost", worker.name()));
}

void FallBackToStore(Run& run) {
  BeginRecovery(run, "some layers had no copy left", {});
  run.GoBack();
  run.recovery.SetResumedStep(run.weights.Step());
}

void FallBackToStore(Run& run, const std::set<std::uint32_t>& islands) {
  // No checkpoint can be saved while some islands lag, so further losses could cost the same steps for ever.
  if (std::ssize(islands) == run.GetConfig().islands.count || run.weights.HasLaggedSince(run.StoredStep())) {
    FallBackToStore(run);
    return;
  }
  BeginRecovery(run, "some layers had no copy left", {});
  run.GoBack(islands);
  run.recovery.SetResumedStep(run.StoredStep(), std::format("island{} {}", islands.size() > 1 ? "s" : "",
                                                            absl::StrJoin(islands, ", ")));
}

void NotePlaced(Run& run) {
  MarkTime(run);
  if (!run.schedule.Owed()) run.pause.Unblock();
  if (run.recovery.Current() != nullptr) run.recovery.SetPlacedTime(run.Now());
  EndRecoveryIfCaughtUp(run);
}

void BlockOn(Run& run, const std::string& cause) {
  if (run.pause.Block(cause)) run.Note("pause", cause);
  run.Publish();
}

}  // namespace swarmflow::training
