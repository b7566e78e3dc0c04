#include "worker_sdk/worker/held_tasks.h"

#include "common/contracts/limits.h"
#include "worker_sdk/client/codec.h"
#include "worker_sdk/client/convert.h"

namespace swarmflow::internal {
namespace {

pb::Report CodecFailure(const pb::TaskToken& token, const CodecError& error) {
  pb::Report report;
  *report.mutable_token() = token;
  *report.mutable_failure() = ToProto(Failure{.type = "CodecError", .message = error.what()});
  return report;
}

}  // namespace

pb::FromWorker HeldTasks::Hello(const pb::Registration& registration, bool resume) {
  pb::FromWorker message;
  pb::Hello& hello = *message.mutable_hello();
  *hello.mutable_registration() = registration;
  hello.set_resume(resume);
  const std::scoped_lock lock(mutex_);
  reports_due_.clear();
  for (const auto& [key, held] : held_) {
    *hello.add_held() = held.token;
    if (held.report) reports_due_.push_back(key);
  }
  return message;
}

void HeldTasks::Take(pb::ToWorker message, const TaskHandler& handle) {
  std::vector<std::pair<pb::Task*, std::stop_token>> fresh;
  std::vector<std::stop_source> canceled;
  std::vector<Callback<>> accepted;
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
    for (const pb::Acknowledgement& acknowledgement : message.acknowledgements()) {
      auto held = held_.extract(TaskKey(acknowledgement.token()));
      if (held && held.mapped().on_accepted && acknowledgement.accepted())
        accepted.push_back(std::move(held.mapped().on_accepted));
    }
  }
  // These loops run without the lock, because they run users' code, which may call Report.
  for (Callback<>& callback : accepted) callback();
  for (const std::stop_source& source : canceled) std::stop_source(source).request_stop();
  for (auto& [task, stop] : fresh) {
    try {
      DecodePayloads(codec_.get(), *task);
    } catch (const CodecError& error) {
      Report(CodecFailure(task->token(), error));
      continue;
    }
    handle(std::move(*task), std::move(stop));
  }
}

void HeldTasks::SayGoodbye(pb::FromWorker& message) {
  message.set_goodbye(true);
  pb::BegunTasks& begun = *message.mutable_begun();
  const std::scoped_lock lock(mutex_);
  has_left_ = true;
  for (const Held& held : held_ | std::views::values) {
    if (held.begun) *begun.add_tokens() = held.token;
  }
}

bool HeldTasks::Begin(const pb::TaskToken& token) {
  const std::string key = TaskKey(token);
  const std::scoped_lock lock(mutex_);
  const auto held = held_.find(key);
  if (held == held_.end() || has_left_) return false;
  held->second.begun = true;
  return true;
}

pb::FromWorker HeldTasks::NextMessage(bool with_heartbeats) {
  pb::FromWorker message;
  std::size_t bytes = 0;
  const std::scoped_lock lock(mutex_);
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

void HeldTasks::Report(pb::Report report, Callback<> on_accepted) {
  try {
    EncodePayloads(codec_.get(), report);
  } catch (const CodecError& error) {
    report = CodecFailure(report.token(), error);
    on_accepted = nullptr;
  }
  {
    const std::string key = TaskKey(report.token());
    const std::scoped_lock lock(mutex_);
    const auto found = held_.find(key);
    if (found == held_.end() || found->second.report) return;
    Held& held = found->second;
    if (!report.has_result() && held.details) *report.mutable_heartbeat_details() = *held.details;
    held.report = std::move(report);
    held.on_accepted = std::move(on_accepted);
    heartbeats_due_.erase(found->first);
    reports_due_.push_back(found->first);
    ++version_;
  }
  wake_.notify_all();
}

void HeldTasks::Heartbeat(const pb::TaskToken& token, std::optional<pb::Payload> details) {
  if (details) EncodePayloads(codec_.get(), *details);
  const std::scoped_lock lock(mutex_);
  const auto held = held_.find(TaskKey(token));
  if (held == held_.end() || held->second.report) return;
  if (details) held->second.details = std::move(details);
  if (!heartbeats_due_.insert(held->first).second) return;
  ++version_;
  wake_.notify_all();
}

void HeldTasks::AbandonTasks() {
  std::map<std::string, Held> abandoned;
  {
    const std::scoped_lock lock(mutex_);
    abandoned.swap(held_);
  }
  for (auto& [key, held] : abandoned) held.stop.request_stop();
}

HeldTasks::State HeldTasks::Peek() {
  const std::scoped_lock lock(mutex_);
  return {version_, !reports_due_.empty(), !heartbeats_due_.empty(), held_.empty(), has_left_};
}

void HeldTasks::WaitForOutgoing(std::uint64_t version, std::chrono::steady_clock::time_point until) {
  std::unique_lock lock(mutex_);
  wake_.wait_until(lock, until, [&] { return version_ != version; });
}

void HeldTasks::Wake() {
  const std::scoped_lock lock(mutex_);
  ++version_;
  wake_.notify_all();
}

}  // namespace swarmflow::internal
