#include "workflows/placement/planner.h"

#include <random>

#include "tests/support/training_support.h"
#include "training_sdk/model_layout.h"
#include "workflows/steps/lanes.h"
#include "workflows/workers/worker_pool.h"

namespace swarmflow::test {
namespace {

using training::Candidate;
using training::Planner;

// Named w1, w2 and so on, and listed backward.
std::vector<Candidate> Workers(int count) {
  std::vector<Candidate> workers(count, {.memory_bytes = UINT64_MAX, .host_memory_bytes = UINT64_MAX});
  for (int number = count; Candidate& each : workers) {
    each.worker.set_session(number);
    each.worker.set_name(std::format("w{}", number));
    each.worker.set_address(std::format("w{}:1", number--));
  }
  return workers;
}

// "w1 0-3 w2 3-6 [0,8)", with "; " between pipelines.
std::string Shown(const std::optional<v1::Plan>& plan) {
  std::string text;
  for (const v1::PipelinePlan& pipeline : plan.value_or(v1::Plan()).pipelines()) {
    if (!text.empty()) text += "; ";
    for (const v1::StagePlan& stage : pipeline.stages())
      text += std::format("{} {}-{} ", stage.worker().name(), stage.first_layer(), stage.end_layer());
    text += std::format("[{},{})", pipeline.first_lane(), pipeline.end_lane());
  }
  return text;
}

const v1::Plan kNoPlan;

Planner PlannerFor(const training::Config& config, std::vector<Candidate> workers, const v1::Plan& previous,
                   std::string kind = "") {
  static std::deque<training::Manifest> manifests;  // A planner only refers to its own.
  return {config, manifests.emplace_back(PlainManifest(config)), std::move(workers), previous,
          std::move(kind)};
}

TEST(Placement, EqualWorkersAllGetLayersInTheOrderOfTheirNames) {
  const training::Config config{.model = {.layers = 10}};
  for (int count = 1; count <= 14; ++count) {
    const v1::Plan plan = PlannerFor(config, Workers(count), kNoPlan).Make().value();
    ASSERT_EQ(plan.pipelines(0).stages_size(), std::min(count, 12));
    for (int number = 0; const v1::StagePlan& stage : plan.pipelines(0).stages())
      EXPECT_EQ(stage.worker().session(), ++number);
  }
  EXPECT_EQ(Shown(PlannerFor({}, Workers(2), kNoPlan).Make()), "w1 0-3 w2 3-6 [0,8)");
}

TEST(Placement, AnyPlanCoversEveryLayerAndLaneWithinMemoryAndIsNotReplacedByItself) {
  int planned = 0;
  for (unsigned seed = 1; seed <= 300; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
    const training::Config config{.model = {.layers = up_to(12)},
                                  .batch = {.microbatches = up_to(20)},
                                  .placement = {.replicas = up_to(3)}};
    std::vector<Candidate> workers = Workers(up_to(9));
    for (Candidate& each : workers) {
      each.speed = up_to(5) == 1 ? 0.2 : 1;
      each.memory_bytes =
          up_to(8) * 2 *
          training::StageMemory(config, PlainManifest(config), training::Hardware::kCpu).Needed(1, 2, 4, 2);
      each.worker.set_cores(up_to(2));
      each.worker.set_host(std::to_string(up_to(4)));
    }
    const std::optional<v1::Plan> plan = PlannerFor(config, workers, kNoPlan).Make();
    if (!plan) continue;
    ++planned;
    std::uint32_t lane = 0;
    std::set<SessionId> used;
    for (const v1::PipelinePlan& pipeline : plan->pipelines()) {
      EXPECT_EQ(pipeline.first_lane(), std::exchange(lane, pipeline.end_lane()));
      std::uint32_t layer = 0;
      for (const v1::StagePlan& stage : pipeline.stages()) {
        EXPECT_EQ(stage.first_layer(), std::exchange(layer, stage.end_layer()));
        EXPECT_TRUE(used.insert(stage.worker().session()).second);
        EXPECT_LE(stage.memory_bytes(), workers[workers.size() - stage.worker().session()].memory_bytes);
      }
      EXPECT_EQ(layer, training::LayerCount(config.model));
    }
    EXPECT_EQ(lane, training::LaneCount(config.batch));

    std::ranges::shuffle(workers, random);
    EXPECT_EQ(Shown(PlannerFor(config, workers, kNoPlan).Make()), Shown(plan));
    v1::Plan current = *plan;
    for (int moves = 0;; ++moves) {
      const Planner planner = PlannerFor(config, workers, current);
      const std::optional<v1::Plan> next = planner.Make();
      ASSERT_TRUE(next);
      if (planner.Compare(*next) == Planner::Reason::kNone) break;
      ASSERT_LT(moves, 2) << Shown(current) << " -> " << Shown(next);
      current = *next;
    }
  }
  EXPECT_GT(planned, 200);
}

TEST(Placement, BlocksAreRecomputedOnlyIfTheirActivationsDoNotFit) {
  const training::Config config{.model = {.type = "llama", .layers = 12, .context = 4096}};
  std::vector<Candidate> workers = Workers(1);
  const auto stage = [&] {
    return PlannerFor(config, workers, kNoPlan).Make().value().pipelines(0).stages(0);
  };
  const v1::StagePlan roomy = stage();
  EXPECT_FALSE(roomy.recompute());
  EXPECT_FALSE(roomy.saves_in_place());
  workers[0].memory_bytes = roomy.memory_bytes() - 1;
  const v1::StagePlan tight = stage();
  EXPECT_FALSE(tight.recompute());
  EXPECT_TRUE(tight.saves_in_place());
  workers[0].memory_bytes = tight.memory_bytes() - 1;
  EXPECT_TRUE(stage().recompute());
}

TEST(Placement, AnAcceleratorsSnapshotAndMessagesCountAgainstItsHost) {
  training::Config config;
  std::vector<Candidate> workers = Workers(2);
  for (Candidate& each : workers) each.worker.set_speed(100);
  const auto plan = [&] { return PlannerFor(config, workers, kNoPlan).Make().value(); };
  config.placement.replicas = 2;
  const std::int64_t parameters = PlainManifest(config).ParameterCount();
  const std::int64_t needed = 16 * (parameters + PlainManifest(config).layers[1].ParameterCount());
  const v1::StagePlan roomy = plan().pipelines(0).stages(0);
  EXPECT_EQ(roomy.host_memory_bytes(), needed + (12 * parameters));

  for (Candidate& each : workers) each.host_memory_bytes = needed;
  const v1::StagePlan tight = plan().pipelines(1).stages(0);
  EXPECT_TRUE(tight.saves_in_place());
  EXPECT_EQ(tight.memory_bytes(), roomy.memory_bytes());

  --workers[0].host_memory_bytes;
  EXPECT_EQ(plan().pipelines_size(), 1);
  workers[0].host_memory_bytes = 1024;
  EXPECT_THAT(PlannerFor(config, workers, kNoPlan).WhyIdle(workers[0]), HasSubstr("--host-memory"));
}

TEST(Placement, LaterStagesPutOffWeightGradientsAsFarAsTheyHaveMemoryToSpare) {
  std::vector<Candidate> workers = Workers(3);
  const auto stages = [&] { return PlannerFor({}, workers, kNoPlan).Make().value().pipelines(0).stages(); };
  const auto roomy = stages();
  EXPECT_THAT(roomy | std::views::transform(&v1::StagePlan::deferrals) | std::ranges::to<std::vector>(),
              testing::ElementsAre(0, 2, 4));

  workers.front().memory_bytes = roomy[2].memory_bytes();
  const auto tight = stages();
  EXPECT_EQ(tight[2].first_layer(), roomy[2].first_layer());
  EXPECT_EQ(tight[2].deferrals(), 2);

  for (Candidate& each : workers) each.worker.set_speed(200);  // As a GPU reports.
  EXPECT_EQ(stages()[1].deferrals(), 0);
}

TEST(Placement, FollowsTheManifestAndNotTheConfiguredSizes) {
  const training::Config config;
  training::Manifest model = PlainManifest(config);
  model.layers[1].cost *= 10;
  EXPECT_EQ(Shown(Planner{config, model, Workers(2), kNoPlan}.Make()), "w1 0-2 w2 2-6 [0,8)");

  model.layers[3].parameters.push_back({"layers.2.experts", {1 << 14, 1 << 14}});
  std::vector<Candidate> workers = Workers(2);
  for (Candidate& each : workers) each.memory_bytes = std::uint64_t{5} << 30;
  const Planner planner{config, model, workers, kNoPlan};
  EXPECT_FALSE(planner.Make());
  EXPECT_THAT(planner.WhyNothingFits(), HasSubstr("6.0 GiB for its largest layer"));
}

TEST(Placement, ReplicasKeepToDifferentHostsAndThenZones) {
  const training::Config config{.placement = {.replicas = 2}};
  std::vector<Candidate> workers = Workers(4);
  for (Candidate& each : workers) each.worker.set_host(each.worker.session() <= 2 ? "a" : "b");
  EXPECT_EQ(Shown(PlannerFor(config, workers, kNoPlan).Make()), "w1 0-3 w2 3-6 [0,4); w3 0-3 w4 3-6 [4,8)");
  for (Candidate& each : workers) {
    each.worker.set_host(each.worker.name());
    each.worker.set_zone(each.worker.session() == 2 ? "north" : "south");
  }
  EXPECT_THAT(Shown(PlannerFor(config, workers, kNoPlan).Make()), HasSubstr("; w2 0-6 "));
}

TEST(Placement, ALossMovesOnlyThatPipelinesLayers) {
  const training::Config config{.placement = {.replicas = 2}};
  std::vector<Candidate> workers = Workers(4);
  const v1::Plan before = PlannerFor(config, workers, kNoPlan).Make().value();
  ASSERT_EQ(Shown(before), "w1 0-3 w3 3-6 [0,4); w2 0-3 w4 3-6 [4,8)");
  workers.pop_back();
  EXPECT_EQ(Shown(PlannerFor(config, workers, before).Make()), "w2 0-3 w4 3-6 [0,5); w3 0-6 [5,8)");
}

TEST(Placement, ANewcomerTakesTheLostWorkersLayersAndNoOthersMove) {
  const training::Config config{.model = {.layers = 10}};
  const v1::Plan before = PlannerFor(config, Workers(4), kNoPlan).Make().value();
  for (int lost = 1; lost <= 4; ++lost) {
    std::vector<Candidate> workers = Workers(5);
    workers.erase(workers.end() - lost);
    std::string expected = Shown(before);
    expected.replace(expected.find(std::format("w{}", lost)), 2, "w5");
    EXPECT_EQ(Shown(PlannerFor(config, workers, before).Make()), expected);
  }
}

TEST(Placement, WorkMovesOffAStragglerButNotForNoise) {
  const training::Config config{.model = {.layers = 12}};
  v1::TrainingState state;
  training::WorkerPool pool(*state.mutable_workers(), state);
  for (const Candidate& each : Workers(4)) {
    v1::PooledWorker& entry = *state.mutable_workers()->add_workers();
    entry.set_has_model(true);
    *entry.mutable_worker() = each.worker;
    entry.set_status(v1::PooledWorker::FIT);
    entry.set_memory_bytes(UINT64_MAX);
  }
  const v1::Plan even = PlannerFor(config, Workers(4), kNoPlan).Make().value();
  const auto measured = [&](double seconds_of_w2) {
    for (int step = 0; step < 10; ++step) {
      for (const SessionId session : {1, 2, 3, 4})
        pool.Measure(session, 1, session == 2 ? seconds_of_w2 : 1, {});
    }
    return PlannerFor(config, pool.Choices(config, {}).front(), even);
  };
  EXPECT_EQ(Shown(measured(1.4).Make()), Shown(even));
  const Planner planner = measured(5);
  const v1::Plan next = planner.Make().value();
  EXPECT_EQ(planner.Compare(next), Planner::Reason::kSpeed);
  const v1::StagePlan* slow = training::StageOf(next, 2);
  EXPECT_LE(slow == nullptr ? 0 : slow->end_layer() - slow->first_layer(), 1);
}

// Each worker is a host, and the links between the two groups carry 20 Mbit/s.
training::Network SlowBetween(std::vector<Candidate>& workers, const std::set<SessionId>& far) {
  std::map<training::LinkId, v1::LinkSpeed> links;
  for (Candidate& one : workers) {
    one.worker.set_host(one.worker.name());
    for (const Candidate& other : workers) {
      const bool crosses = far.contains(one.worker.session()) != far.contains(other.worker.session());
      links[training::LinkBetween(one.worker, other.worker)].set_bytes_per_second(crosses ? 2.5e6 : 1e10);
    }
  }
  return {links, 6e7};
}

TEST(Placement, NoPipelineAndNoExchangeCrossesASlowLink) {
  training::Config config;
  const auto planned = [&](int count, const std::set<SessionId>& far) {
    Planner planner = PlannerFor(config, Workers(count), kNoPlan);
    planner.network = SlowBetween(planner.candidates, far);
    return Shown(planner.Make());
  };
  EXPECT_EQ(planned(2, {}), "w1 0-3 w2 3-6 [0,8)");
  EXPECT_EQ(planned(3, {2}), "w1 0-3 w3 3-6 [0,8)");
  EXPECT_EQ(planned(4, {2, 4}), "w1 0-3 w3 3-6 [0,8)");
  config.placement.replicas = 3;
  EXPECT_EQ(planned(3, {}), "w1 0-6 [0,3); w2 0-6 [3,6); w3 0-6 [6,8)");
  EXPECT_EQ(planned(3, {1}), "w2 0-6 [0,4); w3 0-6 [4,8)");
  // With enough to compute in a step, the same link is worth its while.
  config.batch.microbatches = 4096;
  EXPECT_THAT(planned(3, {1}), HasSubstr("w1"));
}

TEST(Placement, AReplicaIsGivenUpWhenItsLinkTurnsOutToBeSlow) {
  const training::Config config{.placement = {.replicas = 2}};
  const v1::Plan both = PlannerFor(config, Workers(2), kNoPlan).Make().value();
  Planner planner = PlannerFor(config, Workers(2), both);
  planner.network = SlowBetween(planner.candidates, {2});
  const v1::Plan next = planner.Make().value();
  EXPECT_EQ(Shown(next), "w1 0-6 [0,8)");
  EXPECT_EQ(planner.Compare(next), Planner::Reason::kSpeed);
}

TEST(Placement, IslandsKeepToAZoneEachAndShareOneIfTheyMust) {
  const training::Config config{.islands = {.count = 2}};
  std::vector<Candidate> workers = Workers(4);
  for (Candidate& each : workers) each.worker.set_zone(each.worker.session() % 2 == 0 ? "east" : "west");
  const v1::Plan apart = PlannerFor(config, workers, kNoPlan).Make().value();
  EXPECT_EQ(Shown(apart), "w2 0-3 w4 3-6 [0,8); w1 0-3 w3 3-6 [0,8)");

  const std::vector<Candidate> west = {workers[1], workers[3]};
  const v1::Plan together = PlannerFor(config, west, apart).Make().value();
  EXPECT_EQ(Shown(together), "w1 0-3 w3 3-6 [0,8); w1 0-3 w3 3-6 [0,8)");
  const Planner again = PlannerFor(config, workers, together);
  EXPECT_NE(again.Compare(again.Make().value()), Planner::Reason::kNone);

  workers[0].memory_bytes = workers[2].memory_bytes = 1024;
  const Planner cramped = PlannerFor(config, workers, together);
  EXPECT_EQ(Shown(cramped.Make()), Shown(together));
  workers[1].memory_bytes = workers[3].memory_bytes = 1024;
  EXPECT_FALSE(PlannerFor(config, workers, together).Make());
}

// The same lanes on each stage of the pipeline.
training::KeptByWorker Kept(const v1::PipelinePlan& pipeline, const std::vector<std::uint32_t>& lanes) {
  training::KeptByWorker kept;
  for (const v1::StagePlan& stage : pipeline.stages()) {
    v1::KeptLanes& own = kept[{stage.worker().session(), 0}];
    own.set_first_layer(stage.first_layer());
    own.set_end_layer(stage.end_layer());
    own.mutable_lanes()->Assign(lanes.begin(), lanes.end());
  }
  return kept;
}

TEST(Placement, APipelineThatHasKeptLanesIsNotLengthenedInMidStep) {
  const training::Config config{.placement = {.replicas = 2}};
  const v1::Plan before = PlannerFor(config, Workers(3), kNoPlan).Make().value();
  ASSERT_EQ(Shown(before), "w1 0-3 w3 3-6 [0,5); w2 0-6 [5,8)");
  std::vector<Candidate> workers = Workers(5);
  workers.pop_back();
  const auto repaired = [&](const training::KeptByWorker& kept) {
    const Planner planner = PlannerFor(config, workers, before);
    return Shown(training::WithKeptPipelines(planner, planner.Make().value(), kept));
  };
  const std::string best = Shown(PlannerFor(config, workers, before).Make());
  ASSERT_THAT(best, Not(HasSubstr("w2 0-6")));
  EXPECT_EQ(repaired({}), best);
  EXPECT_EQ(repaired(Kept(before.pipelines(1), {5})), "w2 0-6 [0,3); w5 0-3 w3 3-6 [3,8)");

  workers.back().memory_bytes = before.pipelines(1).stages(0).memory_bytes() - 1;
  EXPECT_EQ(repaired(Kept(before.pipelines(1), {5})), repaired({}));
}

TEST(Placement, TheLanesThatAreLeftOfAStepAreSharedAsThePlanSharesAll) {
  const training::Config config{.placement = {.replicas = 2}};
  const v1::Plan plan = PlannerFor(config, Workers(4), kNoPlan).Make().value();
  training::KeptByWorker kept = Kept(plan.pipelines(1), {4, 5});
  const std::vector<v1::LaneShare> shares = training::ShareRemainingLanes(config.batch, plan, kept);
  EXPECT_THAT(shares.at(0).remaining(), ElementsAre(0, 1, 2));
  EXPECT_THAT(shares.at(1).kept(), ElementsAre(4, 5));
  EXPECT_THAT(shares.at(1).remaining(), ElementsAre(3, 6, 7));
  kept.begin()->second.add_lanes(6);
  EXPECT_THAT(training::ShareRemainingLanes(config.batch, plan, kept), testing::IsEmpty());
}

TEST(Placement, KeepsToOneKindOfArithmeticIfItMustAndSaysWhyAReplicaIsMissing) {
  const training::Config config{.placement = {.replicas = 3}};
  std::vector<Candidate> workers = Workers(3);
  for (Candidate& each : workers) each.worker.set_arithmetic(each.worker.session() % 2 == 1 ? "a" : "b");
  const v1::Plan mixed = PlannerFor(config, workers, kNoPlan).Make().value();
  EXPECT_EQ(mixed.pipelines_size(), 3);
  EXPECT_TRUE(training::MixesReplicas(mixed));

  const v1::Plan plan = PlannerFor(config, workers, kNoPlan, "a").Make().value();
  EXPECT_EQ(Shown(plan), "w1 0-6 [0,4); w3 0-6 [4,8)");
  EXPECT_FALSE(training::MixesReplicas(plan));
  EXPECT_THAT(PlannerFor(config, workers, plan, "a").WhyNoReplica(3), HasSubstr("placement.arithmetic=any"));
  EXPECT_THAT(PlannerFor(config, workers, plan).WhyNoReplica(4),
              HasSubstr("the run can use 3; start another"));
  workers[1].memory_bytes = 1024;
  EXPECT_THAT(PlannerFor(config, workers, plan).WhyNoReplica(3), HasSubstr("no room for another copy"));
  EXPECT_EQ(Shown(PlannerFor(config, workers, plan, "c").Make()), "");
}

}  // namespace
}  // namespace swarmflow::test
