#include <ATen/ATen.h>

#include "activities/backends/libtorch/gradient_sum.h"
#include "activities/backends/libtorch/models/pass.h"
#include "activities/backends/libtorch/wire.h"
#include "activities/stage/layer_snapshot.h"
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

std::vector<training::TokenBatch> RandomBatch(std::uint64_t step, std::int64_t count = 3) {
  std::vector<training::TokenBatch> batch(count, {.rows = 3});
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

training::Config TiedGpt2WithDropout() {
  return {
      .model =
          {.type = "gpt2", .layers = 3, .width = 18, .heads = 3, .context = 7, .vocab = 16, .dropout = 0.2},
      .batch = {.microbatches = 5, .microbatch_size = 3}};
}

TEST(SameBits, DropoutAndATiedWeightLeaveNoTraceOfCutsOrReplicas) {
  training::Config config = TiedGpt2WithDropout();
  const std::string whole = StateAfterTraining(config, {});
  EXPECT_TRUE(StateAfterTraining(config, {1, 4}) == whole);
  EXPECT_TRUE(StateAfter(config, Pipeline(config, {{{2}, 2}, {{}, 3}, {{4}, 0}}, /*in_order=*/false), 20) ==
              whole);
  config.model.dropout = 0;
  EXPECT_FALSE(StateAfterTraining(config, {}) == whole);
}

training::Config TinyLlama() {
  return {.model = {.type = "llama",
                    .layers = 3,
                    .width = 24,
                    .context = 7,
                    .vocab = 16,
                    .dropout = 0.2,
                    .tie_embeddings = true,
                    .kv_heads = 2,
                    .qkv_bias = true,
                    .qk_norm = true,
                    .sliding_window = 4},
          .batch = {.microbatches = 5, .microbatch_size = 3}};
}

TEST(SameBits, RecomputingLeavesNoTrace) {
  for (training::Config config : {TinyLlama(), TiedGpt2WithDropout(), OddSizedConfig(kFloat16)}) {
    for (const auto precision : {training::Precision::kFloat32, training::Precision::kBfloat16}) {
      config.precision = precision;
      config.model.backward = training::BackwardMode::kStored;
      const std::string stored = StateAfter(config, Pipeline(config, {}), 3);
      config.model.backward = training::BackwardMode::kRecompute;
      EXPECT_TRUE(StateAfter(config, Pipeline(config, {2, 4}), 3) == stored) << config.model.type;
    }
  }
}

TEST(KeyValueCache, GivesTheLogitsOfTheWholeText) {
  for (const training::Config& config : {TinyLlama(), TiedGpt2WithDropout()}) {
    const training::TorchBackend backend;
    std::vector<std::shared_ptr<training::LayerState>> layers;
    for (int layer = 0; layer < 5; ++layer)
      layers.emplace_back(backend.MakeLayerState(config, layer))->Initialize();
    const std::unique_ptr<training::Stage> cached = backend.MakeStage(config, 0, layers);
    for (const std::vector<std::int64_t>& text : std::vector<std::vector<std::int64_t>>{
             {1, 2}, {1, 2, 3}, {1, 2, 3, 4, 5, 6}, {1, 2, 3, 4, 5, 6, 7}, {1, 9, 3}})
      EXPECT_THAT(
          cached->Predict(text),
          testing::Pointwise(testing::FloatNear(1e-6F), backend.MakeStage(config, 0, layers)->Predict(text)));
  }
}

TEST(TiedWeight, GetsTheSumOfTheGradientsThatTwoEqualWeightsWould) {
  training::Config config = TiedGpt2WithDropout();
  // So that after one step a first moment is the gradient itself.
  config.optimizer = {.betas = {0, 0.99}, .clip = 0};
  Pipeline tied(config, {2});
  config.model.tie_embeddings = false;
  Pipeline apart(config, {2});
  const auto find = [](Pipeline& pipeline, int layer, const std::string& name) {
    const std::string state = pipeline.LayerAt(layer).Serialize();
    const std::vector<training::TensorView> views =
        training::ViewsOf(pipeline.LayerAt(layer).Shapes(), state);
    const training::TensorView& view = *std::ranges::find(views, name, &training::TensorView::name);
    const at::Tensor tensor = at::empty(view.sizes);
    training::FillFromBytes({tensor}, view.bytes);
    return tensor;
  };
  apart.LayerAt(4).GetLayer().Parameters().back().detach().copy_(find(apart, 0, "embed.token"));

  EXPECT_EQ(tied.Step(RandomBatch(0, 5)).loss, apart.Step(RandomBatch(0, 5)).loss);
  EXPECT_TRUE(find(tied, 0, "adam.m/embed.token")
                  .equal(find(apart, 0, "adam.m/embed.token") + find(apart, 4, "adam.m/head.out.weight")));
}

TEST(Dropout, DropsItsShareAndEachSampleStepLayerAndUseHasAMaskOfItsOwn) {
  const training::Config config = TiedGpt2WithDropout();
  const at::Tensor ones = at::ones({3, 40'000});
  std::ptrdiff_t compared = 0;
  std::vector<at::Tensor> masks;
  for (const auto& [layer, draw, microbatch] : {std::tuple(1, training::Draw{0, 0}, 0),
                                                {2, {0, 0}, 0},
                                                {1, {1, 0}, 0},
                                                {1, {0, 1}, 0},
                                                {1, {0, 0}, 1}}) {
    training::LayerPass pass(config);
    EXPECT_TRUE(pass.Dropout(ones).equal(ones));
    pass.Train(layer, draw, microbatch);
    for (int use = 0; use < 2; ++use) masks.append_range(pass.Dropout(ones).unbind());
  }
  for (const at::Tensor& mask : masks) {
    EXPECT_NEAR(mask.eq(0).to(at::kFloat).mean().item<double>(), 0.2, 0.01);
    EXPECT_EQ(mask.max().item<float>(), 1.25F);
    for (const at::Tensor& other : masks | std::views::take(compared++))
      EXPECT_NEAR((mask * other).mean().item<double>(), 1, 0.02);  // Equal masks would give 1.25.
  }
}

// Autograd gives its two parameters one and the same gradient, and the third none.
class Offsets final : public models::Layer {
 public:
  Offsets(const models::ModelConfig& config, models::Parameters& parameters)
      : one_(parameters.Add("one", {3, config.context, config.width}, {})),
        two_(parameters.Add("two", {3, config.context, config.width}, {})) {
    parameters.Add("unused", {1}, {});
  }
  [[nodiscard]] at::Tensor Forward(const at::Tensor& x, models::Pass& /*pass*/) const override {
    return x + one_ + two_;
  }

 private:
  at::Tensor one_;
  at::Tensor two_;
};

TEST(CustomLayers, GetGradientsOfTheirOwnAndAreHeldToTheContract) {
  const auto offsets = [](const models::ModelConfig& config, models::Parameters& parameters, int /*block*/) {
    return std::make_unique<Offsets>(config, parameters);
  };
  training::SetCustomModels({{"Offsets", {.block = offsets, .head = offsets}}});
  training::Config config = TiedGpt2WithDropout();
  config.model.type = "custom:offsets";
  training::LayerPass pass(config);
  const at::Tensor x = at::ones({3, 7, 18}).requires_grad_();
  const at::Tensor dy = at::ones({3, 7, 18});
  const auto block = training::MakeLayer(config, 1);
  training::LayerGradients found = block->Backward(x, block->Forward(x, pass), dy);
  const training::Tensors gradients = std::move(found.parameters).Complete();
  gradients[0].add_(1);
  for (const at::Tensor& untouched : {gradients[1], found.input_gradient, dy})
    EXPECT_EQ(untouched.max().item<float>(), 1);
  EXPECT_EQ(gradients[2].item<float>(), 0);

  EXPECT_THAT(MessageOf([&] { std::ignore = training::MakeLayer(config, 4)->Forward(x, pass); }),
              HasSubstr("head of custom:offsets must give float32 [3, 7, 16], and gave float [3, 7, 18]"));
  EXPECT_THAT(MessageOf([&] { training::MakeLayer(config, 0); }), HasSubstr("makes no such layer"));
  config.model.type = "custom:other";
  EXPECT_THAT(MessageOf([&] { training::MakeLayer(config, 0); }),
              HasSubstr("custom:offsets; use the worker"));
}

// A linear map onto `hidden` values, an activation, and a map back.
struct Mlp final : models::Layer {
  Mlp(const models::ModelConfig& config, models::Parameters& parameters, std::int64_t hidden, double scale,
      bool swapped)
      : up(parameters.Add("up", {hidden, config.width}, {})),
        down(parameters.Add("down", {config.width, hidden}, {})),
        factor(scale),
        subtracts_input(swapped) {}

  [[nodiscard]] at::Tensor Forward(const at::Tensor& x, models::Pass& pass) const override {
    const at::Tensor y = pass.Linear(at::silu(pass.Linear(x, up)).mul(factor), down);
    return subtracts_input ? y - x : x - y;
  }

  at::Tensor up;
  at::Tensor down;
  double factor;
  bool subtracts_input;
};

// A table for the embedding, and a linear map for the head.
std::unique_ptr<models::Layer> MakeEnd(const models::ModelConfig& config, models::Parameters& parameters,
                                       int /*block*/) {
  struct End final : models::Layer {
    explicit End(at::Tensor values) : weight(std::move(values)) {}
    [[nodiscard]] at::Tensor Forward(const at::Tensor& x, models::Pass& pass) const override {
      return x.is_floating_point() ? pass.Linear(x, weight) : at::embedding(weight, x);
    }
    at::Tensor weight;
  };
  return std::make_unique<End>(parameters.Add("weight", {config.vocab, config.width}, {}));
}

TEST(CustomLayers, DescribeTheirRealSizeAndTheirCode) {
  const auto describe = [](std::int64_t hidden, double scale = 2, bool swapped = false) {
    const auto make = [=](const models::ModelConfig& config, models::Parameters& parameters, int /*block*/) {
      return std::make_unique<Mlp>(config, parameters, hidden, scale, swapped);
    };
    training::SetCustomModels({{"mlp", {.block = make}}});
    return training::MakeLayer({.model = {.type = "custom:mlp", .width = 100, .context = 500}}, 1, at::kMeta)
        ->Describe();
  };
  const training::LayerManifest wide = describe(10'000);
  EXPECT_EQ(wide.ParameterCount(), 2'000'000);
  EXPECT_NEAR(wide.cost / (3 * 2'000'000), 1, 0.2);
  // The activation's input, and that of the second map.
  EXPECT_NEAR(static_cast<double>(wide.activation_bytes) / (4 * 2 * 10'000), 1, 0.02);
  EXPECT_EQ(describe(10'000).code, wide.code);
  EXPECT_NE(describe(10'000, 2.001).code, wide.code);
  EXPECT_NE(describe(10'000, 2, /*swapped=*/true).code, wide.code);
}

TEST(CustomLayers, GetAKindOfArithmeticFromWhatTheyCompute) {
  const auto kind = [](double scale) {
    const auto make = [=](const models::ModelConfig& config, models::Parameters& parameters, int /*block*/) {
      return std::make_unique<Mlp>(config, parameters, 40, scale, false);
    };
    training::SetCustomModels({{"mlp", {.embed = MakeEnd, .block = make, .head = MakeEnd}}});
    return training::TorchBackend({.arithmetic = "cpu"})
        .ArithmeticFor({.model = {.type = "custom:mlp", .width = 16, .vocab = 16}});
  };
  EXPECT_THAT(kind(1), testing::StartsWith("cpu, probe "));
  EXPECT_EQ(kind(1), kind(1));
  EXPECT_NE(kind(1 + 0x1p-23), kind(1));  // As if another processor rounded differently.
  EXPECT_EQ(training::TorchBackend({.arithmetic = "cpu"}).ArithmeticFor(TinyLlama()), "cpu");
}

TEST(Snapshot, KeepsItsVersionWhenAnUpdateComesInTheMiddleOfWriting) {
  const auto state = training::TorchBackend().MakeLayerState(TinyLlama(), 1);
  state->Initialize();
  const std::string before = state->Serialize();
  training::LayerSnapshot snapshot(state, {}, /*in_place=*/false);
  training::LayerSnapshot without_room(state, {}, /*in_place=*/true);
  std::string written;
  snapshot.Stream([&](std::string_view piece) {
    written += piece;
    snapshot.Detach();
    state->Update(0, 0.1, *state->ParseGradient(before.substr(0, before.size() / 3)), 1);
  });
  EXPECT_TRUE(written == before);
  EXPECT_FALSE(state->Serialize() == before);
  EXPECT_THAT(MessageOf([&] { without_room.Stream([&](std::string_view) { without_room.Detach(); }); }),
              HasSubstr("updated before it was saved"));
}

TEST(Update, OnTheHostGivesTheBitsOfTheBackendsOwn) {
  training::Config config = TinyLlama();
  config.optimizer.weight_decay = 0.1;
  const auto own = training::TorchBackend().MakeLayerState(config, 1);
  const auto hosted = training::TorchBackend().MakeLayerState(config, 1);
  own->Initialize();
  hosted->Initialize();
  for (int step = 0; step < 3; ++step) {
    const std::string values = own->Serialize();
    const auto gradient = own->ParseGradient(values.substr(0, values.size() / 3));
    own->Update(step, 0.01, *gradient, 0.3);
    hosted->LayerState::UpdatePortably(config.optimizer, step, 0.01, *gradient, 0.3);
    EXPECT_TRUE(hosted->Serialize() == own->Serialize() && own->Serialize() != values);
  }
}

TEST(Inversion, GivesTheGradientOfStoredActivationsAndReportsItsError) {
  const auto first_step = [](const training::Config& config) {
    return Pipeline(config, {2}).Step(RandomBatch(0));
  };
  const training::StepResult stored = first_step(OddSizedConfig(kFloat32, training::BackwardMode::kStored));
  const training::StepResult inverted = first_step(OddSizedConfig(kFloat32));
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
    for (std::int64_t i = 0; i < std::ssize(terms); ++i) {
      const at::Tensor weight = at::ones(1).requires_grad_();
      training::ParameterGradients gradients({weight});
      gradients.Differentiate(weight * terms[i], at::ones(1), {});
      tree.Add(i, std::move(gradients));
    }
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
