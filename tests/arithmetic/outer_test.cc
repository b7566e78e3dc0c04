#include <gtest/gtest.h>
#include <random>
#include "activities/stage/exchange/gradient_exchange.h"
#include "activities/stage/floats.h"
#include "activities/stage/islands/outer_wire.h"
#include "training_sdk/model_layout.h"

namespace swarmflow::test {
namespace {

using training::OuterWire;

std::vector<float> RoundTrip(OuterWire wire, const std::vector<float>& values) {
  std::vector<float> sums(values.size());
  training::AddOuterGradient(wire, training::EncodeOuterGradient(wire, values), sums);
  return sums;
}

TEST(OuterWire, IsWithinHalfALevelOfEachBlocksLargestValue) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (const std::size_t count : {1, 63, 64, 129, 1000}) {
    std::vector<float> values(count);
    for (std::size_t i = 0; i < count; ++i)
      values[i] =
          std::uniform_real_distribution<float>(-1, 1)(random) * std::ldexp(1.0F, -static_cast<int>(i / 64));
    EXPECT_EQ(RoundTrip(OuterWire::kFloat32, values), values);
    for (const auto& [wire, levels, bits] :
         {std::tuple(OuterWire::kInt8, 127, 8), {OuterWire::kInt4, 7, 4}}) {
      EXPECT_EQ(training::EncodeOuterGradient(wire, values).size(),
                (4 * ((count + 63) / 64)) + (((count * bits) + 7) / 8));
      const std::vector<float> back = RoundTrip(wire, values);
      for (std::size_t i = 0; i < count; ++i)
        EXPECT_NEAR(back[i], values[i], std::ldexp(0.5001 / levels, -static_cast<int>(i / 64)));
    }
  }
}

TEST(OuterWire, KeepsZerosPassesOnWhatIsNotFiniteAndRefusesAnotherSize) {
  for (const OuterWire wire : {OuterWire::kInt8, OuterWire::kInt4}) {
    EXPECT_EQ(RoundTrip(wire, {0, 0, 0}), std::vector<float>(3));
    EXPECT_EQ(RoundTrip(wire, {0, 1e-44F, 0}), std::vector<float>(3));
    EXPECT_EQ(RoundTrip(wire, {0, 3, -3}).front(), 0);
    for (const float bad : {NAN, INFINITY}) EXPECT_TRUE(std::isnan(RoundTrip(wire, {1, bad, 2}).at(1)));
    std::vector<float> sums(5);
    EXPECT_THROW(
        training::AddOuterGradient(wire, training::EncodeOuterGradient(wire, std::vector<float>(9)), sums),
        std::invalid_argument);
  }
}

TEST(GradientTree, ReplicasFlushSubnormalSumsAsTheirBackendDoes) {
  const training::Config config{.batch = {.microbatches = 4}};
  v1::LoadInput load;
  load.set_rank(1);
  load.add_replicas()->add_layers(0);
  load.mutable_replicas(0)->set_address("other");
  for (const bool flushes : {true, false}) {
    training::GradientExchange exchange(load, config, 0, {1}, flushes);
    std::vector<training::Stage::Piece> pieces;
    for (std::int64_t lane = 0; const float value : {3e-38F, -2.5e-38F, 2e-37F, 0.0F}) {
      pieces.push_back({0, lane, lane + 1, std::string(reinterpret_cast<const char*>(&value), sizeof value)});
      ++lane;
    }
    const std::string total = exchange.Contribute(pieces).back().message.tensors.at(0);
    EXPECT_FLOAT_EQ(training::FloatsIn(total)[0], flushes ? 2e-37F : 2.05e-37F);
  }
}

TEST(GradientTree, SubtreeCountIsWhatJoiningSiblingsLeaves) {
  struct Sum {
    std::int64_t end = 0;
  };
  for (std::uint32_t lanes = 1; lanes <= 20; ++lanes) {
    for (std::uint32_t first = 0; first < lanes; ++first) {
      std::map<std::int64_t, Sum> sums;
      for (std::uint32_t end = first + 1; end <= lanes; ++end) {
        sums[end - 1] = {end};
        training::JoinSiblings(sums, lanes, [](Sum& /*left*/, const Sum& /*right*/) {});
        EXPECT_EQ(training::SubtreeCount(first, end, lanes), sums.size())
            << first << " " << end << " " << lanes;
      }
    }
  }
}

}  // namespace

}  // namespace swarmflow::test
