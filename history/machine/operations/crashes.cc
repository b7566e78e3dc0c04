#include "history/machine/operations/crashes.h"

#include "history/machine/operations/attempts.h"
#include "history/machine/workflow_task.h"

namespace swarmflow::history {
namespace {

using namespace std::chrono_literals;

// Long activities are often lost to preemption, and isolating them would waste whole workers.
constexpr Duration kLongestSuspectAttempt = 1min;
// Activities take longer to clear than workflow tasks, which are isolated after one loss.
constexpr std::uint32_t kLossesUntilIsolation = 2;
// A culprit's next attempt takes the worker's other activities with it, so they get time to finish.
constexpr Duration kCulpritIsolation = 10s;

Duration CrashBackoff(std::uint32_t crashes) {
  return std::min<Duration>(2s * (1 << 2 * std::min(crashes - 1, 10U)), 30min);
}

bool MayHaveCrashed(const pb::TaskRequest& loss) {
  return loss.blame() == pb::TaskRequest::SUSPECT || loss.blame() == pb::TaskRequest::CULPRIT;
}

pb::Failure CrashFailure(const pb::TaskRequest& loss) {
  return MakeFailure(
      pb::Failure::WORKER_LOST, "WorkerCrashed",
      std::format("it seems to crash its worker, which was lost again while it ran alone ({})", loss.loss()));
}

}  // namespace

bool OnWorkflowTaskLost(Transition& change, const pb::TaskRequest& loss) {
  Run& run = change.run;
  const bool was_running = WorkflowTaskShouldGoOn(run, loss.token(), loss.session());
  LoseWorkflowTask(change, loss.token(), loss.session());
  if (!was_running || !MayHaveCrashed(loss)) return false;

  pb::Attempt& failures = run.task.failures;
  const bool is_culprit = loss.blame() == pb::TaskRequest::CULPRIT;
  failures.set_losses(failures.losses() + 1);
  if (!run.task.advance || !run.Open()) {
    // The task only brought queries and updates, whose callers are told. The run is not held up.
    if (is_culprit) ClearSuspicion(failures);
  } else if (is_culprit) {
    failures.set_crashes(failures.crashes() + 1);
    FailWorkflowTask(change, CrashFailure(loss), CrashBackoff(failures.crashes()));
  } else {
    change.StoreAttempt(kWorkflowTaskSeq, failures);
  }
  return is_culprit;
}

bool OnActivityLost(Transition& change, const pb::TaskRequest& loss) {
  Activity* activity = FindAttempt(change.run, loss.token());
  if (activity == nullptr || activity->attempt.deferred() || !IsFor(*activity, loss.session())) return false;
  pb::Attempt& attempt = activity->attempt;
  activity->offered = false;
  change.Touch(loss.token().seq());
  pb::Failure failure = MakeFailure(pb::Failure::WORKER_LOST, "", loss.loss());
  if (activity->request.session() != 0) {
    failure.set_non_retryable(true);
    FailAttempt(change, *activity, std::move(failure));
    return false;
  }
  if (!activity->Running()) return false;
  if (loss.blame() == pb::TaskRequest::UNSTARTED) {
    attempt.clear_session();
    StoreAttempt(change, *activity);
    if (activity->cancel_requested) FailAttempt(change, *activity, CanceledUnstarted());
    return false;
  }

  const Duration lived = change.now - FromMillis(attempt.start_time_ms());
  const bool is_culprit = loss.blame() == pb::TaskRequest::CULPRIT;
  if (is_culprit || (MayHaveCrashed(loss) && lived < kLongestSuspectAttempt)) {
    attempt.set_losses(attempt.losses() + 1);
    attempt.set_crashes(attempt.crashes() + (is_culprit ? 1 : 0));
    attempt.set_lived_ms(std::clamp(lived, Duration(1), kLongestSuspectAttempt).count());
  } else {
    ClearSuspicion(attempt);
  }
  FailAttempt(change, *activity, is_culprit ? CrashFailure(loss) : failure,
              is_culprit ? CrashBackoff(attempt.crashes()) : Duration());
  return is_culprit;
}

Duration ActivityIsolation(const pb::Attempt& attempt) {
  if (attempt.losses() < kLossesUntilIsolation) return {};
  return std::max(Duration(2 * attempt.lived_ms()), attempt.crashes() > 0 ? kCulpritIsolation : Duration());
}

void ClearSuspicion(pb::Attempt& attempt) {
  attempt.clear_losses();
  attempt.clear_crashes();
  attempt.clear_lived_ms();
}

}  // namespace swarmflow::history
