#include "bench/swarm.h"

#include <random>
#include <set>
#include <thread>

#include "bench/plot.h"
#include "cli/local_cluster.h"
#include "common/metrics.h"
#include "swarmflow/training.h"

namespace swarmflow::bench {
namespace {

using namespace std::chrono_literals;
using training::Config;
using training::Progress;

constexpr int kWorkers = 4;
constexpr std::int64_t kUntimedSteps = 2;
constexpr std::int64_t kTimedSteps = 30;

// A run on four workers of one core each. Another process runs the workflow, except where it is to be killed
// too.
class SwarmRun {
 public:
  SwarmRun(const fs::path& parent, Config config, bool separate_workflow)
      : folder_(parent),
        cluster_({.folder = folder_.Path(), .worker_flags = {"--cores", "1"}}),
        client_(cluster_.MakeClient()) {
    std::string text(1 << 20, ' ');
    std::ranges::generate(text, [random = std::minstd_rand(config.seed)] mutable {
      return static_cast<char>('a' + (random() % 26));
    });
    WriteFile(config.data.path = folder_.Path() / "text", text);
    config.data.validation_fraction = 0;
    config.checkpoint.dir = folder_.Path() / "checkpoints";
    if (separate_workflow) cluster_.StartWorker("workflows", {"--roles", "workflows"});
    for (int i = 1; i <= kWorkers; ++i)
      cluster_.StartWorker(std::format("w{}", i),
                           {"--roles", separate_workflow ? "stages" : "workflows,stages"});
    cluster_.AwaitWorkers();
    client_.Start(training::kTrain, {config},
                  {.id = "run", .task_queue = std::string(training::kDefaultTaskQueue)});
  }

  // Gives the time at which each step from `first` on was seen. `observe` gets each look, and its time.
  Series Follow(std::int64_t first, const std::function<void(const Progress&, double)>& observe = nullptr) {
    Series series;
    for (Stopwatch watch; progress_.status == "running"; std::this_thread::sleep_for(20ms)) {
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

  cli::LocalCluster& Cluster() { return cluster_; }
  [[nodiscard]] const Progress& Last() const { return progress_; }

 private:
  ScratchFolder folder_;
  cli::LocalCluster cluster_;
  Client client_;
  Progress progress_;
};

double SecondsPerStep(const Series& series) {
  return series.points.back().first / series.points.back().second;
}

void ExpectSameWeights(const Progress& one, const Progress& other) {
  if (one.weights_sha256 != other.weights_sha256)
    throw std::runtime_error("two runs ended in different weights");
}

// Kills a worker at a random moment of one step in each `interval`, and starts another at once. A kill that
// is due waits until the last has been repaired.
class Killer {
 public:
  Killer(SwarmRun& run, std::int64_t interval, double step_seconds)
      : run_(run), interval_(interval), step_seconds_(step_seconds) {}

  void operator()(const Progress& progress, double now) {
    const std::int64_t step = progress.step - kUntimedSteps;
    std::set<std::string> placed;
    for (const Progress::Stage& stage : progress.stages) placed.insert_range(stage.workers);
    auto& workers = run_.Cluster().Workers();
    if (step >= kTimedSteps || !std::ranges::equal(placed, workers | std::views::keys)) return;
    if (!due_ && step >= next_step_) due_ = now + (std::uniform_real_distribution()(random_) * step_seconds_);
    if (!due_ || now < *due_) return;

    workers.erase(std::next(workers.begin(), static_cast<int>(random_() % kWorkers)));
    kills.emplace_back(now, step);
    run_.Cluster().StartWorker(std::format("w{}", kWorkers + kills.size()));
    due_.reset();
    next_step_ = StepOf(std::ssize(kills));
  }

  std::vector<Series::Point> kills;

 private:
  std::int64_t StepOf(std::int64_t kill) {
    return (kill * interval_) + static_cast<std::int64_t>(random_() % interval_);
  }

  SwarmRun& run_;
  const std::int64_t interval_;
  const double step_seconds_;
  std::mt19937 random_{static_cast<unsigned>(interval_)};
  std::int64_t next_step_ = StepOf(0);
  std::optional<double> due_;
};

}  // namespace

nlohmann::ordered_json MeasureFaults(const fs::path& folder, const fs::path& plot) {
  Config config{.batch = {.microbatch_size = 32},
                .checkpoint = {.every_steps = 20},
                .placement = {.replicas = 2},
                .steps = kUntimedSteps + 4};
  const double trial = SecondsPerStep(SwarmRun(folder, config, false).Follow(kUntimedSteps));
  config.batch.microbatch_size = std::max(std::llround(32 * 2 / trial), 1LL);
  config.steps = kUntimedSteps + kTimedSteps;

  std::optional<SwarmRun> run(std::in_place, folder, config, false);
  std::vector all = {run->Follow(kUntimedSteps)};
  const Progress undisturbed = run->Last();
  const double step_seconds = SecondsPerStep(all.front());
  all.front().name = "No faults";
  nlohmann::ordered_json figures{
      {"peer", "swarmflow"},
      {"workload", "faults"},
      {"n", kTimedSteps},
      {"s_per_step", step_seconds},
      {"tokens_per_s", static_cast<double>(config.TokensPerStep()) / step_seconds}};
  for (const std::int64_t interval : {5, 1}) {
    Killer killer(run.emplace(folder, config, false), interval, step_seconds);
    Series& series = all.emplace_back(run->Follow(kUntimedSteps, std::ref(killer)));
    ExpectSameWeights(run->Last(), undisturbed);
    const double kept = step_seconds / SecondsPerStep(series);
    series.marks = killer.kills;
    series.name = std::format("{} kills (dots): {:.0f}% of the speed", killer.kills.size(), 100 * kept);
    figures[std::format("kept_with_kill_every_{}", interval)] = kept;
    figures[std::format("kills_every_{}", interval)] = killer.kills.size();
    figures[std::format("steps_recomputed_every_{}", interval)] = run->Last().steps_recomputed;
  }
  if (!plot.empty()) WriteFile(plot, LinePlot("seconds", "steps", all));
  return figures;
}

nlohmann::ordered_json MeasureStraggler(const fs::path& folder) {
  constexpr std::int64_t kStepsToSettle = 12;
  Config config{.model = {.layers = 12}, .batch = {.microbatches = 16}, .steps = kStepsToSettle + 8};
  nlohmann::ordered_json figures{{"peer", "swarmflow"}, {"workload", "straggler"}};
  std::vector<Progress> ends;
  for (const auto& [balance, name] : {std::pair(training::Balance::kEven, "s_per_step_even"),
                                      {training::Balance::kMeasured, "s_per_step"}}) {
    config.placement.balance = balance;
    SwarmRun run(folder, config, true);
    // It runs for one fifth of the time.
    const std::jthread brake([slowed = run.Cluster().Workers().at("w2").get()](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        slowed->Signal(SIGSTOP);
        std::this_thread::sleep_for(20ms);
        slowed->Signal(SIGCONT);
        std::this_thread::sleep_for(5ms);
      }
    });
    figures[name] = SecondsPerStep(run.Follow(kStepsToSettle));
    ends.push_back(run.Last());
  }
  ExpectSameWeights(ends.front(), ends.back());
  figures["speedup"] = figures["s_per_step_even"].get<double>() / figures["s_per_step"].get<double>();
  return figures;
}

}  // namespace swarmflow::bench
