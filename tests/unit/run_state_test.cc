#include <cmath>

#include "tests/support/training_support.h"
#include "training_sdk/config_json.h"
#include "training_sdk/data_split.h"
#include "training_sdk/manifest_proto.h"
#include "workflows/reporting/progress.h"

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
  training::Config config{.model = {.layers = 1}, .batch = {.microbatches = 2}};
  const training::StepResult result =
      training::CombineSummaries(
          config, 0, PlanOf({{2, 3}, {3}}),
          std::vector{SummaryWith({0, 9}), SummaryWith({16}, {1}), SummaryWith({0, 9, 16}, {2})})
          .value();
  EXPECT_EQ(result.loss, 1.5);
  EXPECT_THAT(training::Decide(config, 0, result, {.clip = 1}).clip_factors(), ElementsAre(0.2, 0.2, 0.2));
  config.optimizer.clip_scope = training::ClipScope::kLayer;
  EXPECT_THAT(training::Decide(config, 0, result, {.clip = 1}).clip_factors(), ElementsAre(1, 1.0 / 3, 0.25));
}

TEST(Settings, AChangeForAnEarlierStepThanTheOneBeforeHoldsFromItsOwnStep) {
  v1::SettingsState state;
  state.mutable_run()->set_config(R"({"data": {"path": "/a"}})");
  training::Settings settings(state);
  settings.Override(2, "steps", "500");
  settings.Override(6, "optimizer.lr", "0.5");
  settings.Override(6, "optimizer.clip", "3");
  EXPECT_EQ(settings.At(6).optimizer.lr, 0.5);
  settings.Override(5, "optimizer.lr", "0.25");
  settings.Override(9, "steps", "600");
  const auto at = [&](int step) {
    return std::pair(settings.At(step).optimizer.lr, settings.At(step).optimizer.clip);
  };
  EXPECT_THAT((std::vector{at(4), at(5), at(6)}),
              ElementsAre(std::pair(0.002, 0.25), std::pair(0.25, 0.25), std::pair(0.25, 3.0)));
}

TEST(Decision, WhatIsNotFiniteIsTracedToItsSource) {
  const training::Config config{.model = {.layers = 1}};
  std::vector summaries = {SummaryWith({NAN}), SummaryWith({INFINITY}), SummaryWith({1})};
  for (const int stage : {0, 1}) summaries[stage].set_backward_not_finite(true);
  const training::BadStep backward =
      training::CombineSummaries(config, 4, PlanOf({{1, 2, 3}}), summaries).error();
  EXPECT_THAT(backward.message, HasSubstr("layers.0 is not finite at step 5"));
  EXPECT_THAT(backward.suspects, ElementsAre(2));
  for (v1::StepSummary& summary : summaries) summary.set_forward_not_finite(true);
  summaries.back().add_losses(NAN);
  EXPECT_THAT(training::CombineSummaries(config, 4, PlanOf({{1, 2, 3}}), summaries).error().suspects,
              ElementsAre(1));
}

TEST(Decision, OnlyAMajorityOfReplicasConvictsOne) {
  const training::Config config{.model = {.layers = 1}};
  std::vector summaries(3, SummaryWith({1, 2, 3}));
  summaries[1].mutable_layers(2)->set_digest(7);
  EXPECT_THAT(training::CombineSummaries(config, 0, PlanOf({{3}, {3}, {3}}), summaries).error().suspects,
              ElementsAre(2));
  const training::BadStep tie =
      training::CombineSummaries(config, 0, PlanOf({{3}, {3}}),
                                 std::vector{SummaryWith({1, 2, 3}), SummaryWith({1, 2.5, 3})})
          .error();
  EXPECT_THAT(tie.message, HasSubstr("the replicas of layers.0 differ"));
  EXPECT_THAT(tie.suspects, ::testing::IsEmpty());
}

