#include "workflows/round.h"

#include <algorithm>
#include <format>

#include "common/time.h"

namespace swarmflow::training {

Task<> Round::Finish(Duration stall) {
  std::vector<Future<void>> futures;
  for (const Pending& pending : pending_) futures.push_back(pending.done);
  const Future<void> all = WhenAll(futures);
  const auto ready = [](const Pending& pending) { return pending.done.Ready(); };

  for (std::ptrdiff_t ended = 0; !all.Ready();) {
    const Future<void> timer = context_.Sleep(stall);
    co_await WhenAny(all, timer);
    timer.Cancel();
    const std::ptrdiff_t ended_before = std::exchange(ended, std::ranges::count_if(pending_, ready));
    if (all.Ready() || ended > ended_before) continue;

    const Pending& oldest = *std::ranges::find_if_not(pending_, ready);
    for (const Future<void>& future : futures) future.Cancel();
    throw ApplicationError(
        {.type = "Stalled",
         .message =
             std::format("nothing ended for {} (placement.stall_seconds), with {} waiting on worker {}",
                         FormatDuration(stall), oldest.activity, oldest.worker)});
  }

  for (const Pending& pending : pending_) {
    try {
      if (pending.done.Ready()) pending.done.Get();
    } catch (const ActivityError& error) {
      for (const Future<void>& future : futures) future.Cancel();
      Failure cause = error.Cause();
      if (cause.kind == Failure::Kind::kWorkerLost) {
        cause.message = std::format("worker {} was lost", pending.worker);
      } else {
        cause.message = std::format("worker {}: {}", pending.worker, cause.message);
      }
      throw FailureError(std::move(cause));
    }
  }
}

}  // namespace swarmflow::training
