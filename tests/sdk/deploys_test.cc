// Workers that have different code: routing by type and by build, and leaving.
#include <future>

#include "tests/sdk/fixture.h"

namespace swarmflow::test {
namespace {

constexpr Activity<std::string()> kPack{"Pack"};
constexpr Activity<std::string()> kInsure{"Insure"};
constexpr Workflow<std::string()> kOrder{"Order"};
constexpr Query<std::string()> kVersion{"version"};
constexpr Workflow<int(int)> kOnceEach{"OnceEach"};

// The second version adds an activity before the others, with no patch.
template <int kNumber>
Task<std::string> Checkout(WorkflowContext& context) {
  context.OnQuery(kVersion, std::make_shared<int>(), [](int) { return std::format("v{}", kNumber); });
  const ActivityOptions once{.start_to_close = 1h, .retry = {.maximum_attempts = 1}};
  std::string steps = kNumber == 2 ? co_await context.Execute(kInsure, once) : "";
  steps += co_await context.Execute(kPack, once);
  co_await context.Receive(kEnd);
  co_return steps + co_await context.Execute(kPack, once);
}

class SdkDeploys : public SdkFixture {
 protected:
  std::unique_ptr<WorkerThread> StartBuild(const std::string& build_id, int version) {
    const std::size_t before = client.Workers(id).size();
    auto started = std::make_unique<WorkerThread>(
        client,
        WorkerOptions{
            .task_queue = id, .cached_runs = GetParam() == Mode::kCached ? 100U : 0U, .build_id = build_id},
        [&](Registry& each) {
          each.Register(kOrder, version == 1 ? Checkout<1> : Checkout<2>);
          each.Pin(kOrder);
          each.Register(kPack, [build_id](ActivityContext&) { return build_id + " "; });
          if (version == 2) each.Register(kInsure, [](ActivityContext&) { return "insured "; });
        });
    WaitUntil([&] { return client.Workers(id).size() > before; });
    return started;
  }