TEST(Decision, TheRateWarmsUpAndThenFollowsACosine) {
  const training::Config config{
      .optimizer = {.lr = 1, .warmup_steps = 4, .schedule = training::Schedule::kCosine, .min_lr = 0.2},
      .steps = 104};
  EXPECT_DOUBLE_EQ(training::LearningRateAt(config, 0), 0.25);
  EXPECT_DOUBLE_EQ(training::LearningRateAt(config, 4), 1);
  EXPECT_DOUBLE_EQ(training::LearningRateAt(config, 54), 0.6);
  EXPECT_NEAR(training::LearningRateAt(config, 103), 0.2, 1e-3);
}

TEST(Split, ValidationWindowsAreSpreadOverTheHeldOutEndUpToTheCap) {
  v1::RunIdentity run;
  run.mutable_tokens()->set_count(100'000'000'000);
  const training::DataSplit split({.eval = {.max_tokens = 640}}, run);
  EXPECT_EQ(split.windows, 10);
  EXPECT_EQ(split.batches, 2);
  EXPECT_EQ(split.WindowStart(0), 90'000'000'000);
  EXPECT_NEAR(static_cast<double>(split.WindowStart(9)), 99e9, 128);
}

TEST(Weights, ARecomputedLossMustRepeatTheRecordedOne) {
  v1::WeightsState state;
  training::Weights weights(state);
  for (const double loss : {5, 4}) {
    weights.AddStep(loss);
    weights.Advance({}, {});
  }
  weights.GoBackTo(0);
  ASSERT_EQ(weights.RecordRecomputed(5), false);
  weights.Advance({}, {});
  EXPECT_THAT(weights.RecordRecomputed(4.5).error(),
              HasSubstr("step 2 was computed again with a loss of 4.5, and had 4"));
  EXPECT_EQ(state.steps_recomputed(), 1);
  EXPECT_FALSE(weights.RecordRecomputed(4.6).has_value());
  EXPECT_TRUE(weights.Reproducible());
  EXPECT_EQ(weights.RecordRecomputed(4.6), true);  // Twice the same, so the record was the faulty one.
  EXPECT_FALSE(weights.Reproducible());
}

TEST(Placement, NoticesAnotherKindOfArithmetic) {
  v1::PlacementState state;
  training::Placement placement(state);
  EXPECT_TRUE(placement.RecordLoaded(PlanOf({{6}}, "a")));
  EXPECT_TRUE(placement.RecordLoaded(PlanOf({{2, 6}}, "a")));
  EXPECT_FALSE(placement.RecordLoaded(PlanOf({{6}}, "b")));
}

TEST(Recipes, TakeRoomOnlyWhereTheLoopLeavesTheConfigurationAndAreBounded) {
  const training::Config config{.optimizer = {.schedule = training::Schedule::kCosine}, .steps = 50'000};
  v1::RecipesState state;
  training::Recipes recipes(state);
  std::int64_t step = 0;
  for (; step < 100; ++step)
    recipes.Record(config, step, {training::LearningRateAt(config, step), config.optimizer.clip});
  EXPECT_EQ(state.stretches_size(), 0);
  for (; step < 200; ++step)
    recipes.Record(config, step, {.learning_rate = 0.5, .clip = 0, .skip = step == 150});
  EXPECT_EQ(state.stretches_size(), 3);
  EXPECT_EQ(recipes.At(config, 99).learning_rate, training::LearningRateAt(config, 99));
  EXPECT_EQ(recipes.At(config, 100).learning_rate, 0.5);
  EXPECT_EQ(recipes.At(config, 100).clip, 0);
  EXPECT_TRUE(recipes.At(config, 150).skip);
  EXPECT_FALSE(recipes.At(config, 151).skip);

  for (; step < 10'300; ++step)
    recipes.Record(config, step, {.learning_rate = static_cast<double>(step), .clip = 1});
  EXPECT_EQ(recipes.FirstKnownStep(), 300);
  EXPECT_EQ(recipes.At(config, 300).learning_rate, 300);
  EXPECT_LT(state.ByteSizeLong(), 256 << 10);
}

TEST(Manifest, ComesBackFromItsMessageAndTellsModelsApart) {
  const training::Config config{.model = {.layers = 12}};
  const training::Manifest model = PlainManifest(config);
  const v1::ModelManifest message = training::ToProto(model);
  EXPECT_EQ(message.distinct_layers_size(), 3);
  training::Manifest other = training::FromProto(message, config.model);
  other.layers[2].cost = 1;
  EXPECT_EQ(training::ModelDifference(model, other, config.model), std::nullopt);
  other.layers[12].code = "other";
  EXPECT_EQ(training::ModelDifference(model, other, config.model),
            "it computes layers.11 with other operations");
  other.layers[1].parameters.pop_back();
  EXPECT_EQ(training::ModelDifference(model, other, config.model),
            "it has nothing where the run has layers.0.bias [384]");
  other.layers[0].parameters.push_back({"embed.huge", {1 << 20, 1 << 20}});
  EXPECT_THAT(MessageOf<training::ConfigError>([&] { training::ToProto(other); }), HasSubstr("the limit is"));
}

TEST(BestCheckpoint, OutlivesNewerOnesUntilABetterOneIsWholeOrTheRunRollsBack) {
  const training::Config config{.data = {.path = "text"}, .checkpoint = {.keep = 1, .keep_best = true}};
  v1::TrainingState state;
  state.mutable_settings()->mutable_run()->set_config(training::ConfigToJson(config).dump());
  training::RunState run(state);
  const auto step_to = [&](double validation_loss) {
    run.weights.AddStep(1);
    run.weights.Advance({{0, {}}}, {{0, {}}});
    v1::CheckpointReference checkpoint;
    checkpoint.set_step(run.weights.Step());
    checkpoint.set_folder(std::to_string(checkpoint.step()));
    run.RecordCheckpoint(checkpoint, validation_loss);
  };
  const auto roll_back_to = [&](std::int64_t step) {
    run.rollback.Ask(step);
    run.rollback.Begin();
    run.GoBack();
  };
  for (const double loss : {3, 2, 4, 5}) step_to(loss);
  EXPECT_EQ(training::ProgressOf(run, {}, {}).best_step, 2);
  EXPECT_THAT(run.checkpoints.Deletable(), ElementsAre("1", "3"));
  step_to(1);
  EXPECT_EQ(training::ProgressOf(run, {}, {}).best_validation_loss, 1);
  EXPECT_THAT(run.checkpoints.Deletable(), Contains("2"));
  step_to(9);
  roll_back_to(5);
  EXPECT_EQ(run.weights.Step(), 5);  // It goes on from the best, which is the only one left.
  roll_back_to(4);
  EXPECT_FALSE(training::ProgressOf(run, {}, {}).best_step);
  EXPECT_THAT(run.checkpoints.Deletable(), Not(Contains("5")));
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
    chart.AddStep(step, {1, FromMillis(250 * step), 0.5, 0.001});
    if (step % 5 == 0) chart.AddValidationLoss(step, 1);
  }
  chart.AddStep(4000, {2, FromMillis(1'000'000), 0.5, 0.001});
  const nlohmann::json drawn = chart.Curves(100);
  EXPECT_EQ(drawn["tokens_per_second"].back(), nlohmann::json({4000, 400}));
  EXPECT_EQ(drawn["learning_rates"].back(), nlohmann::json({4000, 0.001}));
  EXPECT_EQ(drawn["losses"].size(), 4000 / 16);
  EXPECT_EQ(drawn["losses"].back(), nlohmann::json({4000, 2}));
  EXPECT_LE(drawn["validation_losses"].size(), 600);
  EXPECT_LT(drawn["validation_losses"].back()[0], 4000);
}

}  // namespace
}  // namespace swarmflow::test
