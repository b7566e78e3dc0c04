#include <cmath>

#include "tests/support/support.h"
#include "training_sdk/config_json.h"
#include "training_sdk/data_split.h"
#include "workflows/state/ledger.h"

namespace swarmflow::test {
namespace {

// Workers 1, 2 and so on, in pipelines that are each cut before these layers.
v1::Plan PlanOf(const std::vector<std::vector<std::uint32_t>>& ends, const std::string& arithmetic = "") {
  v1::Plan plan;
  for (SessionId session = 0; const std::vector<std::uint32_t>& own : ends) {
    v1::PipelinePlan& pipeline = *plan.add_pipelines();
    for (std::uint32_t first = 0; const std::uint32_t end : own) {
      v1::StagePlan& stage = *pipeline.add_stages();
      stage.mutable_worker()->set_session(++session);
      stage.mutable_worker()->set_arithmetic(arithmetic);
      stage.set_first_layer(std::exchange(first, end));
      stage.set_end_layer(end);
    }
  }
  return plan;
}

v1::StepSummary SummaryWith(const std::vector<double>& squared_norms,
                            const std::vector<double>& losses = {}) {
  v1::StepSummary summary;
  for (const double squared : squared_norms) summary.add_layers()->add_squared_norms(squared);
  summary.mutable_losses()->Assign(losses.begin(), losses.end());
  return summary;
}

TEST(Decision, ClipsByTheWholeNormOrByEachLayers) {
  training::Config config{.model = {.layers = 1}, .batch = {.microbatches = 2}, .optimizer = {.clip = 1}};
  const training::StepDecision global =
      training::Decide(config, 0, PlanOf({{2, 3}, {3}}),
                       {SummaryWith({0, 9}), SummaryWith({16}, {1}), SummaryWith({0, 9, 16}, {2})})
          .value();
  EXPECT_EQ(global.loss, 1.5);
  EXPECT_THAT(global.decision.clip_factors(), ElementsAre(0.2, 0.2, 0.2));
  config.optimizer.clip_scope = training::ClipScope::kLayer;
  EXPECT_THAT(training::Decide(config, 0, PlanOf({{3}}), {SummaryWith({0, 9, 16})})->decision.clip_factors(),
              ElementsAre(1, 1.0 / 3, 0.25));
}

TEST(Decision, WhatIsNotFiniteIsTracedToItsSource) {
  const training::Config config{.model = {.layers = 1}};
  std::vector summaries = {SummaryWith({NAN}), SummaryWith({INFINITY}), SummaryWith({1})};
  for (const int stage : {0, 1}) summaries[stage].set_backward_not_finite(true);
  const training::BadStep backward = training::Decide(config, 4, PlanOf({{1, 2, 3}}), summaries).error();
  EXPECT_THAT(backward.message, HasSubstr("layers.0 is not finite at step 5"));
  EXPECT_THAT(backward.suspects, ElementsAre(2));
  for (v1::StepSummary& summary : summaries) summary.set_forward_not_finite(true);
  summaries.back().add_losses(NAN);
  EXPECT_THAT(training::Decide(config, 4, PlanOf({{1, 2, 3}}), summaries).error().suspects, ElementsAre(1));
}

TEST(Decision, OnlyAMajorityOfReplicasConvictsOne) {
  const training::Config config{.model = {.layers = 1}};
  std::vector summaries(3, SummaryWith({1, 2, 3}));
  summaries[1].mutable_layers(2)->set_digest(7);
  EXPECT_THAT(training::Decide(config, 0, PlanOf({{3}, {3}, {3}}), summaries).error().suspects,
              ElementsAre(2));
  const training::BadStep tie =
      training::Decide(config, 0, PlanOf({{3}, {3}}), {SummaryWith({1, 2, 3}), SummaryWith({1, 2.5, 3})})
          .error();
  EXPECT_THAT(tie.message, HasSubstr("the replicas of layers.0 differ"));
  EXPECT_THAT(tie.suspects, ::testing::IsEmpty());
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
  v1::RunIdentity run;
  run.mutable_data()->set_size(100'000'000'000);
  const training::DataSplit split({.eval = {.max_tokens = 640}}, run);
  EXPECT_EQ(split.windows, 10);
  EXPECT_EQ(split.batches, 2);
  EXPECT_EQ(split.WindowStart(0), 90'000'000'000);
  EXPECT_NEAR(static_cast<double>(split.WindowStart(9)), 99e9, 128);
}

v1::TrainingState NewState() {
  v1::TrainingState state;
  state.mutable_run()->set_config(R"({"data": {"path": "/text"}})");
  return state;
}

TEST(Bookkeeping, ARecomputedLossMustRepeatTheRecordedOne) {
  training::Ledger ledger(NewState(), {});
  ASSERT_TRUE(ledger.RecordStep({.loss = 5}, {}));
  ASSERT_TRUE(ledger.RecordStep({.loss = 4}, {}));
  ledger.GoBack();
  EXPECT_EQ(ledger.state.step(), 0);
  ASSERT_TRUE(ledger.RecordStep({.loss = 5}, {}));
  EXPECT_THAT(ledger.RecordStep({.loss = 4.5}, {}).error(),
              HasSubstr("step 2 was computed again with a loss of 4.5, and had 4"));
  EXPECT_EQ(ledger.progress.steps_recomputed, 1);
  EXPECT_FALSE(ledger.RecordStep({.loss = 4.6}, {}));
  EXPECT_TRUE(ledger.progress.reproducible);
  EXPECT_TRUE(ledger.RecordStep({.loss = 4.6}, {}));  // Twice the same, so the record was the faulty one.
  EXPECT_FALSE(ledger.progress.reproducible);
}

TEST(Bookkeeping, AnotherKindOfArithmeticIsReported) {
  training::Ledger ledger(NewState(), {});
  for (const char* kind : {"a", "a", "b"}) {
    EXPECT_TRUE(ledger.progress.reproducible);
    ledger.RecordPlan(PlanOf({{6}}, kind));
  }
  EXPECT_FALSE(ledger.progress.reproducible);
}

TEST(BestCheckpoint, OutlivesNewerOnesUntilABetterOneIsWholeOrTheRunRollsBack) {
  const training::Config config{.data = {.path = "text"}, .checkpoint = {.keep = 1, .keep_best = true}};
  v1::TrainingState state;
  state.mutable_run()->set_config(training::ConfigToJson(config).dump());
  state.mutable_run()->mutable_data()->set_size(700);  // One window is held out.
  training::Ledger ledger(state, {});
  const auto step_to = [&](double validation_loss) {
    ASSERT_TRUE(ledger.RecordStep({.loss = 1}, {}));
    ledger.RecordEvaluation({64 * validation_loss}, {});
    v1::CommitCheckpointResult committed;
    committed.mutable_checkpoint()->set_step(ledger.state.step());
    committed.mutable_checkpoint()->set_folder(ledger.BeginCheckpoint({}));
    ledger.RecordCheckpoint(committed, std::nullopt);
  };
  for (const double loss : {3, 2, 4, 5}) step_to(loss);
  EXPECT_EQ(ledger.progress.best_step, 2);
  EXPECT_THAT(ledger.checkpoints.Deletable(), ElementsAre("step-00000001-p0", "step-00000003-p0"));
  step_to(1);
  EXPECT_EQ(ledger.progress.best_validation_loss, 1);
  EXPECT_THAT(ledger.checkpoints.Deletable(), Contains("step-00000002-p0"));
  step_to(9);
  ledger.BeginRollback(5);
  EXPECT_EQ(ledger.state.step(), 5);  // It goes on from the best, which is the only one left.
  ledger.BeginRollback(4);
  EXPECT_FALSE(ledger.progress.best_step);
  EXPECT_THAT(ledger.checkpoints.Deletable(), Not(Contains("step-00000005-p0")));
}

TEST(Catalog, KeepsAFewOlderCheckpointsSoThatGoingBackCostsLittleBesideWhatItGivesUp) {
  v1::CatalogState state;
  training::CheckpointCatalog catalog(state);
  for (std::int64_t step = 50; step <= 20'000; step += 50) {
    v1::CheckpointReference checkpoint;
    checkpoint.set_step(step);
    checkpoint.set_folder(std::to_string(step));
    catalog.Add(checkpoint, std::nullopt);
    catalog.Prune({}, INT64_MAX);
    ASSERT_EQ(state.kept_size(), std::min<std::int64_t>(step / 50, 8));
    for (std::int64_t back = 50; back < step; back *= 2) {
      const v1::CheckpointReference* base = catalog.Newest(step - back);
      ASSERT_LE(step - back - (base == nullptr ? 0 : base->step()), 10 * back)
          << back << " back from " << step;
    }
  }
}

TEST(Charts, StaySmallHoweverLongTheRunAndShowARepeatedStepOnce) {
  v1::ChartState state;
  training::Chart chart(state);
  for (int step = 1; step <= 5000; ++step) {
    chart.AddLoss(step, 1);
    if (step % 5 == 0) chart.AddValidationLoss(step, 1);
  }
  chart.AddLoss(4000, 2);
  const nlohmann::json drawn = chart.ToJson({});
  EXPECT_EQ(drawn["losses"].size(), 4000 / 16);
  EXPECT_EQ(drawn["losses"].back(), nlohmann::json({4000, 2}));
  EXPECT_LE(drawn["validation_losses"].size(), 600);
  EXPECT_LT(drawn["validation_losses"].back()[0], 4000);
}

}  // namespace
}  // namespace swarmflow::test
