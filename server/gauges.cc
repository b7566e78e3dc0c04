#include "server/gauges.h"

#include "common/metrics.h"

namespace swarmflow::server {
namespace {

const Gauge kServing("swarmflow_serving", "1 while this server is a member of its cluster");
const Gauge kShardsOwned("swarmflow_shards_owned", "Shards that this server holds");
const Gauge kShardsUnowned("swarmflow_shards_unowned", "Shards that no server holds");
const Gauge kCachedWorkflows("swarmflow_cached_workflows", "Workflows in this server's memory");
const Gauge kWorkers("swarmflow_workers", "Workers connected to this server's task queues");
const Gauge kBacklog("swarmflow_backlog_tasks", "Tasks that wait for a worker, in memory or in the database");
const Gauge kBacklogAge("swarmflow_backlog_age_seconds", "How long the oldest of them has waited");

PostgresCatalog::Backlogs LongestQueues(const matching::TaskQueues& queues) {
  std::vector<std::pair<QueueKey, pb::DescribeTaskQueueResponse::Backlog>> all;
  for (const QueueKey& key : queues.Keys()) all.emplace_back(key, queues.Describe(key));
  std::ranges::stable_sort(all, std::greater(), [](const auto& entry) { return entry.second.tasks(); });
  return {std::from_range, all | std::views::take(kMaxQueuesShown)};
}

}  // namespace

void ShowGauges(Router* router, const PostgresCatalog::Backlogs& parked, TimePoint now) {
  HistoryHost* history = router != nullptr ? router->History() : nullptr;
  MatchingHost* matching = router != nullptr ? router->Matching() : nullptr;
  const auto by_service = [](auto of_history, auto of_matching) {
    return std::map<Labels, double>{{Labels{{"service", "history"}}, static_cast<double>(of_history)},
                                    {Labels{{"service", "matching"}}, static_cast<double>(of_matching)}};
  };
  kServing.Set(router != nullptr ? 1 : 0);
  kShardsOwned.Show(by_service(history != nullptr ? history->GetShardLease().shards.size() : 0,
                               matching != nullptr ? matching->GetShardLease().shards.size() : 0));
  kShardsUnowned.Show(router != nullptr
                          ? by_service(router->View().Unowned(kHistory), router->View().Unowned(kMatching))
                          : std::map<Labels, double>());
  kCachedWorkflows.Set(history != nullptr ? static_cast<double>(history->Service().Cache().Size()) : 0);
  kWorkers.Set(matching != nullptr ? static_cast<double>(matching->Service().Connected()) : 0);

  std::map<Labels, double> tasks;
  std::map<Labels, double> ages;
  const auto add = [&](const PostgresCatalog::Backlogs& backlogs, const char* place) {
    for (const auto& [queue, backlog] : backlogs) {
      const Labels labels{{"namespace", queue.space},
                          {"task_queue", queue.name},
                          {"task", queue.workflow ? "workflow" : "activity"},
                          {"place", place}};
      tasks[labels] = static_cast<double>(backlog.tasks());
      ages[labels] =
          backlog.tasks() == 0 ? 0 : static_cast<double>(ToMillis(now) - backlog.oldest_time_ms()) / 1000;
    }
  };
  add(parked, "database");
  if (matching != nullptr) add(LongestQueues(matching->Service().Queues()), "memory");
  kBacklog.Show(tasks);
  kBacklogAge.Show(ages);
}

}  // namespace swarmflow::server
