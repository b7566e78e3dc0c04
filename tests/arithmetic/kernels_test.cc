#include "activities/backends/libtorch/models/kernels.h"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/autograd.h>

#include "activities/backends/libtorch/allocator.h"
#include "activities/backends/libtorch/models/parameter_gradients.h"
#include "tests/arithmetic/pipeline.h"
#include "tests/support/support.h"

namespace swarmflow::test {
namespace {

using Operands = std::vector<at::Tensor>;
using Operation = std::function<at::Tensor(const Operands&)>;

// Compares the value and every gradient with LibTorch's in float64.
void ExpectLike(const Operation& ours, const Operation& theirs, const Operands& values, double tolerance) {
  const auto results = [&](const Operation& operation, at::ScalarType type) {
    Operands operands;
    for (const at::Tensor& value : values) operands.push_back(value.to(type).detach().requires_grad_());
    const at::Tensor y = operation(operands);
    Operands all = torch::autograd::grad({y}, operands,
                                         {at::arange(y.numel(), at::kDouble).sin().to(type).view(y.sizes())});
    all.push_back(y.detach());
    return all;
  };
  for (const auto& [found, expected] :
       std::views::zip(results(ours, at::kFloat), results(theirs, at::kDouble)))
    EXPECT_TRUE(found.to(at::kDouble).allclose(expected, tolerance, tolerance)) << found.sizes();
}

// With and without oneDNN, whichever this processor would use.
class Products : public testing::TestWithParam<bool> {
 protected:
  ~Products() override { training::PrefersOneDnn() = usual_; }

 private:
  bool usual_ = std::exchange(training::PrefersOneDnn(), GetParam());
};
INSTANTIATE_TEST_SUITE_P(Kernels, Products, testing::Bool());

TEST_P(Products, ALinearMapOfAnyShapeIsLibTorchs) {
  at::manual_seed(1);
  const auto bias_in = [](const Operands& all) { return all.size() == 3 ? all[2] : at::Tensor(); };
  for (const auto& [out, in] : {std::pair(65, 70), {300, 70}, {70, 300}, {3, 5}}) {
    for (Operands values = {at::randn({3, 101, in}), at::randn({out, in}), at::randn(out)}; values.size() > 1;
         values.pop_back()) {
      ExpectLike([&](const Operands& all) { return training::FastLinear(all[0], all[1], bias_in(all)); },
                 [&](const Operands& all) { return at::linear(all[0], all[1], bias_in(all)); }, values, 1e-4);
    }
  }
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
  const at::Tensor dx = gradients.Differentiate(layer(training::FastLinear), dy, {x}).front();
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
  ExpectLike(slope(training::FastLinear), slope(at::linear), {at::randn({2, 3, 5}), at::randn({4, 5})}, 1e-4);
}

TEST(Kernels, GeluIsLibTorchsAndKeepsWhatIsNotFinite) {
  training::UseThreads(1);
  const at::Tensor x = at::cat({at::linspace(-12, 12, 10'001), at::tensor({-1e9F, 1e9F, 0.0F, 1e-30F})});
  ExpectLike([](const Operands& all) { return training::FastGelu(all[0]); },
             [](const Operands& all) { return at::gelu(all[0], "tanh"); }, {x}, 3e-6);
  EXPECT_FALSE(training::FastGelu(at::tensor({NAN, INFINITY, -INFINITY})).isfinite().any().item<bool>());
}

TEST_P(Products, LeaveNoTraceOfCutsOrThreadsInAModelThatIsLargeEnoughForThem) {
  const training::Config config{.model = {.layers = 2, .width = 256},
                                .batch = {.microbatches = 2, .microbatch_size = 2}};
  const auto train = [&](const std::vector<int>& cuts) {
    training::UseThreads(1);
    Pipeline pipeline(config, cuts);
    const training::TokenBatch windows{
        2, std::views::iota(std::int64_t{0}, std::int64_t{130}) | std::ranges::to<std::vector>()};
    for (int step = 0; step < 3; ++step) pipeline.Step({windows, windows});
    return pipeline.LayerAt(1).Serialize();
  };
  std::string elsewhere;
  std::jthread([&] { elsewhere = train({1, 2}); }).join();
  EXPECT_TRUE(train({}) == elsewhere);
}

}  // namespace
}  // namespace swarmflow::test
