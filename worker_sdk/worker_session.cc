#include "worker_sdk/worker_session.h"

#include <thread>

#include "common/limits.h"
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

void WorkerSession::Run(const std::stop_token& stop, const TaskHandler& handle) {
  registration_.set_session(NewSessionId());
  Backoff backoff;
  bool complained = false;
  while (!stop.stop_requested()) {
    const std::shared_ptr<Connection::Stub> stub = connection_->Current();
    const grpc::Status status = Converse(*stub, stop, handle);
    if (stop.stop_requested()) break;
    if (std::exchange(connected_, false)) {
      backoff = {};
      complained = false;
    }
    if (status.error_code() == grpc::ABORTED) {
      Log().warn("the server gave this worker up for lost; dropping its tasks and starting a new session");
      AbandonTasks();
      registration_.set_session(NewSessionId());
      welcomed_ = false;
    } else if (const RpcError error = ToRpcError(status); error.GetCode() != RpcError::Code::kUnavailable) {
      AbandonTasks();
      throw RpcError(error);
    } else {
      if (!std::exchange(complained, true)) {
        Log().warn("no server is ready at {} ({}); trying until one is", connection_->Addresses(),
                   error.what());
      }
      connection_->Abandon(stub);
    }
    backoff.Pause(stop);
  }
  AbandonTasks();
}

grpc::Status WorkerSession::Converse(Connection::Stub& stub, const std::stop_token& stop,
                                     const TaskHandler& handle) {
  grpc::ClientContext context;
  const std::jthread deadline([&](const std::stop_token& closed) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any wake;
    std::stop_source either;
    const std::stop_callback on_stop(stop, [&] { either.request_stop(); });
    const std::stop_callback on_close(closed, [&] { either.request_stop(); });
    wake.wait(lock, either.get_token(), [] { return false; });
    wake.wait_for(lock, closed, kGoodbyePatience, [] { return false; });
    context.TryCancel();
  });

  const std::unique_ptr<Stream> stream = stub.Work(&context);
  pb::ToWorker message;
  if (stream->Write(Hello()) && stream->Read(&message)) {
    welcomed_ = connected_ = true;
    Log().info("worker {} serves task queue '{}'", registration_.name(), registration_.task_queue());
    const std::jthread writer(
        [&, idle_limit = Duration(message.welcome().lease_ms() / 5)](const std::stop_token& closed) {
          WriteUntilClosed(*stream, idle_limit, stop, closed);
        });
    do {
      Take(std::move(message), handle);
    } while (stream->Read(&message));
  }
  return stream->Finish();
}

pb::FromWorker WorkerSession::Hello() {
  pb::FromWorker message;
  pb::Hello& hello = *message.mutable_hello();
  *hello.mutable_registration() = registration_;
  hello.set_resume(welcomed_);
  const std::scoped_lock lock(mutex_);
  reports_due_.clear();
  for (const auto& [key, held] : held_) {
    *hello.add_held() = held.token;
    if (held.report) reports_due_.push_back(key);
  }
  return message;
}

void WorkerSession::Take(pb::ToWorker message, const TaskHandler& handle) {
  std::vector<std::pair<pb::Task*, std::stop_token>> fresh;
  std::vector<std::stop_source> canceled;
  {
    const std::scoped_lock lock(mutex_);
    for (pb::Task& task : *message.mutable_tasks()) {
      const auto [held, added] = held_.try_emplace(TaskKey(task.token()), task.token());
      if (added) fresh.emplace_back(&task, held->second.stop.get_token());
    }
    for (const pb::TaskToken& token : message.cancellations()) {
      if (const auto held = held_.find(TaskKey(token)); held != held_.end())
        canceled.push_back(held->second.stop);
    }
    for (const pb::Acknowledgement& acknowledgement : message.acknowledgements())
      held_.erase(TaskKey(acknowledgement.token()));
  }
  // Both run users' code, which may report.
  for (const std::stop_source& source : canceled) std::stop_source(source).request_stop();
  for (auto& [task, stop] : fresh) handle(std::move(*task), std::move(stop));
}

void WorkerSession::WriteUntilClosed(Stream& stream, Duration idle_limit, const std::stop_token& stop,
                                     const std::stop_token& closed) {
  const auto wake = [this] {
    const std::scoped_lock lock(mutex_);
    wake_.notify_all();
  };
  const std::stop_callback on_stop(stop, wake);
  const std::stop_callback on_close(closed, wake);
  SteadyClock::time_point sent_at = SteadyClock::now();
  SteadyClock::time_point heartbeats_allowed_at;
  while (true) {
    std::unique_lock lock(mutex_);
    while (reports_due_.empty() && !stop.stop_requested() && !closed.stop_requested()) {
      auto due = sent_at + idle_limit;
      if (!heartbeats_due_.empty()) due = std::min(due, heartbeats_allowed_at);
      if (wake_.wait_until(lock, due) == std::cv_status::timeout) break;
    }
    if (closed.stop_requested()) return;
    sent_at = SteadyClock::now();
    pb::FromWorker message = NextMessage(sent_at >= heartbeats_allowed_at);
    if (!message.heartbeats().empty()) heartbeats_allowed_at = sent_at + kHeartbeatInterval;
    message.set_goodbye(stop.stop_requested() && reports_due_.empty());
    lock.unlock();
    if (!stream.Write(message) || message.goodbye()) return;
  }
}

pb::FromWorker WorkerSession::NextMessage(bool with_heartbeats) {
  pb::FromWorker message;
  std::size_t bytes = 0;
  while (with_heartbeats && !heartbeats_due_.empty() && bytes < kBatchBytes) {
    const auto held = held_.find(heartbeats_due_.extract(heartbeats_due_.begin()).value());
    if (held == held_.end()) continue;
    pb::Heartbeat& heartbeat = *message.add_heartbeats();
    *heartbeat.mutable_token() = held->second.token;
    if (const auto& details = held->second.details) *heartbeat.mutable_details() = *details;
    bytes += heartbeat.ByteSizeLong();
  }
  for (; !reports_due_.empty() && bytes < kBatchBytes; reports_due_.pop_front()) {
    const auto held = held_.find(reports_due_.front());
    if (held == held_.end()) continue;
    bytes += (*message.add_reports() = held->second.report.value()).ByteSizeLong();
  }
  return message;
}

void WorkerSession::Report(pb::Report report) {
  {
    const std::scoped_lock lock(mutex_);
    const auto found = held_.find(TaskKey(report.token()));
    if (found == held_.end() || found->second.report) return;
    Held& held = found->second;
    if (report.has_failure() && held.details) *report.mutable_heartbeat_details() = *held.details;
    held.report = std::move(report);
    heartbeats_due_.erase(found->first);
    reports_due_.push_back(found->first);
  }
  wake_.notify_all();
}

void WorkerSession::Heartbeat(const pb::TaskToken& token, std::optional<pb::Payload> details) {
  const std::scoped_lock lock(mutex_);
  const auto held = held_.find(TaskKey(token));
  if (held == held_.end() || held->second.report) return;
  if (details) held->second.details = std::move(details);
  if (heartbeats_due_.insert(held->first).second) wake_.notify_all();
}

void WorkerSession::AbandonTasks() {
  std::map<std::string, Held> abandoned;
  {
    const std::scoped_lock lock(mutex_);
    abandoned.swap(held_);
  }
  for (auto& [key, held] : abandoned) held.stop.request_stop();
}

}  // namespace swarmflow::internal
