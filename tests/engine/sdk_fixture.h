#pragma once

#include "tests/support/support.h"

namespace swarmflow::test {

// Each test runs twice against a real server: with the cache, and with a full replay for every task.
class SdkFixture : public ::testing::TestWithParam<bool> {
 protected:
  // Replaces the test's worker.
  void Serve(const std::function<void(Worker&)>& register_all) {
    worker.reset();
    worker.emplace(client, WorkerOptions{.task_queue = id, .cached_runs = GetParam() ? 100U : 0U},
                   register_all);
  }

  template <class R, class... A>
  WorkflowHandle<R> Start(Workflow<R(A...)> workflow, const std::type_identity_t<A>&... input) {
    return client.Start(workflow, input..., {.id = id, .task_queue = id});
  }

  void AwaitObstacle(const std::string& words) {
    WaitUntil([&] { return ::testing::Matches(Contains(HasSubstr(words)))(client.Describe(id).obstacles); });
  }

  void AwaitEvent(const std::string& type) {
    WaitUntil([&] { return std::ranges::contains(EventTypes(client, id), type); });
  }

  // The worker may use a derived fixture's members, which are destroyed before ours.
  void TearDown() override { worker.reset(); }

  const Client client = SharedCluster().MakeClient();
  const std::string id = UniqueName();
  std::optional<WorkerThread> worker;
};

inline std::string CacheName(const ::testing::TestParamInfo<bool>& cached) {
  return cached.param ? "Cached" : "FullReplay";
}

// Blocks an activity until it is told to stop.
inline void AwaitStop(const ActivityContext& context) {
  WaitUntil([&] { return context.StopToken().stop_requested(); });
}

}  // namespace swarmflow::test
