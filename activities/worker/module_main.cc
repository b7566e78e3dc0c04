// swarmflow-torch-worker: the stage host, with the backend that swarmflow-build-backend has built against
// this machine's PyTorch. In the archive it is swarmflow-worker.
#include <dlfcn.h>

#include <nlohmann/json.hpp>

#include "activities/backends/module.h"
#include "activities/worker/worker_program.h"
#include "common/process.h"

namespace swarmflow::training {
namespace {

[[noreturn]] void AskForBuild(std::string_view cause) {
  throw std::runtime_error(
      std::format("{}; run {}", cause, SiblingProgram("swarmflow-build-backend").string()));
}

// A library that does not match what is around it could compute anything.
void ExpectCurrent(const fs::path& home, const fs::path& stamp_file) {
  if (!fs::exists(stamp_file))
    AskForBuild("the LibTorch backend has not been built for this machine's PyTorch");
  const nlohmann::json stamp = nlohmann::json::parse(ReadFile(stamp_file));
  if (stamp.at("sources") != ReadFile(home / "share/swarmflow/backend/digest"))
    AskForBuild("the LibTorch backend was built for another version of Swarmflow");
  const std::string library = stamp.at("library");
  if (std::error_code missing; stamp.at("library_bytes") != fs::file_size(library, missing))
    AskForBuild(
        std::format("{} has changed, or cannot be read, since the backend was built against it", library));
}

Backends OpenModule(const std::vector<std::string>& devices) {
  const fs::path home = SiblingProgram("..").lexically_normal();
  const char* chosen = std::getenv("SWARMFLOW_BACKEND");
  const fs::path folder = chosen != nullptr && *chosen != '\0' ? fs::absolute(chosen) : home / "lib/backend";
  ExpectCurrent(home, folder / "stamp.json");
  // PyTorch may bring its own Protobuf and Abseil, whose symbols must not be taken from ours.
  void* module = dlopen((folder / "backend.so").c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
  void* open = module == nullptr ? nullptr : dlsym(module, "SwarmflowOpenBackends");
  if (open == nullptr) AskForBuild(std::format("the LibTorch backend cannot be loaded ({})", dlerror()));
  Backends backends;
  reinterpret_cast<decltype(&SwarmflowOpenBackends)>(open)(devices, backends);
  return backends;
}

}  // namespace
}  // namespace swarmflow::training

int main(int argc, char** argv) {
  return swarmflow::training::RunTorchWorker(swarmflow::training::OpenModule, argc, argv);
}
