#include "worker_sdk/worker/workflow_cache.h"

#include "common/check.h"
#include "common/contracts/limits.h"
#include "common/log.h"
#include "common/metrics.h"
#include "worker_sdk/client/convert.h"

namespace swarmflow::internal {
namespace {

const Counter kReplays("swarmflow_replays_total",
                       "Workflow tasks for which a run was replayed from its history", {Labels()});
const Counter kTaskFailures("swarmflow_workflow_task_failures_total",
                            "Workflow tasks that failed in this worker", {Labels()});

std::vector<LocalTask> LocalTasksOf(const Replayer& run, const pb::Report& report) {
  std::vector<LocalTask> local;
  for (const pb::Event& command : report.workflow().commands()) {
    const pb::ActivityScheduled& request = command.activity_scheduled();
    // A local attempt is made again if its task is lost, which an only attempt must never be.
    if (!request.local() || request.session() != 0 || request.retry().maximum_attempts() == 1 ||
        (!request.task_queue().empty() && request.task_queue() != run.Info().task_queue))
      continue;
    auto& [task, limit] = local.emplace_back(pb::Task(), run.GetOrigin().task_timeout / 2);
    for (const std::int64_t timeout : {request.start_to_close_ms(), request.schedule_to_close_ms()}) {
      if (timeout > 0) limit = std::min(limit, Duration(timeout));
    }
    pb::TaskToken& token = *task.mutable_token() = report.token();
    token.set_seq(request.seq());
    token.set_attempt(1);
    pb::ActivityTask& body = *task.mutable_activity();
    body.set_activity_type(request.activity_type());
    *body.mutable_input() = request.input();
    (*body.mutable_headers() = ToProto(run.Info().headers)).MergeFrom(request.headers());
    body.set_occurrence(request.occurrence());
    body.set_original_run_id(run.GetOrigin().run_id);
  }
  return local;
}

}  // namespace

DoneTask WorkflowCache::Execute(const pb::Task& task, ProgressCounter* pulse) {
  ProgressCounter unwatched;
  ProgressCounter& beat = pulse != nullptr ? *pulse : unwatched;
  const pb::TaskToken& token = task.token();
  DoneTask done;
  pb::Report& report = done.report;
  *report.mutable_token() = token;
  try {
    std::unique_ptr<Replayer> run = Take(token.run_id());
    if (!run || !CatchUp(*run, task, beat)) {
      run = std::make_unique<Replayer>(functions_, /*compare_inputs=*/false, options_.interceptors);
      const Events& at_hand = task.workflow().events();
      if (at_hand.empty() || at_hand.begin()->id() > 1) kReplays.Add();
      SWARMFLOW_CHECK(CatchUp(*run, task, beat));
    }
    ++beat;
    pb::WorkflowTaskResult& result = *report.mutable_workflow() = run->RunLive(task.workflow());
    ++beat;
    if (const std::size_t size = result.ByteSizeLong(); size > kMaxTaskResultBytes) {
      throw std::length_error(
          TooLargeMessage("what the workflow asks for at one time", size, kMaxTaskResultBytes));
    }
    if (const auto function = functions_.find(run->Info().workflow_type);
        function != functions_.end() && function->second.pinned)
      result.set_pin_to_build(options_.build_id);
    if (!run->Closed()) {
      if (!task.workflow().follows_failure()) done.local = LocalTasksOf(*run, report);
      Keep(token.run_id(), std::move(run));
    } else if (!result.commands().empty()) {
      done.on_accepted = RunEndNotice(*run, *result.commands().rbegin());
    }
  } catch (...) {
    *report.mutable_failure() = ToProto(std::current_exception());
    kTaskFailures.Add();
    Log({{"workflow_id", token.workflow_id()}, {"run_id", token.run_id()}})
        .warn("a task of workflow {} failed: {}", token.workflow_id(), report.failure().message());
  }
  return done;
}

Callback<> WorkflowCache::RunEndNotice(const Replayer& run, const pb::Event& closing) const {
  // The code of a run that is migrated never begins.
  if (options_.interceptors.empty() || run.Info().run_id.empty()) return nullptr;
  RunEnd end{run.GetOrigin().start_time, static_cast<RunStatus>(StatusAfter(closing))};
  if (closing.has_workflow_failed()) end.failure = FromProto(closing.workflow_failed().failure());
  return [interceptors = options_.interceptors, info = run.Info(), end = std::move(end)] {
    for (const std::shared_ptr<Interceptor>& each : interceptors) each->OnRunEnd(info, end);
  };
}

bool WorkflowCache::CatchUp(Replayer& run, const pb::Task& task, ProgressCounter& pulse) const {
  const std::int64_t through = task.workflow().through_event_id();
  const Events& at_hand = task.workflow().events();
  while (run.LastEventId() < through) {
    const std::int64_t before = run.LastEventId();
    const bool reach = !at_hand.empty() && at_hand.begin()->id() <= before + 1;
    const Events page = reach ? Events() : read_history_(task.token(), before);
    for (const pb::Event& event : reach ? at_hand : page) {
      if (event.id() != run.LastEventId() + 1 || event.id() > through) continue;
      ++pulse;
      const bool in_step = run.Feed(event);
      ++pulse;
      if (!in_step) return false;
    }
    if (run.LastEventId() == before)
      throw std::runtime_error(std::format("the server has no event {}", before + 1));
  }
  return run.LastEventId() == through && !run.AheadOfHistory();
}

std::unique_ptr<Replayer> WorkflowCache::Take(const std::string& run_id) {
  const std::scoped_lock lock(mutex_);
  const auto node = by_run_id_.extract(run_id);
  if (!node) return nullptr;
  std::unique_ptr<Replayer> run = std::move(node.mapped()->second);
  runs_.erase(node.mapped());
  return run;
}

void WorkflowCache::Keep(const std::string& run_id, std::unique_ptr<Replayer> run) {
  std::list<Entry> evicted;  // Destroyed without the lock, since that runs users' destructors.
  const std::scoped_lock lock(mutex_);
  if (by_run_id_.contains(run_id)) return;
  by_run_id_[run_id] = runs_.emplace(runs_.end(), run_id, std::move(run));
  if (runs_.size() <= options_.capacity) return;
  by_run_id_.erase(runs_.front().first);
  evicted.splice(evicted.end(), runs_, runs_.begin());
}

void WorkflowCache::Clear() {
  const std::scoped_lock lock(mutex_);
  by_run_id_.clear();
  runs_.clear();
}

}  // namespace swarmflow::internal
