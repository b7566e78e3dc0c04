#include "activities/backends/libtorch/allocator.h"
#include "activities/backends/libtorch/models/layer.h"
#include "activities/backends/libtorch/torch_backend.h"
#include "activities/backends/module.h"

// The main function of a worker with models of its own, which CMakeLists.txt renames.
[[gnu::weak]] int SwarmflowModelsMain(int argc, char** argv);

// The host is running already, so here it only takes the models.
int swarmflow::models::RunWorker(int /*argc*/, char** /*argv*/, std::map<std::string, Model> models) {
  training::SetCustomModels(std::move(models));
  return 0;
}

void swarmflow::training::SwarmflowOpenBackends(const std::vector<std::string>& devices, Backends& backends) {
  PrepareProcess();
  std::string program = "swarmflow-worker";
  std::array<char*, 2> arguments = {program.data(), nullptr};
  if (SwarmflowModelsMain != nullptr) SwarmflowModelsMain(1, arguments.data());
  backends = OpenTorchBackends(devices);
}
