#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <stop_token>

#include "worker_sdk/connection.h"

namespace swarmflow::internal {

// A worker's stream to the server, kept up across lost connections. It remembers each task from its
// arrival until the server acknowledges its report, so that none is run twice and no result is lost.
class WorkerSession {
 public:
  // Gets each task once, on the thread of Run, with what tells it to stop.
  using TaskHandler = std::function<void(pb::Task, std::stop_token)>;

  WorkerSession(std::shared_ptr<Connection> connection, pb::Registration registration)
      : connection_(std::move(connection)), registration_(std::move(registration)) {}

  // Returns after `stop`, having ended the session and told every task to stop. Throws RpcError if the
  // server refuses the registration.
  void Run(const std::stop_token& stop, const TaskHandler& handle);

  // Safe on any thread. They ignore a task that has been reported, or that an earlier session had.
  void Report(pb::Report report);
  void Heartbeat(const pb::TaskToken& token, std::optional<pb::Payload> details);

 private:
  using Stream = grpc::ClientReaderWriter<pb::FromWorker, pb::ToWorker>;

  struct Held {
    pb::TaskToken token;
    std::stop_source stop;
    std::optional<pb::Payload> details;
    std::optional<pb::Report> report;
  };

  grpc::Status Converse(Connection::Stub& stub, const std::stop_token& stop, const TaskHandler& handle);
  pb::FromWorker Hello();
  void Take(pb::ToWorker message, const TaskHandler& handle);
  void WriteUntilClosed(Stream& stream, Duration idle_limit, const std::stop_token& stop,
                        const std::stop_token& closed);
  pb::FromWorker NextMessage(bool with_heartbeats);
  void AbandonTasks();

  const std::shared_ptr<Connection> connection_;
  pb::Registration registration_;
  bool welcomed_ = false;   // In this session.
  bool connected_ = false;  // On the latest stream.

  std::mutex mutex_;
  std::condition_variable wake_;
  std::map<std::string, Held> held_;  // By TaskKey, as are these two.
  std::deque<std::string> reports_due_;
  std::set<std::string> heartbeats_due_;
};

}  // namespace swarmflow::internal
