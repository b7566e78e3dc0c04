// print_logits CHECKPOINT ID...  prints the logits after each id, as JSON.
#include <iostream>

#include <nlohmann/json.hpp>

#include "activities/backends/libtorch/torch_backend.h"
#include "activities/worker/generate.h"

int main(int argc, char** argv) {
  using namespace swarmflow::training;  // NOLINT(google-build-using-namespace)
  const Checkpoint checkpoint(argv[1]);
  const std::unique_ptr<Stage> model = LoadModel(TorchBackend(), checkpoint.GetConfig(), checkpoint);
  std::vector<std::int64_t> ids;
  nlohmann::json logits;
  for (const char* id : std::span(argv + 2, argv + argc)) {
    ids.push_back(std::stoll(id));
    logits.push_back(model->Predict(ids));
  }
  std::cout << logits << '\n';
}
