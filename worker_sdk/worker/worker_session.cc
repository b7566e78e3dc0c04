#include "worker_sdk/worker/worker_session.h"

#include <thread>

#include "common/log.h"
#include "common/random.h"

namespace swarmflow::internal {
namespace {

using SteadyClock = std::chrono::steady_clock;

constexpr Duration kHeartbeatInterval{100};
// How long a stopping worker waits for the server to take its goodbye.
constexpr Duration kGoodbyePatience{1000};

SessionId NewSessionId() { return SystemRandom() | 1; }

}  // namespace

void WorkerSession::Run(const std::stop_token& stop, Duration grace) {
  std::stop_source leaving;  // Requested once `leave_at_` is set.
  const std::stop_callback on_stop(stop, [&] {
    leave_at_ = SteadyClock::now() + grace;
    tasks_.stopping = true;
    tasks_.Wake();
    leaving.request_stop();
  });
  const auto done = [&] {
    const HeldTasks::State state = tasks_.Peek();
    return leaving.stop_requested() &&
           (state.empty || state.has_left || SteadyClock::now() >= leave_at_.load());
  };

  registration_.set_session(NewSessionId());
  Backoff backoff;
  std::set<std::string> complaints;
  while (!done()) {
    const std::shared_ptr<GrpcConnection::Stub> stub = connection_.Current();
    const grpc::Status status = RunStream(*stub, leaving.get_token());
    if (done()) break;
    if (std::exchange(connected_, false)) {
      backoff = {};
      complaints.clear();
    }
    if (status.error_code() == grpc::ABORTED) {
      Log().warn("the server gave this worker up for lost; dropping its tasks and starting a new session");
      tasks_.AbandonTasks();
      registration_.set_session(NewSessionId());
      welcomed_ = false;
    } else if (const RpcError error = ToRpcError(status); error.GetCode() != RpcError::Code::kUnavailable) {
      tasks_.AbandonTasks();
      throw RpcError(error);
    } else {
      constexpr std::size_t kMaxComplaints = 5;
      if (complaints.size() < kMaxComplaints && complaints.insert(error.what()).second) {
        Log().warn("no server is ready at {} ({}); trying until one is{}", connection_.Addresses(),
                   error.what(), connection_.Hint());
      }
      connection_.Abandon(stub);
    }
    backoff.Pause(leaving.stop_requested() ? std::stop_token() : leaving.get_token());
  }
  tasks_.AbandonTasks();
}

grpc::Status WorkerSession::RunStream(GrpcConnection::Stub& stub, const std::stop_token& stop) {
  grpc::ClientContext context;
  connection_.Authorize(context);
  const std::jthread deadline([&](const std::stop_token& closed) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any wake;
    std::stop_source either;
    const std::stop_callback on_stop(stop, [&] { either.request_stop(); });
    const std::stop_callback on_close(closed, [&] { either.request_stop(); });
    wake.wait(lock, either.get_token(), [] { return false; });
    // A server that does not answer is waited for only while there are tasks to finish.
    for (bool last = false; !last && !closed.stop_requested();) {
      const bool idle = tasks_.Peek().empty;
      const bool late = SteadyClock::now() >= leave_at_.load();
      wake.wait_for(lock, closed, kGoodbyePatience, [] { return false; });
      last = late || (idle && tasks_.Peek().empty);
    }
    context.TryCancel();
  });

  const std::unique_ptr<Stream> stream = stub.Work(&context);
  pb::ToWorker message;
  drained_ = false;
  if (stream->Write(tasks_.Hello(registration_, welcomed_)) && stream->Read(&message)) {
    welcomed_ = connected_ = true;
    Log().info("worker {} serves task queue '{}'", registration_.name(), registration_.task_queue());
    const std::jthread writer(
        [&, idle_limit = Duration(message.welcome().lease_ms() / 5)](const std::stop_token& closed) {
          WriteUntilClosed(*stream, idle_limit, closed);
        });
    do {
      if (message.stop()) asked_to_stop_.request_stop();
      const bool drained = message.drained();
      tasks_.Take(std::move(message), handle_);
      if (drained) drained_ = true;
      if (tasks_.stopping) tasks_.Wake();
    } while (stream->Read(&message));
  }
  return stream->Finish();
}

void WorkerSession::WriteUntilClosed(Stream& stream, Duration idle_limit, const std::stop_token& closed) {
  const std::stop_callback on_close(closed, [this] { tasks_.Wake(); });
  SteadyTime sent_at = SteadyClock::now();
  SteadyTime heartbeats_allowed_at;
  bool said_draining = false;
  for (HeldTasks::State state = tasks_.Peek(); !closed.stop_requested(); state = tasks_.Peek()) {
    const SteadyTime now = SteadyClock::now();
    const bool begins_draining = tasks_.stopping && !said_draining;
    const bool leaves = (drained_ && state.empty) || now >= leave_at_.load();
    const SteadyTime due = std::min({sent_at + idle_limit, leave_at_.load(),
                                     state.has_heartbeats ? heartbeats_allowed_at : SteadyTime::max()});
    if (!state.has_reports && !begins_draining && !leaves && now < due) {
      tasks_.WaitForOutgoing(state.version, due);
      continue;
    }
    sent_at = now;
    pb::FromWorker message = tasks_.NextMessage(leaves || now >= heartbeats_allowed_at);
    if (!message.heartbeats().empty()) heartbeats_allowed_at = now + kHeartbeatInterval;
    message.set_draining(begins_draining);
    said_draining = said_draining || begins_draining;
    if (leaves && !tasks_.Peek().has_reports) tasks_.SayGoodbye(message);
    if (!stream.Write(message) || message.goodbye()) return;
  }
}

}  // namespace swarmflow::internal
