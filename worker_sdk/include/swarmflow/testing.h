// Testing workflows without a server. Link swarmflow::testing.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "swarmflow/client.h"
#include "swarmflow/registry.h"
#include "swarmflow/worker.h"

namespace swarmflow {

namespace internal {
class TestRig;
struct TestSession;
}  // namespace internal

struct TestOptions {
  TimePoint start_time = std::chrono::sys_days(std::chrono::year(2030) / 1 / 1);
  // The seed determines run ids, and so workflows' random numbers.
  std::uint64_t seed = 1;
  // The queues that the registered code serves. Empty means all.
  std::vector<std::string> task_queues{};
  // With 0, every task replays its run's whole history, which shows up code that is not deterministic.
  std::size_t cached_runs = 1000;
  // Whether a wait throws StuckError when a workflow task fails or an activity is not registered, in
  // place of retrying as a server would.
  bool throw_on_bugs = true;
};

// Thrown by a wait that would never end, however much time passed. The message says why.
class StuckError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A further worker in a TestEnvironment, which it must not outlive. It runs the activities that are pinned
// to its session, and a test can do to it what happens to processes.
class TestWorker {
 public:
  // Closes the worker's connection. Its session ends a second later.
  void Kill() const;
  // Ends the worker's session at once, as at the end of a shutdown.
  void Stop() const;
  // Stops the worker from taking tasks or reporting until Thaw. After 10 s the worker loses its session, and
  // Thaw begins another.
  void Freeze() const;
  void Thaw() const;

 private:
  friend class TestEnvironment;
  TestWorker(internal::TestRig& rig, std::shared_ptr<internal::TestSession> session)
      : rig_(&rig), session_(std::move(session)) {}

  internal::TestRig* rig_;
  std::shared_ptr<internal::TestSession> session_;
};

// The server's own history and matching code, and a worker, on one thread with a clock of their own.
//
// After each call of its client, all that can run has run. A call that has to wait, such as Await, moves
// the clock straight to each next timer. Activities run on the caller's thread and take no time, so they
// must not block; to make one take time, use RegisterAsync or CompleteLater and end it from the test.
// Registering a name again replaces its code, which is how to mock an activity or a child.
class TestEnvironment : public Registry {
 public:
  explicit TestEnvironment(TestOptions options = {});
  TestEnvironment(const TestEnvironment&) = delete;
  TestEnvironment& operator=(const TestEnvironment&) = delete;
  ~TestEnvironment();

  // The client must not outlive the environment.
  [[nodiscard]] const Client& GetClient() const { return client_; }

  // Starts a workflow under a new id, and awaits it.
  template <class R, class... A>
  R Execute(Workflow<R(A...)> workflow, const std::type_identity_t<A>&... input) {
    return client_.Await(client_.Start(workflow, input..., NextStart()));
  }

  [[nodiscard]] TimePoint Now() const;
  // Moves the clock on, and runs each thing at its time.
  void Skip(Duration duration);
  // Calls `action` when the clock has moved on by `delay`.
  void After(Duration delay, std::function<void()> action);
  // Only the task queue, the name and the labels of `options` are used.
  TestWorker AddWorker(const WorkerOptions& options, const Registry& code);
  // Forgets the cached runs, as a restarted worker has. Use it after registering changed code.
  void RestartWorker();

 private:
  StartOptions NextStart();

  std::shared_ptr<internal::TestRig> rig_;
  Client client_;
  int executions_ = 0;
};

// The code does not do what a history records. The message shows both sides.
class ReplayError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct ReplayOptions {
  // Also reports an activity or a child that would now get other input, which a worker tolerates.
  bool compare_inputs = true;
  // For a history whose payloads were written through a codec.
  std::shared_ptr<const PayloadCodec> codec{};
};

// Runs a registered workflow through a whole history. No activity runs. Throws ReplayError where a worker
// would fail the task.
void Replay(const Registry& code, const std::vector<HistoryEvent>& history,
            const ReplayOptions& options = {});

// Reads what `swarmctl workflow show ID --output json` printed. Throws std::runtime_error.
std::vector<HistoryEvent> ReadHistory(const std::filesystem::path& file);

}  // namespace swarmflow
