#include "worker_sdk/workflow_cache.h"

#include "common/check.h"
#include "common/limits.h"
#include "common/log.h"
#include "worker_sdk/convert.h"

namespace swarmflow::internal {

pb::Report WorkflowCache::Execute(const pb::Task& task) {
  const pb::TaskToken& token = task.token();
  pb::Report report;
  *report.mutable_token() = token;
  try {
    std::unique_ptr<Replayer> run = Take(token.run_id());
    if (!run || !CatchUp(*run, task)) {
      run = std::make_unique<Replayer>(functions_, WorkflowInfo{token.workflow_id(), token.run_id()});
      SWARMFLOW_CHECK(CatchUp(*run, task));
    }
    pb::WorkflowTaskResult& result = *report.mutable_workflow();
    if (task.workflow().advance()) {
      for (pb::Event& command : run->RunLive()) *result.add_commands() = std::move(command);
    }
    for (const pb::Query& query : task.workflow().queries())
      *result.add_answers() = run->GetRuntime().Answer(query);
    if (const std::size_t size = result.ByteSizeLong(); size > kMaxTaskResultBytes) {
      throw std::length_error(
          TooLargeMessage("what the workflow asks for at one time", size, kMaxTaskResultBytes));
    }
    if (!run->GetRuntime().Closed()) Keep(token.run_id(), std::move(run));
  } catch (...) {
    *report.mutable_failure() = ToProto(std::current_exception());
    Log().warn("a task of workflow {} failed: {}", token.workflow_id(), report.failure().message());
  }
  return report;
}

bool WorkflowCache::CatchUp(Replayer& run, const pb::Task& task) const {
  const std::int64_t through = task.workflow().through_event_id();
  const Events& at_hand = task.workflow().events();
  while (run.LastEventId() < through) {
    const std::int64_t before = run.LastEventId();
    const bool reach = !at_hand.empty() && at_hand.begin()->id() <= before + 1;
    const Events page = reach ? Events() : read_history_(task.token(), before);
    for (const pb::Event& event : reach ? at_hand : page) {
      if (event.id() == run.LastEventId() + 1 && event.id() <= through && !run.Feed(event)) return false;
    }
    if (run.LastEventId() == before)
      throw std::runtime_error(std::format("the server has no event {}", before + 1));
  }
  return run.LastEventId() == through && !run.AheadOfHistory();
}

std::unique_ptr<Replayer> WorkflowCache::Take(const std::string& run_id) {
  const auto node = by_run_id_.extract(run_id);
  if (!node) return nullptr;
  std::unique_ptr<Replayer> run = std::move(node.mapped()->second);
  runs_.erase(node.mapped());
  return run;
}

void WorkflowCache::Keep(const std::string& run_id, std::unique_ptr<Replayer> run) {
  by_run_id_[run_id] = runs_.emplace(runs_.end(), run_id, std::move(run));
  if (runs_.size() > capacity_) Take(std::string(runs_.front().first));
}

}  // namespace swarmflow::internal
