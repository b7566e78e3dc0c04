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

std::vector<training::Windows> RandomBatch(std::uint64_t step, std::int64_t count = 3) {
  std::vector<training::Windows> batch(count, {.rows = 3});
  const training::KeyedRandom random = training::KeyedRandom(1, "test").Branch(step);
  for (int i = 0; i < 24 * count; ++i)
    batch[i % count].tokens.push_back(static_cast<std::int64_t>(random.At(i) % 16));
  return batch;
}

std::string StateAfter(const training::Config& config, Pipeline pipeline, int steps) {
  for (int step = 0; step < steps; ++step) pipeline.Step(RandomBatch(step, config.batch.microbatches));
  std::string bytes;
  for (int layer = 0; layer < training::LayerCount(config.model); ++layer)
    bytes += pipeline.LayerAt(layer).Serialize();
  return bytes;
}

std::string StateAfterTraining(const training::Config& config, const std::vector<int>& cuts) {
  return StateAfter(config, Pipeline(config, cuts), 20);
}

TEST(SameBits, ReplicasAndTheOrderOfPassesLeaveNoTrace) {
  training::Config config = OddSizedConfig(kBfloat16);
  for (const std::int64_t microbatches : {3, 7, 19}) {
    config.batch.microbatches = microbatches;
    const std::int64_t lanes = training::LaneCount(config.batch);
    const std::string alone = StateAfter(config, Pipeline(config, {}), 3);
    for (std::int64_t share = 0; share < lanes; ++share) {
      Pipeline three(config, {{{2}, share}, {{}, 1}, {{1, 4}, lanes - share - 1}}, /*in_order=*/false);
      EXPECT_TRUE(StateAfter(config, std::move(three), 3) == alone) << microbatches << " " << share;
    }
  }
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
    for (std::int64_t i = 0; i < std::ssize(terms); ++i)
      tree.Add(i, {at::scalar_tensor(terms[i], at::kFloat)});
    return tree.Take().front().item<float>();
  };
  // Adding 1 to this changes nothing, and adding 2 does.
  constexpr float kLarge = 0x1p24F;
  EXPECT_EQ(sum({kLarge, 1, 1, 1}), kLarge + 2);
  EXPECT_EQ(sum({kLarge, 1, 1}), kLarge);
  for (int count = 1; count <= 40; ++count) EXPECT_EQ(sum(std::vector<float>(count, 1)), count);
}

TEST(InitialWeights, HaveSwarmJaxsSpread) {
  const auto layer = training::MakeLayer({.model = {.layers = 8, .width = 256}}, 1);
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
