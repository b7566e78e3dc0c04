#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <stop_token>

#include "common/result.h"
#include "worker_sdk/worker/attempt.h"

namespace swarmflow::internal {

// A worker's side of the protocol, without the I/O. It remembers each task from its arrival until the
// server acknowledges its report, so that none is run twice and no result is lost. Payloads go through the
// codec here. Safe on any thread.
class HeldTasks final : public AttemptOwner {
 public:
  // Called once for each task, with the token that tells the task to stop.
  using TaskHandler = std::function<void(pb::Task, std::stop_token)>;

  struct State {
    std::uint64_t version;
    bool has_reports;
    bool has_heartbeats;
    bool empty;
    bool has_left;
  };

  explicit HeldTasks(std::shared_ptr<const PayloadCodec> codec = nullptr) : codec_(std::move(codec)) {}

  // The first message of a stream. Reports that have no acknowledgement become due again.
  pb::FromWorker Hello(const pb::Registration& registration, bool resume);
  void Take(pb::ToWorker message, const TaskHandler& handle);
  pb::FromWorker NextMessage(bool with_heartbeats);
  // Makes `message` the session's last. From then on no task begins.
  void SayGoodbye(pb::FromWorker& message);
  // The session has ended: forgets every task, and tells it to stop.
  void AbandonTasks();

  // These ignore a task that has been reported, or that an earlier session had.
  bool Begin(const pb::TaskToken& token) override;
  void Heartbeat(const pb::TaskToken& token, std::optional<pb::Payload> details) override;
  void Report(pb::Report report) override { Report(std::move(report), nullptr); }
  // `on_accepted` is called if the server says that it has recorded the report.
  void Report(pb::Report report, Callback<> on_accepted);
  [[nodiscard]] bool Stopping() const override { return stopping; }

  State Peek();
  // Returns once there may be something to send that there was not at `version`, or Wake is called.
  void WaitForOutgoing(std::uint64_t version, std::chrono::steady_clock::time_point until);
  void Wake();

  std::atomic<bool> stopping = false;

 private:
  struct Held {
    pb::TaskToken token;
    std::stop_source stop;
    std::optional<pb::Payload> details;
    std::optional<pb::Report> report;
    Callback<> on_accepted;
    bool begun = false;
  };

  const std::shared_ptr<const PayloadCodec> codec_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::uint64_t version_ = 0;
  bool has_left_ = false;
  std::map<std::string, Held> held_;  // This map and the next two members are keyed by TaskKey.
  std::deque<std::string> reports_due_;
  std::set<std::string> heartbeats_due_;
};

}  // namespace swarmflow::internal
