#include <ATen/ATen.h>
#include <torch/csrc/autograd/autograd.h>
#include <random>

#include "activities/backends/libtorch/operations/operands.h"
#include "activities/backends/libtorch/operations/parameter_gradients.h"
#include "tests/arithmetic/processors.h"
#include "training_sdk/portable_math.h"

namespace swarmflow::test {
namespace {

using Operands = std::vector<at::Tensor>;
using Operation = std::function<at::Tensor(const Operands&)>;

Operands ValueAndGradients(const Operation& operation, const Operands& values, at::ScalarType type) {
  Operands operands;
  for (const at::Tensor& value : values) operands.push_back(value.to(type).detach().requires_grad_());
  const at::Tensor y = operation(operands);
  Operands all = torch::autograd::grad(
      {y}, operands, {at::arange(y.numel(), at::kDouble).cos().to(y.scalar_type()).view(y.sizes())});
  all.push_back(y.detach());
  return all;
}

// The value and every gradient must be near LibTorch's in float64, also without FMA, and have the same bits
// on every other instruction set.
void ExpectLike(const Operation& ours, const Operation& theirs, const Operands& values, double tolerance) {
  const Operands expected = ValueAndGradients(theirs, values, at::kDouble);
  Operands usual;
  for (const cpu::Routines* routines : {&cpu::kSse2Routines, cpu::SupportedRoutines().front()}) {
    cpu::ChosenRoutines() = routines;
    usual = ValueAndGradients(ours, values, at::kFloat);
    for (const auto& [found, right] : std::views::zip(usual, expected))
      EXPECT_TRUE(found.to(at::kDouble).allclose(right, tolerance, tolerance))
          << routines->name << found.sizes();
  }
  OnEveryInstructionSet([&] {
    for (const auto& [found, same] : std::views::zip(ValueAndGradients(ours, values, at::kFloat), usual))
      EXPECT_TRUE(found.equal(same)) << found.sizes();
  });
}

TEST(Kernels, EachOutputOfAProductIsOneChainOfFusedMultiplyAdds) {
  constexpr unsigned kSeed = 1;
  SCOPED_TRACE(kSeed);
  at::manual_seed(kSeed);
  std::mt19937 random(kSeed);  // NOLINT(cert-msc32-c,cert-msc51-cpp,bugprone-random-generator-seed)
  const auto one_of = [&](std::vector<std::int64_t> choices) { return choices[random() % choices.size()]; };
  const auto matrix = [&](std::int64_t rows, std::int64_t columns) {
    return random() % 2 == 0 ? at::randn({rows, columns}) : at::randn({columns, rows}).t();
  };
  for (int trial = 0; trial < 80; ++trial) {
    const std::int64_t rows = trial == 0 ? 1600 : one_of({1, 5, 8, 47, 103});
    const std::int64_t columns = one_of({1, 8, 16, 33, 57, 200});
    const std::int64_t depth = one_of({0, 1, 9, 64, 257, 530});
    const at::Tensor left = matrix(rows, depth);
    const at::Tensor right = matrix(depth, columns).to(random() % 3 == 0 ? at::kBFloat16 : at::kFloat);
    const auto into = static_cast<training::Into>(random() % 3);
    const at::Tensor before = at::randn({rows, columns});
    const at::Tensor expected = into == training::Into::kContinue ? before.clone() : at::zeros_like(before);
    const at::Tensor widened = right.to(at::kFloat);
    auto [a, b, sums] =
        std::tuple(left.accessor<float, 2>(), widened.accessor<float, 2>(), expected.accessor<float, 2>());
    for (const auto i : c10::irange(rows * columns)) {
      float& sum = sums[i / columns][i % columns];
      for (const auto k : c10::irange(depth)) sum = std::fma(a[i / columns][k], b[k][i % columns], sum);
    }
    if (into == training::Into::kAdd) expected.add_(before);
    OnEveryInstructionSet([&] {
      const at::Tensor out = before.clone();
      training::MultiplyInto(out, left, right, into);
      EXPECT_TRUE(out.equal(expected))
          << "trial " << trial << ": " << rows << " x " << depth << " x " << columns;
    });
  }
}

TEST(Kernels, ALinearMapOfAnyShapeIsLibTorchs) {
  at::manual_seed(1);
  const auto bias_in = [](const Operands& all) { return all.size() == 3 ? all[2] : at::Tensor(); };
  for (const auto& [out, in] : {std::pair(65, 70), {300, 70}, {70, 300}, {3, 5}, {1, 1}}) {
    for (Operands values = {at::randn({3, 101, in}), at::randn({out, in}), at::randn(out)}; values.size() > 1;
         values.pop_back()) {
      ExpectLike([&](const Operands& all) { return training::Linear(all[0], all[1], bias_in(all)); },
                 [&](const Operands& all) { return at::linear(all[0], all[1], bias_in(all)); }, values, 1e-4);
    }
  }
}

at::Tensor OurLinear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  return training::Linear(x, weight, bias);
}

TEST(Kernels, AWeightThatIsUsedInSeveralWaysGetsAllOfItsGradient) {
  at::manual_seed(2);
  const at::Tensor x = at::randn({2, 5, 7}).requires_grad_();
  const Operands weights = {at::randn({7, 7}).requires_grad_(), at::randn(7).requires_grad_()};
  const auto layer = [&](const auto& linear) {
    return linear(linear(x, weights[0], weights[1]), weights[0], at::Tensor()) +
           linear(x, weights[0] * 2, at::Tensor()) + weights[0].sum();
  };
  const at::Tensor dy = at::randn({2, 5, 7});
  const Operands expected = torch::autograd::grad({layer(at::linear)}, {weights[0], weights[1], x}, {dy});

  training::ParameterGradients gradients(weights);
  const at::Tensor dx = gradients.Differentiate(layer(OurLinear), dy, {x}).front();
  Operands found = std::move(gradients).Complete();
  found.push_back(dx);
  for (const auto& [ours, theirs] : std::views::zip(found, expected))
    EXPECT_TRUE(ours.allclose(theirs, 1e-4, 1e-4));
}

TEST(Kernels, ALinearMapsGradientCanBeDifferentiated) {
  at::manual_seed(3);
  const auto slope = [](auto linear) {
    return [linear](const Operands& all) {
      const at::Tensor energy = linear(all[0], all[1], at::Tensor()).square().sum();
      return torch::autograd::grad({energy}, {all[0]}, {}, true, /*create_graph=*/true).front();
    };
  };
  ExpectLike(slope(OurLinear), slope(at::linear), {at::randn({2, 3, 5}), at::randn({4, 5})}, 1e-4);
}

TEST(Kernels, ActivationsAreLibTorchsAndKeepWhatIsNotFinite) {
  const at::Tensor x =
      at::cat({at::linspace(-12, 12, 140'001), at::tensor({-1e9F, 1e9F, 0.0F, 1e-30F, -100.0F})});
  ExpectLike([](const Operands& all) { return training::Gelu(all[0]); },
             [](const Operands& all) { return at::gelu(all[0], "tanh"); }, {x}, 3e-6);
  ExpectLike([](const Operands& all) { return training::GatedSilu(all[0], all[1]); },
             [](const Operands& all) { return at::silu(all[0]) * all[1]; }, {x, x.cos()}, 3e-6);
  const at::Tensor bad = at::tensor({NAN, INFINITY, -INFINITY});
  EXPECT_FALSE(training::Gelu(bad).isfinite().any().item<bool>());
  EXPECT_FALSE(training::GatedSilu(bad, at::ones(3)).isfinite().any().item<bool>());
}

TEST(Kernels, NormsAndLookupsAreLibTorchs) {
  at::manual_seed(4);
  for (const std::int64_t width : {3, 16, 301}) {
    const Operands values = {at::randn({5, 99, width}) + 2, at::randn(width), at::randn(width)};
    ExpectLike([](const Operands& all) { return training::LayerNorm(all[0], all[1], all[2]); },
               [&](const Operands& all) { return at::layer_norm(all[0], width, all[1], all[2]); }, values,
               1e-4);
    ExpectLike([](const Operands& all) { return training::RmsNorm(all[0], all[1], 1e-3); },
               [&](const Operands& all) { return at::rms_norm(all[0], width, all[1], 1e-3); },
               {values[0], values[1]}, 1e-4);
    const at::Tensor tokens = at::randint(10, {3, 20}, at::kLong);
    ExpectLike([&](const Operands& all) { return training::Lookup(all[0], tokens); },
               [&](const Operands& all) { return at::embedding(all[0], tokens); }, {at::randn({12, width})},
               1e-5);
  }
}

// In float64 the operations take the way that they take on a GPU.
void ExpectLikeOnGpu(const Operation& operation, const Operands& values) {
  ExpectLike(operation, operation, values, 2e-5);
}

TEST(Kernels, AttentionIsLibTorchsWithGroupsWindowsAndExamples) {
  at::manual_seed(5);
  const at::Tensor positions = at::stack({at::arange(150) % 70, at::arange(150) % 9});
  for (const training::AttentionOptions& options : std::vector<training::AttentionOptions>{
           {}, {.window = 40}, {.positions = positions}, {30, positions}}) {
    for (const auto& [key_size, value_size] : {std::pair(5, 7), {64, 64}}) {
      ExpectLikeOnGpu(
          [&](const Operands& all) {
            return training::Attention(all[0].transpose(1, 2), all[1], all[2], options);
          },
          {at::randn({2, 150, 4, key_size}), at::randn({2, 2, 150, key_size}),
           at::randn({2, 2, 150, value_size})});
    }
  }
  ExpectLikeOnGpu([](const Operands& all) { return training::Attention(all[0], all[1], all[2]); },
                  {at::randn({1, 1, 3, 8}), at::randn({1, 1, 70, 8}), at::randn({1, 1, 70, 8})});
  EXPECT_THAT(MessageOf([] {
                training::Attention(at::ones({1, 3, 4, 8}), at::ones({1, 2, 4, 8}), at::ones({1, 2, 4, 8}));
              }),
              HasSubstr("cannot match"));
}

TEST(Kernels, RotationIsAsOnAGpu) {
  at::manual_seed(6);
  const at::Tensor angles = training::RotaryAngles({}, 9, 22).expand({2, 9, 22});
  ExpectLikeOnGpu([&](const Operands& all) { return training::Rotate(all[0], angles); },
                  {at::randn({2, 9, 3, 22})});
}

TEST(Kernels, DropoutGoesBackwardThroughItsOwnMaskAlsoWithinAttention) {
  at::manual_seed(8);
  const training::DropoutMask mask{{7, 8}, 0.3};
  const at::Tensor factors = training::Dropout(at::ones({2, 3, 70, 70}), mask).to(at::kDouble);
  EXPECT_NEAR(factors.eq(0).sum().item<double>() / static_cast<double>(factors.numel()), 0.3, 0.01);
  ExpectLike([&](const Operands& all) { return training::Dropout(all[0], mask); },
             [&](const Operands& all) { return all[0] * factors; }, {at::randn(factors.sizes())}, 2e-5);
  ExpectLike(
      [&](const Operands& all) { return training::Attention(all[0], all[1], all[2], {.dropout = mask}); },
      [&](const Operands& all) {
        const at::Tensor scores = (all[0].matmul(all[1].mT()) / 4) + at::full({70, 70}, -INFINITY).triu(1);
        return (scores.softmax(-1) * factors).matmul(all[2]);
      },
      {at::randn({2, 3, 70, 16}), at::randn({2, 3, 70, 16}), at::randn({2, 3, 70, 16})}, 2e-5);
}

TEST(Kernels, TheLossIsLibTorchsWhetherItHoldsAllLogitsOrSome) {
  at::manual_seed(7);
  for (const std::int64_t count : {0, 20, 300}) {
    const at::Tensor targets = at::randint(1001, count, at::kLong);
    const at::Tensor weights = at::rand(count);
    const Operation reference = [&](const Operands& all) {
      return (at::cross_entropy_loss(at::linear(all[0], all[1]), targets, {}, at::Reduction::None) * weights)
          .sum();
    };
    const Operands values = {at::randn({count, 24}), at::randn({1001, 24})};
    ExpectLike(
        [&](const Operands& all) {
          return training::ProjectedCrossEntropy(training::Precision::kFloat32, all[0], all[1], all[1],
                                                 targets, weights);
        },
        reference, values, 1e-4);
    ExpectLike(
        [&](const Operands& all) {
          return training::CrossEntropy(training::Linear(all[0], all[1]), targets, weights);
        },
        reference, values, 1e-4);
  }
  for (const float bad : {NAN, INFINITY})
    EXPECT_FALSE(
        training::CrossEntropy(at::tensor({1.0F, bad}).view({1, 2}), at::zeros(1, at::kLong), at::ones(1))
            .isfinite()
            .item<bool>());
}

TEST(Kernels, ElementaryFunctionsAreTheCLibrarys) {
  for (int i = -2000; i <= 2000; ++i) {
    const double x = i * 0.3471;
    EXPECT_NEAR(portable::Exp(x) / std::exp(x), 1, 1e-15) << x;
    EXPECT_NEAR(portable::Log(std::exp(x)), x, 2e-13) << x;
    EXPECT_NEAR(portable::SinCos(x * 100).sine, std::sin(x * 100), 1e-15) << x;
    EXPECT_NEAR(portable::SinCos(x * 100).cosine, std::cos(x * 100), 1e-15) << x;
    EXPECT_NEAR(portable::Power(0.999, i + 2000) / std::pow(0.999, i + 2000), 1, 1e-12) << i;
  }
}

TEST(Threads, AHelperTakesPartsOnlyWhileACoreIsSpareAndItsErrorsReachTheCaller) {
  cpu::SetCores(2);
  std::atomic<int> begun = 0;
  const std::thread::id caller = std::this_thread::get_id();
  EXPECT_THROW(cpu::ParallelFor(2,
                                [&](std::int64_t /*part*/) {
                                  ++begun;
                                  WaitUntil([&] { return begun == 2; });
                                  if (std::this_thread::get_id() != caller) throw std::bad_alloc();
                                }),
               std::bad_alloc);

  const cpu::Computing another_pass;
  std::jthread([] {
    const std::thread::id own = std::this_thread::get_id();
    cpu::ParallelFor(1000, [&](std::int64_t /*part*/) {
      std::this_thread::yield();
      EXPECT_EQ(std::this_thread::get_id(), own);
    });
  }).join();
  cpu::SetCores(1);
}

}  // namespace

}  // namespace swarmflow::test
