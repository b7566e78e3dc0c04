#pragma once

#include <deque>
#include <mutex>

#include "swarmflow/testing.h"
#include "tests/support/support.h"

namespace swarmflow::test {

// Against a real server, with the cache or with a full replay for every task; or in the test environment.
enum class Mode : std::uint8_t { kCached, kFullReplay, kEnvironment };

inline const auto kOnServer = ::testing::Values(Mode::kCached, Mode::kFullReplay);
inline const auto kEverywhere = ::testing::Values(Mode::kCached, Mode::kFullReplay, Mode::kEnvironment);
// For tests of exact times.
inline const auto kOnSkippedTime = ::testing::Values(Mode::kEnvironment);
std::string ModeName(const ::testing::TestParamInfo<Mode>& mode);

// What every test's worker has, unless the test registers its own.
inline constexpr Activity<std::string(std::string)> kEcho{"Echo"};
inline constexpr Activity<std::string()> kHold{"Hold"};      // The test ends it, with NextToken.
inline constexpr Workflow<std::string()> kWaiter{"Waiter"};  // Returns what kEnd brings, or fails for "fail".
inline constexpr Signal<std::string> kEnd{"end"};

inline constexpr Workflow<std::string()> kPlay{"Play"};
using PlayCode = Task<std::string> (*)(WorkflowContext&);

inline ActivityOptions AnHour(OnCancel on_cancel = OnCancel::kTry) {
  return {.start_to_close = 1h, .on_cancel = on_cancel};
}

class SdkFixture : public ::testing::TestWithParam<Mode> {
 protected:
  SdkFixture();

  // Replaces the test's worker.
  void Serve(const std::function<void(Registry&)>& register_all);
  // Serves `code` as kPlay, with the helpers above.
  void Deploy(PlayCode code, const std::function<void(Registry&)>& register_more = nullptr);

  [[nodiscard]] StartOptions Here(StartOptions options = {}) const {
    if (options.id.empty()) options.id = id;
    options.task_queue = id;
    return options;
  }
  template <class R, class... A>
  WorkflowHandle<R> Start(Workflow<R(A...)> workflow, const std::type_identity_t<A>&... input) {
    return client.Start(workflow, input..., Here());
  }
  WorkflowHandle<std::string> Begin(PlayCode code, const StartOptions& options = {}) {
    Deploy(code);
    return client.Start(kPlay, Here(options));
  }
  std::string Play(PlayCode code) { return client.Await(Begin(code)); }

  void Eventually(const std::function<bool()>& condition,
                  std::source_location where = std::source_location::current());
  void AwaitObstacle(const std::string& words);
  void AwaitEvent(const std::string& type, const std::string& workflow_id = "");
  void AwaitStatus(const std::string& workflow_id, RunStatus status);
  std::string NextToken();
  [[nodiscard]] std::ptrdiff_t CountEvents(const std::string& type) const {
    return std::ranges::count(EventTypes(client, id), type);
  }
  [[nodiscard]] std::int64_t EventId(const std::string& type, int which = 0) const;

  // The worker may use a derived fixture's members, which are destroyed before ours.
  void TearDown() override { worker.reset(); }

  const std::string id = UniqueName();
  std::unique_ptr<TestEnvironment> environment;
  const Client client;
  std::optional<WorkerThread> worker;

 private:
  std::mutex mutex_;
  std::deque<std::string> tokens_;
};

// The code of the RpcError that `call` throws, if it throws one.
std::optional<RpcError::Code> RefusalOf(const std::function<void()>& call);

// Blocks an activity until it is told to stop.
inline void AwaitStop(const ActivityContext& context) {
  WaitUntil([&] { return context.StopToken().stop_requested(); });
}

}  // namespace swarmflow::test
