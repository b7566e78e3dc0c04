// A worker's slots, its shutdown, and code that blocks it.
#include "tests/sdk/fixture.h"

namespace swarmflow::test {
namespace {

constexpr Activity<int(int)> kBusy{"Busy"};
constexpr Workflow<int(int)> kManyBusy{"ManyBusy"};

Task<int> ManyBusy(WorkflowContext& context, int count) {
  std::vector<Future<int>> all;
  for (int i = 0; i < count; ++i)
    all.push_back(context.Execute(kBusy, i, {.start_to_close = 1h, .retry = {10ms, 1}}));
  int attempts = 0;
  for (const Future<int>& each : all) attempts += co_await each;
  co_return attempts;
}

class SdkWorker : public SdkFixture {
 protected:
  // Its activity runs until `released`, or until it is stopped, and returns its attempt's number.
  void ServeBusy(WorkerOptions options) {
    options.task_queue = id;
    if (GetParam() == Mode::kFullReplay) options.cached_runs = 0;
    worker.emplace(client, options, [this](Registry& each) {
      each.Register(kManyBusy, ManyBusy);
      each.Register(kBusy, [this](ActivityContext& context, int) {
        ++running;
        WaitUntil([&] {
          if (context.WorkerStopping()) told_of_stop = true;
          return released || context.StopToken().stop_requested();
        });
        --running;
        context.ThrowIfCanceled();
        return context.Info().attempt;
      });
    });
  }

  std::atomic<int> running = 0;
  std::atomic<bool> released = false;
  std::atomic<bool> told_of_stop = false;
};

TEST_P(SdkWorker, RestartedFiveTimesUnderAHundredLongActivitiesItStrandsNone) {
  const auto handle = Start(kManyBusy, 100);
  for (int restart = 0; restart < 5; ++restart) {
    ServeBusy({.shutdown_grace = {}});
    WaitUntil([&] { return running == 100; });
    worker.reset();
  }
  released = true;
  ServeBusy({});
  EXPECT_EQ(client.Await(handle), 600);
}

TEST_P(SdkWorker, WithOneSlotItServesBothNewAndCachedRuns) {
  ServeBusy({.activity_slots = 1, .workflow_slots = 1, .cached_runs = 2});
  std::vector<WorkflowHandle<int>> handles;
  for (int i = 0; i < 5; ++i)
    handles.push_back(client.Start(kManyBusy, 3, Here({.id = i == 0 ? id : UniqueName()})));
  WaitUntil([&] { return client.DescribeTaskQueue(id).activities.tasks == 14; });
  AwaitObstacle("every slot for activities");
  EXPECT_EQ(running, 1);
  EXPECT_EQ(client.Workers(id).at(0).activity_slots.used, 1);
  released = true;
  for (int i = 0; i < 5; ++i) handles.push_back(client.Start(kManyBusy, 3, Here({.id = UniqueName()})));
  for (const auto& handle : handles) EXPECT_EQ(client.Await(handle), 3);
}

TEST_P(SdkWorker, StoppingItFinishesWhatItHasAndTakesNothingNew) {
  ServeBusy({.activity_slots = 3, .shutdown_grace = 1h});
  const auto handle = Start(kManyBusy, 5);
  WaitUntil([&] { return running == 3; });
  std::jthread stopper([&] { worker.reset(); });
  WaitUntil([&] { return told_of_stop && client.Workers(id).at(0).stopping; });
  released = true;
  stopper.join();
  EXPECT_EQ(CountEvents("ActivityCompleted"), 3);
  EXPECT_EQ(CountEvents("ActivityStarted"), 3);
  ServeBusy({});
  EXPECT_EQ(client.Await(handle), 5);
}

TEST_P(SdkWorker, ADrainedWorkerServesUntilItsFarewellReturns) {
  ServeBusy({.before_stop = [this] {
    told_of_stop = true;
    WaitUntil([&] { return released.load(); });
  }});
  WaitUntil([&] { return !client.Workers(id).empty(); });
  const WorkerInfo listed = client.Workers(id).front();
  client.DrainWorker(listed);
  WaitUntil([&] { return told_of_stop.load(); });
  Start(kManyBusy, 2);
  WaitUntil([&] { return running == 2; });
  released = true;
  WaitUntil([&] { return client.Workers(id).empty(); });
  EXPECT_EQ(RefusalOf([&] { client.DrainWorker(listed); }), RpcError::Code::kNotFound);
}

TEST_P(SdkWorker, CodeThatBlocksIsReportedAndOtherRunsGoOn) {
  static std::atomic<bool> unblocked;
  unblocked = false;
  worker.emplace(client, WorkerOptions{.task_queue = id, .blocked_after = 300ms}, [](Registry& each) {
    each.Register(kManyBusy, ManyBusy);
    each.Register(kPlay, [](WorkflowContext&) -> Task<std::string> {
      WaitUntil([] { return unblocked.load(); });
      co_return "free";
    });
  });
  const auto blocked = client.Start(kPlay, Here({.task_timeout = 1h}));
  AwaitObstacle("held its thread for 300ms");
  EXPECT_EQ(client.Await(client.Start(kManyBusy, 0, Here({.id = UniqueName()}))), 0);
  unblocked = true;
  EXPECT_EQ(client.Await(blocked), "free");
}

INSTANTIATE_TEST_SUITE_P(Both, SdkWorker, kOnServer, ModeName);

}  // namespace
}  // namespace swarmflow::test
