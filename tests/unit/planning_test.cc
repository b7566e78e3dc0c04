#include <cmath>

#include "tests/support/support.h"
#include "workflows/data_split.h"
#include "workflows/ledger.h"
#include "workflows/model_shape.h"
#include "workflows/placement.h"

namespace swarmflow::test {
namespace {

std::vector<v1::StageWorker> NumberedWorkers(int count) {
  std::vector<v1::StageWorker> workers(count);
  for (int i = 0; i < count; ++i) {
    workers[i].set_session(count - i);
    workers[i].set_name(std::format("w{}", count - i));
  }
  return workers;
}

TEST(Placement, CoversTheModelInOrderOnAsManyWorkersAsThereAreLayers) {
  const training::Config config{.model = {.layers = 10}};
  for (int count = 1; count <= 14; ++count) {
    const std::vector<v1::StagePlan> stages = training::PlanStages(config, NumberedWorkers(count));
    ASSERT_EQ(stages.size(), std::min(count, 12));
    std::uint32_t next = 0;
    for (std::size_t i = 0; i < stages.size(); ++i) {
      EXPECT_EQ(stages[i].worker().name(), std::format("w{}", i + 1));
      EXPECT_EQ(stages[i].first_layer(), next);
      EXPECT_GT(stages[i].end_layer(), next);
      next = stages[i].end_layer();
    }
    EXPECT_EQ(next, 12);
  }
  EXPECT_EQ(training::PlanStages({}, NumberedWorkers(2)).front().end_layer(), 3);
}

v1::StepSummary SummaryWith(const std::vector<double>& squared_norms) {
  v1::StepSummary summary;
  for (const double squared : squared_norms) summary.add_layers()->add_squared_norms(squared);
  summary.add_losses(1);
  summary.add_losses(2);
  return summary;
}

TEST(Decision, ClipsByTheWholeNormOrByEachLayers) {
  training::Config config{.model = {.layers = 1}, .batch = {.microbatches = 2}, .optimizer = {.clip = 1}};
  const training::Verdict global =
      training::Decide(config, 0, {SummaryWith({0, 9}), SummaryWith({16})}).value();
  EXPECT_EQ(global.loss, 1.5);
  EXPECT_THAT(global.decision.clip_factors(), ElementsAre(0.2, 0.2, 0.2));
  config.optimizer.clip_scope = training::ClipScope::kLayer;
  EXPECT_THAT(training::Decide(config, 0, {SummaryWith({0, 9, 16})})->decision.clip_factors(),
              ElementsAre(1, 1.0 / 3, 0.25));
  EXPECT_THAT(training::Decide(config, 4, {SummaryWith({NAN, INFINITY, 1})}).error(),
              HasSubstr("layers.0 is not finite at step 5"));
}

TEST(Decision, TheRateWarmsUpAndThenFollowsACosine) {
  const training::Config config{
      .optimizer = {.lr = 1, .warmup_steps = 4, .schedule = training::Schedule::kCosine, .min_lr = 0.2},
      .steps = 104};
  EXPECT_DOUBLE_EQ(training::LearningRate(config, 0), 0.25);
  EXPECT_DOUBLE_EQ(training::LearningRate(config, 4), 1);
  EXPECT_DOUBLE_EQ(training::LearningRate(config, 54), 0.6);
  EXPECT_NEAR(training::LearningRate(config, 103), 0.2, 1e-3);
}

TEST(Split, ValidationWindowsAreSpreadOverTheHeldOutEndUpToTheCap) {
  const training::DataSplit split({.eval = {.max_tokens = 640}}, 100'000'000'000);
  EXPECT_EQ(split.windows, 10);
  EXPECT_EQ(split.batches, 2);
  EXPECT_EQ(split.WindowStart(0), 90'000'000'000);
  EXPECT_NEAR(static_cast<double>(split.WindowStart(9)), 99e9, 128);
}

TEST(Bookkeeping, ARecomputedLossMustRepeatTheRecordedOne) {
  training::Ledger ledger({}, {}, {});
  ledger.BeginPlacement(NumberedWorkers(2));
  ASSERT_TRUE(ledger.RecordStep({.loss = 5}));
  ASSERT_TRUE(ledger.RecordStep({.loss = 4}));
  ledger.BeginPlacement(NumberedWorkers(3));
  EXPECT_EQ(ledger.state.step(), 2);  // Both of its workers are still there.
  ledger.BeginPlacement(NumberedWorkers(1));
  EXPECT_EQ(ledger.state.step(), 0);
  ASSERT_TRUE(ledger.RecordStep({.loss = 5}));
  EXPECT_THAT(ledger.RecordStep({.loss = 4.5}).error(),
              HasSubstr("step 2 was computed again with a loss of 4.5, and had 4"));
  EXPECT_EQ(ledger.progress.steps_recomputed, 1);
  EXPECT_FALSE(ledger.RecordStep({.loss = 4.6}));
  EXPECT_TRUE(ledger.progress.reproducible);
  EXPECT_TRUE(ledger.RecordStep({.loss = 4.6}));  // Twice the same, so the record was the faulty one.
  EXPECT_FALSE(ledger.progress.reproducible);
}

TEST(Bookkeeping, AnotherKindOfArithmeticIsReported) {
  training::Ledger ledger({}, {}, {});
  std::vector<v1::StageWorker> workers = NumberedWorkers(1);
  for (const char* kind : {"a", "a", "b"}) {
    EXPECT_TRUE(ledger.progress.reproducible);
    workers[0].set_arithmetic(kind);
    ledger.BeginPlacement(workers);
  }
  EXPECT_FALSE(ledger.progress.reproducible);
}

}  // namespace
}  // namespace swarmflow::test
