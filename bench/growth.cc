#include <thread>

#include "bench/engine.h"
#include "common/metrics.h"

namespace swarmflow::bench {
namespace {

// Each gives the seconds that one item takes.

double FanOutCost(const EngineBench& engine, int size) {
  const Stopwatch watch;
  engine.Run(kFanOut, size);
  return watch.Seconds() / size;
}

// No worker keeps a closed run, so a query makes one fetch and replay all of it.
double ReplayCost(const EngineBench& engine, int events) {
  const std::string id =
      engine.Run(kPipeline, (events + (3 * kActivitiesInStep) - 1) / (3 * kActivitiesInStep));
  const Stopwatch watch;
  std::ignore = engine.GetClient().Ask(id, kWaits);
  const double seconds = watch.Seconds();
  return seconds / static_cast<double>(engine.GetClient().Describe(id).history_events);
}

// Of an activity in a chain, on a queue that all the workers serve.
double WorkersCost(const EngineBench& engine, int workers) {
  constexpr int kLength = 1000;
  const auto await = [&](int count) {
    while (std::ssize(engine.GetClient().Workers()) != count + 1) std::this_thread::sleep_for(Duration(100));
  };
  std::unique_ptr<Process> more = engine.StartWorkers("activities", workers - 1);
  await(workers);
  engine.Run(kChain, kLength);  // A worker starts its first thread with its first task.
  const Stopwatch watch;
  engine.Run(kChain, kLength);
  const double seconds = watch.Seconds();
  more.reset();
  await(1);
  return seconds / kLength;
}

// Of a run in a list. The rows are written directly, with one in ten of a second type and one in a hundred
// failed.
double ListCost(const EngineBench& engine, int runs) {
  engine.Sql(std::format(R"sql(
    INSERT INTO swarmflow.runs (run_id, namespace, workflow_id, generation, chain_id, shard, workflow_type,
                                task_queue, status, start_ms, close_ms)
    SELECT uuidv7(), 'default', 'old-' || i, 1, uuidv7(), i % 64, CASE i % 10 WHEN 0 THEN 'Rare' ELSE 'Usual' END,
           'old', CASE i % 100 WHEN 1 THEN 2 ELSE 1 END, i, i + 1
    FROM generate_series((SELECT count(*) + 1 FROM swarmflow.runs), {}) AS i)sql",
                         runs));
  engine.Sql("CHECKPOINT");  // Writing the rows out is not a cost of listing them.
  const std::array filters = {RunFilter(), RunFilter{.workflow_type = "Rare"},
                              RunFilter{.statuses = {RunStatus::kFailed}}};
  std::size_t listed = 0;
  const Stopwatch watch;
  for (int repeat = 0; repeat < 30; ++repeat) {
    for (const RunFilter& filter : filters) {
      RunPage page;
      for (int turn = 0; turn < 9; ++turn)
        listed += (page = engine.GetClient().List(filter, 100, page.next_page_token)).runs.size();
    }
  }
  return watch.Seconds() / static_cast<double>(listed);
}

}  // namespace

Figures MeasureGrowth(const fs::path& folder, const std::string& name, int runs) {
  const auto [cost, size] = std::map<std::string, std::pair<double (*)(const EngineBench&, int), int>>{
      {"growth-fanout", {FanOutCost, 1000}},
      {"growth-replay", {ReplayCost, 5000}},
      {"growth-workers", {WorkersCost, 100}},
      {"growth-list",
       {ListCost, 100'000}}}.at(name);
  const EngineBench small(folder);
  const EngineBench large(folder);
  return Medians(runs, [&](int /*run*/) {
    const double before = cost(small, size);
    const double after = cost(large, 10 * size);
    return Figures{{"n", size},
                   {"us_per_item", 1e6 * before},
                   {"us_per_item_at_ten_times", 1e6 * after},
                   {"ratio", after / before}};
  });
}

}  // namespace swarmflow::bench
