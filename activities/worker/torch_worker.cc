// The stage host with LibTorch as its backend.
#include "activities/backends/libtorch/allocator.h"
#include "activities/backends/libtorch/models/layer.h"
#include "activities/backends/libtorch/torch_backend.h"
#include "activities/worker/worker_program.h"

int swarmflow::models::RunWorker(int argc, char** argv, std::map<std::string, Model> models) {
  training::PrepareProcess();
  training::SetCustomModels(std::move(models));
  return training::RunTorchWorker(training::OpenTorchBackends, argc, argv);
}
