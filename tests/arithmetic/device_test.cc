// LibTorch's lazy device is on every machine. As with a GPU, its tensors cannot be read in place or mixed
// with the CPU's, so it finds code that assumes the CPU.

#include <torch/csrc/lazy/ts_backend/ts_backend_impl.h>

#include "activities/arithmetic/stage.h"
#include "tests/support/support.h"

namespace swarmflow::test {
namespace {

struct Findings {
  double loss = 0;
  double squared_norm = 0;
  double validation = 0;
  float logit = 0;
};

// Every call of the arithmetic, on two stages.
Findings UseEverything(const training::Config& config, const std::string& device) {
  std::vector<std::shared_ptr<training::LayerState>> layers;
  for (int index = 0; index < 4; ++index) {
    training::LayerState first(config, index, device);
    first.Initialize(1);
    layers.emplace_back(std::make_shared<training::LayerState>(config, index, device))
        ->Deserialize(first.Serialize());
    EXPECT_EQ(layers.back()->Digest(), first.Digest());
  }
  training::Stage front(config, 0, {layers[0], layers[1]});
  training::Stage back(config, 2, {layers[2], layers[3]});
  training::Stage replica(config, 0, layers);
  const training::Windows windows{2, {1, 2, 3, 4, 5, 9, 8, 7, 6, 5}};
  back.Forward(0, windows, front.Forward(0, windows, {}));
  front.Backward(0, 1, back.Backward(0, 1, {}));
  replica.Forward(1, windows, {});
  replica.Backward(1, 1, {});
  for (training::Stage* stage : {&front, &back}) {
    for (const training::Stage::Piece& piece : stage->Share()) replica.Take(piece);
  }
  const training::Stage::Summary summary = replica.Finish(1);
  for (int index = 0; index < 4; ++index) {
    layers[index]->Update(0, 0.01, *layers[index]->ParseGradient(Serialize(*summary.gradients[index])), 1);
    EXPECT_TRUE(layers[index]->Finite());
  }
  return {summary.losses.at(0), summary.squared_norms[1].back(),
          back.Evaluate(windows, front.Evaluate(windows, {}).output).loss_sum, replica.Predict({1, 2}).at(3)};
}

TEST(AnotherDevice, GivesWhatTheCpuGives) {
  torch::lazy::InitTorchScriptBackend();
  for (const auto precision : {training::Precision::kFloat32, training::Precision::kBfloat16}) {
    const training::Config config{
        .model = {.layers = 2, .width = 16, .heads = 2, .head_size = 4, .context = 4, .vocab = 16},
        .batch = {.microbatches = 2, .microbatch_size = 2},
        .wire = {.activations = training::WireFormat::kUint8, .gradients = training::WireFormat::kFloat16},
        .precision = precision};
    const Findings cpu = UseEverything(config, "cpu");
    const Findings other = UseEverything(config, "lazy:0");
    const double tolerance = precision == training::Precision::kFloat32 ? 1e-3 : 0.1;
    EXPECT_NEAR(other.loss / cpu.loss, 1, tolerance);
    EXPECT_NEAR(other.squared_norm / cpu.squared_norm, 1, tolerance);
    EXPECT_NEAR(other.validation / cpu.validation, 1, tolerance);
    EXPECT_NEAR(other.logit, cpu.logit, 2 * tolerance);
  }
}

}  // namespace
}  // namespace swarmflow::test
