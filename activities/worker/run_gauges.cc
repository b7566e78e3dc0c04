#include "activities/worker/run_gauges.h"

#include <condition_variable>

#include "common/log.h"
#include "common/metrics.h"
#include "swarmflow/training/workflow.h"
#include "training_sdk/runs.h"

namespace swarmflow::training {
namespace {

constexpr std::chrono::seconds kGaugeInterval{2};
constexpr std::uint32_t kMaxRunsShown = 100;

struct RunGauge {
  Gauge gauge;
  std::optional<double> (*read)(const Progress&);
};

template <auto Field>
std::optional<double> FieldOf(const Progress& run) {
  return std::optional(run.*Field).transform([](auto value) { return static_cast<double>(value); });
}

const std::array<RunGauge, 7> kRunGauges = {{
    {{"swarmflow_training_step", "Updates that the run's weights hold"}, FieldOf<&Progress::step>},
    {{"swarmflow_training_loss", "The last step's loss"}, FieldOf<&Progress::loss>},
    {{"swarmflow_training_validation_loss", "The last validation's loss"},
     FieldOf<&Progress::validation_loss>},
    {{"swarmflow_training_tokens_per_second", "As in `train describe`"},
     FieldOf<&Progress::tokens_per_second>},
    {{"swarmflow_training_recoveries", "Failures that the run has come through"},
     FieldOf<&Progress::recoveries>},
    {{"swarmflow_training_steps_recomputed", "Updates made again after weights were lost"},
     FieldOf<&Progress::steps_recomputed>},
    {{"swarmflow_training_paused", "1 while the run is paused"},
     [](const Progress& run) { return std::optional(run.status == "paused" ? 1.0 : 0.0); }},
}};

void ShowOnce(const Client& client, const std::string& space, const std::string& task_queue) {
  std::vector<Progress> runs;
  for (const std::string& id : ListTrainings(client, {RunStatus::kRunning}, kMaxRunsShown, task_queue))
    runs.push_back(DescribeTraining(client, id).progress);
  for (const auto& [gauge, read] : kRunGauges) {
    std::map<Labels, double> series;
    for (const Progress& run : runs) {
      if (const auto value = read(run)) series[{{"namespace", space}, {"run", run.id}}] = *value;
    }
    gauge.Show(series);
  }
}

}  // namespace

std::jthread ShowRunGauges(ClientOptions options, std::string task_queue) {
  options.patience = {};
  return std::jthread(
      [options = std::move(options), task_queue = std::move(task_queue)](const std::stop_token& stop) {
        const Client client(options);
        std::mutex mutex;
        std::unique_lock lock(mutex);
        do {
          try {
            ShowOnce(client, options.namespace_name, task_queue);
          } catch (const std::exception& error) {
            Log().debug("the runs' gauges keep their old values: {}", error.what());
          }
        } while (!std::condition_variable_any().wait_for(lock, stop, kGaugeInterval,
                                                         [&] { return stop.stop_requested(); }));
      });
}

}  // namespace swarmflow::training
