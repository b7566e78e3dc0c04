// Compares the arithmetic with numbers that swarm-jax computed, within the tolerances of golden/README.md.

#include <ATen/ATen.h>

#include "activities/backends/libtorch/models/pass.h"
#include "activities/backends/libtorch/wire.h"
#include "activities/storage/safetensors.h"
#include "tests/arithmetic/pipeline.h"
#include "tests/support/support.h"

namespace swarmflow::test {
namespace {

using training::BackwardMode;
using training::Tensor;

const training::SafetensorsFile& GoldenFile() {
  static const training::SafetensorsFile file(SourcePath("tests/golden/case-a.safetensors"));
  return file;
}

Tensor FromBytes(std::string_view bytes, at::IntArrayRef sizes, at::ScalarType type) {
  const Tensor tensor = at::empty(sizes, type);
  std::memcpy(tensor.data_ptr(), bytes.data(), bytes.size());
  return tensor;
}

Tensor GoldenTensor(const std::string& name) {
  const auto& entry = GoldenFile().Index().Entries().at(name);
  const std::map<std::string, at::ScalarType> types = {
      {"F32", at::kFloat}, {"I32", at::kInt}, {"I64", at::kLong}};
  return FromBytes(GoldenFile().Bytes(entry), entry.sizes, types.at(entry.type));
}

void ExpectGolden(const Tensor& found, const std::string& name, double tolerance) {
  const Tensor expected = GoldenTensor(name);
  ASSERT_EQ(found.sizes(), expected.sizes()) << name;
  EXPECT_LE((found.to(at::kDouble) - expected).abs().max().item<double>(), tolerance) << name;
}

class Golden : public ::testing::TestWithParam<BackwardMode> {
 protected:
  training::Config config{.model = {.layers = 2,
                                    .width = 16,
                                    .heads = 2,
                                    .head_size = 4,
                                    .context = 8,
                                    .norm = training::Norm::kNone,
                                    .backward = GetParam()},
                          .batch = {.microbatches = 1, .microbatch_size = 2},
                          .optimizer = {.lr = 2e-4, .clip_scope = training::ClipScope::kLayer}};

  void ExpectGoldenSteps(const std::vector<int>& cuts) {
    Pipeline pipeline(config, cuts);
    for (int layer = 0; layer < 4; ++layer) {
      pipeline.LayerAt(layer).Restore(false, [](const auto& name, const auto& sizes) {
        return GoldenFile().Floats("weights/" + name, sizes);
      });
    }
    const Tensor windows = at::cat({GoldenTensor("tokens"), GoldenTensor("targets").narrow(1, 7, 1)}, 1);
    const auto* tokens = windows.data_ptr<std::int64_t>();
    std::vector<training::TokenBatch> batch = {{2, {tokens, tokens + 18}}};
    if (config.batch.microbatches == 2) batch = {{1, {tokens, tokens + 9}}, {1, {tokens + 9, tokens + 18}}};

    const auto expect_weights = [&](const std::string& prefix) {
      for (int layer = 0; layer < 4; ++layer) {
        const std::string state = pipeline.LayerAt(layer).Serialize();
        for (const training::TensorView& view : training::ViewsOf(pipeline.LayerAt(layer).Shapes(), state)) {
          if (!view.name.contains('/'))
            ExpectGolden(FromBytes(view.bytes, view.sizes, at::kFloat), prefix + view.name, 3e-6);
        }
      }
    };
    const training::StepResult first = pipeline.Step(batch);
    EXPECT_NEAR(first.loss, GoldenTensor("loss").item<double>(), 5e-6);
    for (int layer = 0; layer < 4; ++layer) {
      EXPECT_NEAR(std::sqrt(first.squared_norms.at(layer)),
                  GoldenTensor("grad_norm/" + training::LayerName(config.model, layer)).item<double>(), 5e-6);
    }
    expect_weights("stepped/");
    pipeline.Step(batch);
    pipeline.Step(batch);
    expect_weights("stepped3/");
  }
};

TEST_P(Golden, OutputsLossAndGradients) {
  std::vector<std::unique_ptr<training::Layer>> layers;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  training::LayerPass pass(config);
  for (int index = 0; index < 4; ++index) {
    const training::Layer& layer = *layers.emplace_back(training::MakeLayer(config, index));
    for (const auto& [shape, weight] : std::views::zip(layer.Shapes(), layer.Parameters())) {
      weight.detach().copy_(GoldenTensor("weights/" + shape.name));
    }
    inputs.push_back(index == 0 ? GoldenTensor("tokens") : outputs.back().detach().requires_grad_());
    outputs.push_back(layer.Forward(inputs.back(), pass));
    ExpectGolden(outputs.back(), "out/" + training::LayerName(config.model, index), 5e-5);
  }
  outputs.back() = at::cross_entropy_loss(outputs.back().flatten(0, 1), GoldenTensor("targets").flatten());
  ExpectGolden(outputs.back(), "loss", 5e-6);

  training::LayerGradients above{.input_gradient = at::ones({})};
  for (int index = 3; index >= 0; --index) {
    const training::Layer& layer = *layers[index];
    if (index < 3)
      ExpectGolden(above.input_gradient, "dout/" + training::LayerName(config.model, index), 1e-6);
    above = layer.Invertible() && GetParam() == BackwardMode::kInvert
                ? layer.BackwardByInversion(above.input, above.input_gradient, pass)
                : layer.Backward(inputs[index], outputs[index], above.input_gradient);
    const training::Tensors gradients = std::exchange(above.parameters, {}).Complete();
    for (const auto& [shape, gradient] : std::views::zip(layer.Shapes(), gradients))
      ExpectGolden(gradient, "grads/" + shape.name, 1e-6);
  }
}

TEST_P(Golden, UpdatedWeightsInOneStage) { ExpectGoldenSteps({}); }
TEST_P(Golden, UpdatedWeightsInFourStages) { ExpectGoldenSteps({1, 2, 3}); }

TEST_P(Golden, UpdatedWeightsFromTheMeanOfTwoMicrobatchesWithAScaledLoss) {
  config.batch = {.microbatches = 2, .microbatch_size = 1};
  config.wire.loss_scale = 1024;
  ExpectGoldenSteps({2});
}

INSTANTIATE_TEST_SUITE_P(Backward, Golden, ::testing::Values(BackwardMode::kInvert, BackwardMode::kStored),
                         [](const auto& mode) {
                           return mode.param == BackwardMode::kInvert ? "Invert" : "Stored";
                         });

TEST(GoldenQuantizer, MatchesExactly) {
  for (const auto& [type, levels] : {std::pair("uint8", 255), std::pair("uint16", 65535)}) {
    for (const auto& [axis_name, axis] : {std::pair("batch", 0), std::pair("seq", 1)}) {
      const std::string prefix = std::format("quant/{}.{}.", type, axis_name);
      const training::Quantized quantized = training::Quantize(GoldenTensor("quant/input"), levels, axis);
      ExpectGolden(quantized.offset, prefix + "offset", 0);
      ExpectGolden(quantized.scale, prefix + "scale", 0);
      ExpectGolden(quantized.codes, prefix + "codes", 0);
      ExpectGolden(training::Restore(quantized, levels), prefix + "restored", 0);
    }
  }
}

}  // namespace
}  // namespace swarmflow::test
