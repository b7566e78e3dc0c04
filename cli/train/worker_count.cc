#include "cli/train/worker_count.h"

#include "training_sdk/contract.h"
#include "workflows/placement/planner.h"

namespace swarmflow::cli {

std::optional<WorkerCount> FewestWorkers(training::Config config, const training::Manifest& model,
                                         const WorkerSize& size) {
  config.placement.replicas = 1;
  training::Candidate worker{.memory_bytes = size.memory_bytes, .host_memory_bytes = UINT64_MAX};
  const bool on_cpu = size.hardware == training::Hardware::kCpu;
  worker.worker.set_cores(on_cpu ? size.cores : training::kAcceleratorThreads);
  worker.worker.set_speed(on_cpu ? 1 : training::kAcceleratorSpeed);
  const v1::Plan nothing;
  training::Planner planner{config, model, {}, nothing};
  std::optional<v1::Plan> plan;
  while (!plan && planner.candidates.size() < model.layers.size()) {
    worker.worker.set_session(planner.candidates.size() + 1);
    planner.candidates.push_back(worker);
    plan = planner.Make();
  }
  if (!plan) return std::nullopt;

  WorkerCount count{.recomputes = plan->pipelines(0).stages(0).recompute()};
  if (count.recomputes) config.model.backward = training::BackwardMode::kRecompute;
  const training::StageMemory memory(config, model, size.hardware);
  for (const v1::StagePlan& stage : training::StagesOf(*plan)) {
    const auto first = static_cast<int>(stage.first_layer());
    const auto end = static_cast<int>(stage.end_layer());
    ++count.workers;
    count.memory_bytes =
        std::max(count.memory_bytes, memory.Needed(first, end, stage.window(), worker.Slots(config)));
    count.snapshot_bytes = std::max(count.snapshot_bytes, memory.Snapshot(first, end));
  }
  return count;
}

}  // namespace swarmflow::cli
