#include <ATen/ATen.h>

#include "activities/arithmetic/gradient_sum.h"
#include "activities/arithmetic/wire.h"
#include "tests/arithmetic/pipeline.h"
#include "tests/support/support.h"

namespace swarmflow::test {
namespace {

using enum training::WireFormat;

training::Config OddSizedConfig(training::WireFormat format,
                                training::BackwardMode mode = training::BackwardMode::kInvert) {
  return {.model = {.layers = 3, .width = 18, .heads = 3, .head_size = 5, .context = 7, .backward = mode},
          .batch = {.microbatches = 3, .microbatch_size = 3},
          .wire = {format, format, format, 256}};
}

std::vector<training::Windows> RandomBatch(std::uint64_t step) {
  std::vector<training::Windows> batch(3, {.rows = 3});
  const training::KeyedRandom random = training::KeyedRandom(1, "test").Branch(step);
  for (int i = 0; i < 72; ++i) batch[i % 3].tokens.push_back(static_cast<std::int64_t>(random.At(i) % 16));
  return batch;
}

std::string StateAfterTraining(const training::Config& config, const std::vector<int>& cuts) {
  Pipeline pipeline(config, cuts);
  for (int step = 0; step < 20; ++step) pipeline.Step(RandomBatch(step));
  std::string bytes;
  for (const training::TensorView& view : pipeline.State()) bytes += view.bytes;
  return bytes;
}

TEST(SameBits, TheCutIntoStagesLeavesNoTraceInAnyFormatAndTheFormatDoes) {
  for (const auto mode : {training::BackwardMode::kInvert, training::BackwardMode::kStored}) {
    std::set<std::string> results;
    for (const training::WireFormat format : {kFloat32, kFloat16, kBfloat16, kUint16, kUint8}) {
      const training::Config config = OddSizedConfig(format, mode);
      const std::string whole = StateAfterTraining(config, {});
      EXPECT_TRUE(StateAfterTraining(config, {2}) == whole) << std::to_underlying(format);
      EXPECT_TRUE(StateAfterTraining(config, {1, 2, 3, 4}) == whole) << std::to_underlying(format);
      results.insert(whole);
    }
    EXPECT_EQ(results.size(), 5);
  }
}

TEST(Inversion, GivesTheGradientOfStoredActivationsAndReportsItsError) {
  const auto first_step = [](const training::Config& config) {
    return Pipeline(config, {2}).Step(RandomBatch(0));
  };
  const training::Verdict stored = first_step(OddSizedConfig(kFloat32, training::BackwardMode::kStored));
  const training::Verdict inverted = first_step(OddSizedConfig(kFloat32));
  EXPECT_EQ(inverted.loss, stored.loss);
  EXPECT_NEAR(inverted.gradient_norm / stored.gradient_norm, 1, 1e-3);
  EXPECT_FALSE(stored.reconstruction_error);
  EXPECT_LT(inverted.reconstruction_error.value(), 1e-3);
  EXPECT_GT(first_step(OddSizedConfig(kUint8)).reconstruction_error.value(),
            100 * inverted.reconstruction_error.value());
}

TEST(Wire, SizesAreAsDocumentedAndWhatIsNotFiniteStaysSo) {
  const at::Tensor values = at::arange(24, at::kFloat).view({2, 3, 4});
  values[1][2][3] = INFINITY;
  for (const auto& [format, bytes] :
       {std::pair(kFloat32, 96), {kFloat16, 48}, {kBfloat16, 48}, {kUint16, 96}, {kUint8, 72}}) {
    const std::string packed = training::Pack(values, format);
    EXPECT_EQ(packed.size(), bytes);
    const at::Tensor back = training::Unpack(packed, format, {2, 3, 4});
    EXPECT_TRUE(back[0].allclose(values[0], 0, 0.01));
    EXPECT_FALSE(back[1][2][3].isfinite().item<bool>());
    EXPECT_THROW(training::Unpack(packed.substr(1), format, {2, 3, 4}), std::invalid_argument);
    EXPECT_THROW(training::Unpack(packed + "x", format, {2, 3, 4}), std::invalid_argument);
  }
}

TEST(GradientTree, AddsLanesInOrderAndThenInPairs) {
  const auto sum = [](const std::vector<float>& terms) {
    training::GradientSum tree({.microbatches = std::ssize(terms)});
    for (const float term : terms) tree.Add({at::scalar_tensor(term, at::kFloat)});
    return tree.Total().front().item<float>();
  };
  // Adding 1 to this changes nothing, and adding 2 does.
  constexpr float kLarge = 0x1p24F;
  EXPECT_EQ(sum({kLarge, 1, 1, 1}), kLarge + 2);
  EXPECT_EQ(sum({kLarge, 1, 1}), kLarge);
  for (int count = 1; count <= 40; ++count) EXPECT_EQ(sum(std::vector<float>(count, 1)), count);
}

TEST(InitialWeights, HaveSwarmJaxsSpread) {
  const auto layer = training::MakeLayer({.layers = 8, .width = 256}, 1);
  layer->Initialize(1);
  for (const auto& [shape, weight] : std::views::zip(layer->Shapes(), layer->Parameters())) {
    if (weight.dim() == 1) {
      EXPECT_TRUE(weight.eq(shape.name.ends_with("norm.weight") ? 1 : 0).all().item<bool>()) << shape.name;
      continue;
    }
    const double deviation = std::sqrt(2.0 / 8 / static_cast<double>(weight.size(1)));
    EXPECT_NEAR(weight.std().item<double>() / deviation, 1, 0.03) << shape.name;
    EXPECT_LE(weight.abs().max().item<double>(), 2 * deviation / 0.8796) << shape.name;
  }
}

}  // namespace
}  // namespace swarmflow::test
