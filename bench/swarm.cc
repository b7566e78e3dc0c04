#include "bench/swarm.h"

#include <random>
#include <set>
#include <thread>

#include "bench/swarm_run.h"

namespace swarmflow::bench {
namespace {

using namespace std::chrono_literals;
using training::Config;
using training::Progress;

constexpr int kWorkers = 4;
constexpr int kReplicas = 2;
constexpr std::int64_t kUntimedSteps = 2;
constexpr std::int64_t kTimedSteps = 50;

double SecondsPerStep(const Series& series) {
  return series.points.back().first / series.points.back().second;
}

void ExpectSameWeights(const Progress& one, const Progress& other) {
  if (one.weights_sha256 != other.weights_sha256)
    throw std::runtime_error("two runs ended in different weights");
}

// Kills a worker at a random moment of one step in each `interval`, and starts another at once. A kill that
// is due waits until the last has been repaired, so that every layer has its replicas again.
class Killer {
 public:
  Killer(SwarmRun& run, std::int64_t interval, double step_seconds)
      : run_(run), interval_(interval), step_seconds_(step_seconds) {}

  void operator()(const Progress& progress, double now) {
    const std::int64_t step = progress.step - kUntimedSteps;
    std::set<std::string> placed;
    for (const Progress::Stage& stage : progress.stages) {
      if (stage.workers.size() < kReplicas) return;
      placed.insert_range(stage.workers);
    }
    auto& workers = run_.Cluster().Workers();
    if (step >= kTimedSteps || !std::ranges::includes(workers | std::views::keys, placed)) return;
    if (!due_ && step >= next_step_) due_ = now + (std::uniform_real_distribution()(random_) * step_seconds_);
    if (!due_ || now < *due_) return;

    workers.erase(*std::next(placed.begin(), static_cast<int>(random_() % placed.size())));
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
  Config config{.batch = {.microbatch_size = 96},
                .checkpoint = {.every_steps = 20},
                .placement = {.replicas = kReplicas},
                .steps = kUntimedSteps + 4};
  const double trial = SecondsPerStep(SwarmRun(folder, config, kWorkers, false).Follow(kUntimedSteps));
  config.batch.microbatch_size = std::max(std::llround(96 * 2 / trial), 1LL);
  config.steps = kUntimedSteps + kTimedSteps;

  std::optional<SwarmRun> run(std::in_place, folder, config, kWorkers, false);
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
    Killer killer(run.emplace(folder, config, kWorkers, false), interval, step_seconds);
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
    SwarmRun run(folder, config, kWorkers, true);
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
