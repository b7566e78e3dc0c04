// The stage host with LibTorch as its backend.
#include "activities/backends/libtorch/allocator.h"
#include "activities/backends/libtorch/device.h"
#include "activities/backends/libtorch/models/layer.h"
#include "activities/backends/libtorch/torch_backend.h"
#include "activities/worker/worker_program.h"

int swarmflow::models::RunWorker(int argc, char** argv, std::map<std::string, Model> models) {
  training::PrepareProcess();
  training::SetCustomModels(std::move(models));
  const auto open = [](const std::vector<std::string>& names) {
    training::Backends backends;
    for (const training::Device& device : training::OpenDevices(names))
      backends.push_back(std::make_shared<training::TorchBackend>(device));
    return backends;
  };
  return training::RunWorkerProgram(
      {.name = "swarmflow-worker",
       .summary = "A Swarmflow worker: runs training workflows, and the stages that they place on it.",
       .device_help = "Where to compute: cpu, cuda:N, several with commas between, or cuda for every GPU",
       .default_devices = {"cpu"},
       .default_roles = {"workflows", "stages"},
       .open = open},
      argc, argv);
}
