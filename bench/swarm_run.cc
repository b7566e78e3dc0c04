#include "bench/swarm_run.h"

#include <random>
#include <thread>

#include "common/metrics.h"

namespace swarmflow::bench {

void WriteLetters(const fs::path& file) {
  std::string text(1 << 20, ' ');
  std::ranges::generate(text, [random = std::minstd_rand(text.size())] mutable {
    return static_cast<char>('a' + (random() % 26));
  });
  WriteFile(file, text);
}

SwarmRun::SwarmRun(const fs::path& parent, training::Config config, int workers, bool separate_workflow)
    : folder_(parent),
      cluster_({.folder = folder_.Path(), .worker_flags = {"--cores", workers == 1 ? "2" : "1"}}),
      client_(cluster_.MakeClient()) {
  if (config.data.path.empty()) WriteLetters(config.data.path = folder_.Path() / "text");
  config.data.validation_fraction = 0;
  config.checkpoint.dir = folder_.Path() / "checkpoints";
  if (separate_workflow) cluster_.StartWorker("workflows", {"--roles", "workflows"});
  for (int i = 1; i <= workers; ++i)
    cluster_.StartWorker(std::format("w{}", i),
                         {"--roles", separate_workflow ? "stages" : "workflows,stages"});
  cluster_.AwaitWorkers();
  client_.Start(training::kTrain, {config},
                {.id = "run", .task_queue = std::string(training::kDefaultTaskQueue)});
}

Series SwarmRun::Follow(std::int64_t first,
                        const std::function<void(const training::Progress&, double)>& observe,
                        Duration interval) {
  Series series;
  for (Stopwatch watch; progress_.status == "running"; std::this_thread::sleep_for(interval)) {
    const std::int64_t before = std::exchange(progress_, training::GetProgress(client_, "run")).step;
    if (progress_.step < first) continue;
    if (series.points.empty()) watch = {};
    if (progress_.step != before) series.points.emplace_back(watch.Seconds(), progress_.step - first);
    if (observe) observe(progress_, watch.Seconds());
  }
  if (progress_.status != "completed")
    throw std::runtime_error("the run did not complete: " + progress_.message.value_or(""));
  return series;
}

}  // namespace swarmflow::bench
