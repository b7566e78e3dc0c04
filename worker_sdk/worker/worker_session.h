#pragma once

#include "worker_sdk/client/grpc_connection.h"
#include "worker_sdk/worker/held_tasks.h"

namespace swarmflow::internal {

// A worker's stream to the server, kept up across lost connections.
class WorkerSession {
 public:
  // `handle` is called on the thread of Run. An operator's request to stop goes to `asked_to_stop`.
  WorkerSession(GrpcConnection& connection, pb::Registration registration, HeldTasks& tasks,
                HeldTasks::TaskHandler handle, std::stop_source asked_to_stop)
      : connection_(connection),
        registration_(std::move(registration)),
        tasks_(tasks),
        handle_(std::move(handle)),
        asked_to_stop_(std::move(asked_to_stop)) {}

  // After `stop`, takes no more tasks, and returns when none is left or `grace` is over, having ended the
  // session and told every task to stop. Throws RpcError if the server refuses the registration.
  void Run(const std::stop_token& stop, Duration grace);

 private:
  using Stream = grpc::ClientReaderWriter<pb::FromWorker, pb::ToWorker>;
  using SteadyTime = std::chrono::steady_clock::time_point;

  grpc::Status RunStream(GrpcConnection::Stub& stub, const std::stop_token& stop);
  void WriteUntilClosed(Stream& stream, Duration idle_limit, const std::stop_token& closed);

  GrpcConnection& connection_;
  pb::Registration registration_;
  HeldTasks& tasks_;
  HeldTasks::TaskHandler handle_;
  std::stop_source asked_to_stop_;
  bool welcomed_ = false;   // The server has welcomed this session.
  bool connected_ = false;  // The server has welcomed the latest stream.
  std::atomic<bool> drained_ = false;
  std::atomic<SteadyTime> leave_at_ = SteadyTime::max();
};

}  // namespace swarmflow::internal
