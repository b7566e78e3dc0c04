#include "worker_sdk/worker/workflow_threads.h"

#include "common/log.h"

namespace swarmflow::internal {
namespace {

// The watcher counts its checks, and not elapsed time, so that a process that was frozen does not blame its
// workflows when it wakes.
constexpr int kLooksUntilBlocked = 10;
constexpr std::ptrdiff_t kMaxBlockedThreads = 64;

}  // namespace

WorkflowThreads::WorkflowThreads(WorkflowCache& cache, HeldTasks& tasks, Duration blocked_after,
                                 std::function<void(DoneTask)> report)
    : cache_(cache), tasks_(tasks), blocked_after_(blocked_after), report_(std::move(report)) {
  if (blocked_after_ > Duration(0))
    watcher_ = std::jthread([this](const std::stop_token& stop) { Watch(stop); });
}

void WorkflowThreads::Submit(pb::Task task) {
  pool_.Submit([this, task = std::move(task)] { Execute(task); });
}

void WorkflowThreads::Execute(const pb::Task& task) {
  std::unique_lock lock(mutex_);
  const auto same_run = [&](const Running& other) {
    return other.blocked && other.token.run_id() == task.token().run_id();
  };
  if (std::ranges::any_of(running_, same_run)) {  // Trying again would only lose another thread.
    ReportBlocked(task.token());
    return;
  }
  const auto running = running_.emplace(running_.end(), task.token());
  lock.unlock();
  report_(cache_.Execute(task, &running->pulse));
  lock.lock();
  const bool was_blocked = running->blocked;
  running_.erase(running);
  if (was_blocked) ResizePool();
}

void WorkflowThreads::Watch(const std::stop_token& stop) {
  std::condition_variable_any wake;
  std::unique_lock lock(mutex_);
  while (!wake.wait_for(lock, stop, std::max(blocked_after_ / kLooksUntilBlocked, Duration(1)),
                        [&] { return stop.stop_requested(); })) {
    for (Running& running : running_) {
      const std::uint64_t pulse = running.pulse;
      running.stalled_checks = pulse % 2 == 1 && std::exchange(running.last_pulse, pulse) == pulse
                                   ? running.stalled_checks + 1
                                   : 0;
      if (running.stalled_checks < kLooksUntilBlocked || std::exchange(running.blocked, true)) continue;
      Log().error("the code of workflow {} has held its thread for {}", running.token.workflow_id(),
                  FormatDuration(blocked_after_));
      ReportBlocked(running.token);
      ResizePool();
    }
  }
}

void WorkflowThreads::ReportBlocked(const pb::TaskToken& token) {
  pb::Report report;
  *report.mutable_token() = token;
  *report.mutable_failure() = MakeFailure(
      pb::Failure::APPLICATION, "WorkflowBlocked",
      std::format(
          "the workflow's code held its thread for {} without a co_await that waits; move sleeps, locks, "
          "I/O and long computations into activities",
          FormatDuration(blocked_after_)));
  tasks_.Report(std::move(report));
}

void WorkflowThreads::ResizePool() {
  pool_.SetLimit(1 + std::min(std::ranges::count_if(running_, &Running::blocked), kMaxBlockedThreads));
}

}  // namespace swarmflow::internal
