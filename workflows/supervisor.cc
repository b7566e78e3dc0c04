#include "workflows/supervisor.h"

#include "swarmflow/cleanup.h"
#include "workflows/checkpoints/reading.h"
#include "workflows/operator/steering.h"
#include "workflows/recovery/recovery.h"
#include "workflows/state/saved_run.h"
#include "workflows/workers/discovery.h"
#include "workflows/workers/preparation.h"

namespace swarmflow::training {

using namespace std::chrono_literals;

Supervisor::Supervisor(Run& run) : run_(run), context_(run.context) {
  listeners_ = {context_.Shield(DiscoverWorkers(run_)), context_.Shield(ListenForControls(run_)),
                context_.Shield(ListenForRelocations(run_)), context_.Shield(ServeLeaversBetweenCalls()),
                context_.Shield(placer_.ConsiderJoiners())};
}

Task<> Supervisor::RetryUntil(std::function<bool()> done, std::function<Task<>()> work) {
  if (run_.closing) throw CanceledError();
  if (std::exchange(in_call_, true))
    throw std::logic_error("a Swarm takes one call at a time; await each before the next");
  // Shielded, so that a cancellation lets the stages finish what they are doing and be checkpointed.
  const Future<Outcome> retrying = context_.Shield(RetryLoop(std::move(done), std::move(work)));
  if (!co_await Try(context_.Until([&] { return retrying.Ready(); }))) run_.canceled = true;
  const Outcome outcome = co_await retrying;
  if (outcome == Outcome::kCanceled) {
    co_await context_.Shield(End(v1::TrainingState::CANCELED));
    throw CanceledError();
  }
  if (outcome == Outcome::kContinueAsNew) {
    StopListening();
    co_await context_.ContinueAsNew(Workflow<Progress(Request)>{context_.Info().workflow_type},
                                    ToRequest(run_.Saved()), {.discard_history = true});
  }
  in_call_ = false;
}

Task<Supervisor::Outcome> Supervisor::RetryLoop(std::function<bool()> done, std::function<Task<>()> work) {
  if (serving_leavers_) co_await context_.Until([this] { return !serving_leavers_; });
  while (true) {
    // A rollback is finished first, and a canceled run ends in this history however long that is.
    const bool must_continue = !run_.canceled && (run_.restart_loop || run_.HistoryIsLong());
    if (!run_.restart_loop && !run_.rollback.UnderWay() && done()) co_return Outcome::kDone;
    if (run_.canceled && !run_.rollback.Asked() && !SavesBeforeStopping()) co_return Outcome::kCanceled;
    if (must_continue) {
      co_await Attempt(EndCheckpoint());
      co_await placer_.Settle();
      if (!run_.canceled) co_return Outcome::kContinueAsNew;
      continue;
    }
    co_await Attempt(Next(work));
  }
}

// The next history would know nothing of a failure.
Task<> Supervisor::EndCheckpoint() {
  co_await checkpointer_.WaitAndSaySo();
  if (run_.placement.Live()) checkpointer_.ThrowFailure();
}

Task<> Supervisor::Next(const std::function<Task<>()>& work) {
  if (run_.placement.Live()) checkpointer_.ThrowFailure();
  MaybeTask task = ObeyOperators();
  // A worker that is leaving cannot wait for a slow store.
  const auto hurried = [this] { return run_.workers.HasLeavers() && placer_.Due(); };
  if (!task && checkpointer_.HoldsUpUpdate() && !hurried()) task = checkpointer_.WaitAndSaySo(hurried);
  if (!task) task = LoadWeights();
  if (!task) task = CatchUp();
  co_await (task ? std::move(*task) : work());
}

Task<> Supervisor::Attempt(Task<> task) {
  Duration delay{};
  try {
    co_await std::move(task);
  } catch (const RecoverableFailure& failure) {
    if (failure.fault.kind == Fault::Kind::kWrongWeights) checkpointer_.Abandon();
    delay = HandleFailure(run_, failure.fault);
  }
  if (delay > 0ms) co_await Rest(delay);
}

Supervisor::MaybeTask Supervisor::ObeyOperators() {
  if (run_.rollback.Asked()) return BeginRollback();
  if (Finished()) return WriteLog();
  if (run_.Stopping() && !SavesBeforeStopping()) return StayPaused();
  if (run_.pause.GoOn()) run_.Publish();
  return std::nullopt;
}

Supervisor::MaybeTask Supervisor::LoadWeights() {
  if (!run_.settings.Prepared()) return Prepare(run_);
  if (run_.recovery.FailedReader())
    return run_.workers.HasLeavers() ? placer_.LetLeaversGo() : FindReadableCheckpoint(run_);
  if (placer_.Due()) return placer_.Place();
  return std::nullopt;
}

Supervisor::MaybeTask Supervisor::CatchUp() {
  if (run_.weights.Lagging()) return stepper_.RecomputeLaggingStep();
  const std::int64_t step = run_.weights.Step();
  const bool rolling_back = run_.rollback.UnderWay();
  if (run_.Stopping() && !rolling_back && (run_.canceled || !run_.schedule.Owed()))
    run_.schedule.OweOnly(step);
  const bool only_saves = (run_.Stopping() || run_.pause.Blocked()) && run_.schedule.OwedBy(step);
  const bool validates =
      run_.Split().batches > 0 && run_.validation.Due(run_.GetConfig(), step, run_.weights.Behind());

  // A validation needs this step's weights, so it comes before anything that moves on from them.
  if (validates && (!only_saves || rolling_back)) return stepper_.Validate();
  if (only_saves || run_.MustSave() || (checkpointer_.Due() && checkpointer_.Busy())) return stepper_.Save();
  if (run_.log.Full()) return WriteLog();
  if (run_.weights.Behind()) return stepper_.RecomputeStep();
  return std::nullopt;
}

// A run that is told to stop saves its last steps first, unless it has no workers or keeps failing.
bool Supervisor::SavesBeforeStopping() const {
  const bool told = run_.canceled || run_.pause.ByOperator();
  const bool able = run_.settings.Prepared() && !run_.placement.Waiting() &&
                    (!run_.canceled || run_.recovery.Failures() < 3);
  return able && ((told && run_.HasUnsavedSteps()) ||
                  (run_.schedule.Owed() && (!run_.canceled || run_.rollback.UnderWay())));
}

bool Supervisor::Finished() const {
  const std::int64_t step = run_.weights.FurthestStep();
  return run_.finishing && run_.schedule.FinalDigestAt(step) &&
         (run_.Split().batches == 0 || run_.validation.LossAt(step));
}

// The delay is cut short for a worker that begins to leave, which cannot wait.
Task<> Supervisor::Rest(Duration delay) {
  const bool had_leavers = run_.workers.HasLeavers();
  co_await context_.Until([&] { return !had_leavers && run_.workers.HasLeavers(); }, delay);
}

Task<> Supervisor::BeginRollback() {
  // Without this checkpoint, undoing the rollback would cost the steps since the last one.
  if (!run_.rollback.UnderWay() && run_.CanSaveSteps() && !placer_.Due() && run_.recovery.Failures() == 0) {
    co_await stepper_.Save();
    co_return;
  }
  if (run_.rollback.UnderWay()) checkpointer_.Abandon();
  co_await checkpointer_.WaitAndSaySo();
  const std::optional<std::int64_t> step = run_.rollback.Asked();
  if (!step) co_return;
  const bool undoes = run_.rollback.UnderWay() && step == run_.weights.FurthestStep();
  run_.Note(
      "rollback",
      std::format("an operator has {} step {}",
                  undoes ? "undone the rollback, so the run returns to" : "sent the run back to", *step),
      {{"after_step", *step}});
  run_.recovery.End();
  run_.recovery.TakeSuspects();
  run_.recovery.ClearFailedReader();
  run_.rollback.Begin();
  run_.schedule.OweOnly(*step);
  run_.GoBack();
  run_.Publish();
}

Task<> Supervisor::StayPaused() {
  co_await checkpointer_.Wait();
  if (!run_.pause.Requested()) co_return;
  if (run_.pause.Halt()) run_.Note("pause", run_.pause.Reason());
  run_.Publish();
  const auto has_new_worker = [this] {
    return run_.workers.Any([&](const WorkerPool::Entry& entry) {
      return IsStaying(entry) && entry.status() == WorkerPool::Entry::FIT && !entry.at_fault() &&
             run_.pause.EndsForWorkerCheckedAt(entry.fit_time_ms());
    });
  };
  co_await context_.Until([&] {
    return has_new_worker() || !run_.pause.Requested() || run_.canceled || run_.rollback.Asked() ||
           SavesBeforeStopping() || run_.workers.HasLeavers() || run_.HistoryIsLong() || run_.restart_loop;
  });
  if (has_new_worker()) {
    run_.pause.Withdraw();
    run_.recovery.ClearFailures();
    run_.Note("resume", "another worker is fit to try");
  } else if (run_.workers.HasLeavers()) {
    co_await placer_.LetLeaversGo();
  }
  run_.throughput.Mark(run_.Now(), /*counts=*/false);
}

// For when the run can neither go on nor end, because it has lines that are not in its log.
Task<> Supervisor::WriteLog() {
  co_await checkpointer_.Wait();
  const std::vector<v1::StageWorker> workers = FitWorkers();
  const auto written = !workers.empty()
                           ? co_await checkpointer_.Flush(workers.front())
                           : std::unexpected(Fault{.cause = "there is no worker to write the log"});
  if (written) {
    run_.pause.Unblock();
    run_.recovery.ClearFailures();
    co_return;
  }
  BlockOn(run_, written.error().Message());
  run_.recovery.CountFailure();
  if (Finished() && run_.workers.HasLeavers()) co_await placer_.LetLeaversGo();
  co_await Rest(std::min<Duration>(500ms * run_.recovery.Failures(), 30s));
}

// Another comes first after each failure.
std::vector<v1::StageWorker> Supervisor::FitWorkers() const {
  std::vector<v1::StageWorker> fit;
  for (const WorkerPool::Entry& entry : run_.workers.Entries()) {
    if (!entry.absent() && entry.status() != WorkerPool::Entry::UNCHECKED &&
        entry.status() != WorkerPool::Entry::UNFIT)
      fit.push_back(entry.worker());
  }
  if (!fit.empty()) std::ranges::rotate(fit, fit.begin() + (run_.recovery.Failures() % std::ssize(fit)));
  return fit;
}

// The loop may wait for things of its own, for longer than a worker that has been told to stop can.
Task<> Supervisor::ServeLeaversBetweenCalls() {
  while (true) {
    co_await context_.Until([this] { return !in_call_ && run_.workers.HasLeavers(); });
    if (in_call_) continue;
    serving_leavers_ = true;
    co_await Attempt(placer_.LetLeaversGo());
    if (!in_call_ && run_.placement.Live()) run_.Publish("waiting for the loop's own code");
    serving_leavers_ = false;
  }
}

Task<> Supervisor::Complete() {
  in_call_ = true;
  co_await context_.Shield(End(v1::TrainingState::COMPLETED));
}

Task<> Supervisor::End(v1::TrainingState::End end) {
  run_.closing = true;
  co_await checkpointer_.Wait();
  if (end == v1::TrainingState::CANCELED) run_.Note("stop", "an operator has stopped the run");
  if (!run_.rollback.UnderWay()) run_.log.EndAt(run_.weights.Step());
  for (const v1::StageWorker& worker : FitWorkers()) {
    // The first flush may only repeat a part that had failed.
    std::ignore = co_await checkpointer_.Flush(worker);
    const auto flushed = co_await checkpointer_.Flush(worker);
    if (flushed || flushed.error().kind != Fault::Kind::kWorkerLost) break;
  }
  co_await placer_.ReleaseAll();
  run_.End(end);
  run_.Publish();
  StopListening();
}

void Supervisor::StopListening() {
  for (const Future<void>& listener : listeners_) listener.Cancel();
}

}  // namespace swarmflow::training