  [[nodiscard]] BuildInfo Build(const std::string& build_id) const {
    const std::vector<BuildInfo> builds = client.DescribeTaskQueue(id).builds;
    const auto found = std::ranges::find(builds, build_id, &BuildInfo::id);
    return found == builds.end() ? BuildInfo() : *found;
  }
};

TEST_P(SdkDeploys, ATaskWaitsForAWorkerThatHasItsTypeAndSaysSo) {
  const auto handle = Begin([](WorkflowContext& context) -> Task<std::string> {
    std::string all;
    for (int i = 0; i < 20; ++i)
      all += co_await context.Execute(kInsure, {.start_to_close = 1h, .retry = {.maximum_attempts = 1}});
    co_return all;
  });
  client.Start(kOrder, Here({.id = id + "-other"}));
  AwaitObstacle(std::format("no worker on task queue '{}' has activity type 'Insure'", id));
  EXPECT_THAT(
      client.List({.task_queue = id, .stuck = true}).runs,
      ElementsAre(testing::Field(&RunSummary::stuck_reason, HasSubstr("has workflow type 'Order'")),
                  testing::Field(&RunSummary::stuck_reason, HasSubstr("has activity type 'Insure'"))));
  const WorkerThread other(client, {.task_queue = id}, [](Registry& each) {
    each.Register(kInsure, [](ActivityContext&) { return "x"; });
  });
  EXPECT_EQ(client.Await(handle), std::string(20, 'x'));
  EXPECT_EQ(client.Count({.task_queue = id, .stuck = true}), 1);
}

TEST_P(SdkDeploys, AWorkerThatLeavesUsesUpOnlyTheAttemptsThatItBegan) {
  constexpr int kActivities = 3000;
  Deploy(nullptr, [](Registry& each) {
    each.Register(kOnceEach, [](WorkflowContext& context, int count) -> Task<int> {
      std::vector<Future<std::string>> all;
      for (int i = 0; i < count; ++i)
        all.push_back(context.Execute(kPack, {.start_to_close = 1h, .retry = {.maximum_attempts = 1}}));
      for (const Future<std::string>& one : all) co_await WhenAny(one);
      co_return count;
    });
  });
  std::atomic<int> begun = 0;
  const auto handle = Start(kOnceEach, kActivities);
  for (int leaves = 0; client.Describe(id).status == RunStatus::kRunning; ++leaves) {
    const int before = begun;
    const WorkerThread leaver(
        client, {.task_queue = id, .shutdown_grace = leaves < 5 ? 0s : 1min}, [&](Registry& each) {
          each.Register(kPack, [&](ActivityContext&) { return std::to_string(++begun); });
        });
    while (begun == before && client.Describe(id).status == RunStatus::kRunning) std::this_thread::yield();
    if (leaves >= 5) client.Await(handle);
  }
  EXPECT_EQ(begun, kActivities);
}

TEST_P(SdkDeploys, ARollingDeployUnderLoadFailsNoRunAndNoQuery) {
  std::array old = {StartBuild("v1", 1), StartBuild("v1", 1)};
  client.SetBuildRouting(id, {.current = "v1"});
  std::array<std::atomic<int>, 2> finished{};
  std::atomic<bool> enough = false;
  const auto place_orders = [&] {
    while (!enough) {
      const auto handle = client.Start(kOrder, Here({.id = UniqueName()}));
      const std::string version = client.Ask(handle.id, kVersion);
      EXPECT_EQ(client.Ask(handle.id, kVersion), version);
      client.Send(handle.id, kEnd, "");
      EXPECT_EQ(client.Await(handle), version == "v1" ? "v1 v1 " : "insured v2 v2 ");
      EXPECT_THAT(EventTypes(client, handle.id), Not(Contains("WorkflowTaskFailed")));
      ++finished.at(version == "v2");
    }
  };
  const auto await_more_of = [&](int version) {
    WaitUntil(
        [&, before = finished.at(version - 1).load()] { return finished.at(version - 1) >= before + 20; });
  };
  std::vector<std::future<void>> load;
  for (int i = 0; i < 6; ++i) load.push_back(std::async(std::launch::async, place_orders));
  const std::shared_ptr<void> stop_load(nullptr, [&](void*) { enough = true; });
  const auto lingering = Start(kOrder);

  await_more_of(1);
  const std::array fresh = {StartBuild("v2", 2), StartBuild("v2", 2)};
  await_more_of(1);
  EXPECT_EQ(finished[1], 0);
  client.SetBuildRouting(id, {.current = "v1", .ramp = "v2", .ramp_percent = 50});
  await_more_of(2);
  await_more_of(1);
  old[0].reset();
  client.SetBuildRouting(id, {.current = "v2"});
  await_more_of(2);
  WaitUntil([&] { return Build("v1").open_runs == 1; });
  EXPECT_EQ(Build("v1").state, BuildInfo::State::kDraining);
  EXPECT_EQ(client.DescribeTaskQueue(id).routing.previous, "v1");
  EXPECT_EQ(client.Ask(id, kVersion), "v1");
  client.Send(id, kEnd, "");
  EXPECT_EQ(client.Await(lingering), "v1 v1 ");
  WaitUntil([&] { return Build("v1").state == BuildInfo::State::kFree; });
  old[1].reset();
  await_more_of(2);
  enough = true;
  for (std::future<void>& caller : load) caller.get();
}

TEST_P(SdkDeploys, ARunWhoseBuildIsGoneSaysSoAndGoesOnOnceItIsMoved) {
  auto old = StartBuild("v1", 1);
  const auto handle = Start(kOrder);
  Eventually([&] { return CountEvents("WorkflowTaskCompleted") == 2; });
  const auto patched = StartBuild("v1.1", 1);
  old.reset();
  client.Send(id, kEnd, "");
  AwaitObstacle("no worker of build 'v1' polls");
  EXPECT_EQ(client.Count({.task_queue = id, .build_id = "v1", .stuck = true}), 1);
  client.Move(id, "v1.1");
  EXPECT_EQ(client.Await(handle), "v1 v1.1 ");
  EXPECT_EQ(client.Describe(id).build_id, "v1.1");

  std::vector<HistoryEvent> tasks = client.History(id);
  std::erase_if(tasks, [](const HistoryEvent& event) { return event.type != "WorkflowTaskCompleted"; });
  client.Reset(id, tasks.at(1).id);
  EXPECT_EQ(client.Await(handle), "v1 v1.1 ");
}

TEST_P(SdkDeploys, BadRoutingAndAPinWithoutABuildAreRefused) {
  EXPECT_THAT(MessageOf<RpcError>([&] { client.SetBuildRouting(id, {.ramp = "v2", .ramp_percent = 5}); }),
              HasSubstr("another build to be current"));
  EXPECT_THAT(MessageOf<RpcError>([&] { client.SetBuildRouting(id, {"v1", "v2", 101}); }),
              HasSubstr("from 1 to 100"));
  EXPECT_THAT(MessageOf<RpcError>([&] { client.SetQueueLimits(id, {.per_second = -1}); }),
              HasSubstr("0 for no limit"));
  Worker unnamed(client, {.task_queue = id});
  unnamed.Register(kOrder, Checkout<1>);
  unnamed.Pin(kOrder);
  EXPECT_THAT(MessageOf([&] { unnamed.Run(std::stop_token()); }), HasSubstr("set WorkerOptions::build_id"));
}

INSTANTIATE_TEST_SUITE_P(All, SdkDeploys, kOnServer, ModeName);

}  // namespace
}  // namespace swarmflow::test
