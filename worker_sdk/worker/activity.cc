#include "swarmflow/activity.h"

#include <absl/strings/escaping.h>

#include "swarmflow/client.h"
#include "worker_sdk/client/convert.h"
#include "worker_sdk/worker/attempt.h"

namespace swarmflow {
namespace internal {

Attempt::Attempt(std::shared_ptr<HeldTasks> tasks, pb::Task task, std::stop_token stop)
    : tasks_(std::move(tasks)),
      task_(std::move(task)),
      stop_(std::move(stop)),
      info_{.workflow_id = task_.token().workflow_id(),
            .run_id = task_.token().run_id(),
            .activity_type = task_.activity().activity_type(),
            .activity_number = task_.token().seq(),
            .attempt = static_cast<std::uint32_t>(task_.token().attempt())} {}

Attempt::~Attempt() {
  if (finished_) return;
  Fail(MakeFailure(stop_.stop_requested() ? pb::Failure::CANCELED : pb::Failure::APPLICATION, "Dropped",
                   "the attempt was dropped without an outcome"));
}

void Attempt::Complete(Payload result) {
  if (const std::optional<Failure> too_large = CheckSize("its result", result)) {
    Fail(ToProto(*too_large));
    return;
  }
  pb::Report report;
  *report.mutable_result() = ToProto(std::move(result));
  Finish(std::move(report));
}

void Attempt::Fail(pb::Failure failure) {
  pb::Report report;
  *report.mutable_failure() = std::move(failure);
  Finish(std::move(report));
}

void Attempt::Finish(pb::Report report) {
  if (finished_.exchange(true)) return;
  *report.mutable_token() = task_.token();
  tasks_->Report(std::move(report));
}

const ActivityFunction* FindActivity(const Functions& functions, Attempt& attempt) {
  const std::string& type = attempt.Body().activity_type();
  if (const auto found = functions.activities.find(type); found != functions.activities.end())
    return &found->second;
  attempt.Fail(MakeFailure(pb::Failure::APPLICATION, kUnknownActivity,
                           std::format("the worker has no activity type '{}'; register it there", type)));
  return nullptr;
}

void RunAttempt(const ActivityFunction& function, const std::shared_ptr<Attempt>& attempt) {
  try {
    ActivityContext(attempt).ThrowIfCanceled();
    function.run(attempt, FromProto(attempt->Body().input()));
  } catch (...) {
    attempt->Fail(ToProto(std::current_exception()));
  }
}

pb::TaskToken ParseToken(const std::string& text) {
  std::string bytes;
  pb::TaskToken token;
  if (absl::WebSafeBase64Unescape(text, &bytes) && token.ParseFromString(bytes) && !IsWorkflowTask(token) &&
      token.attempt() != 0)
    return token;
  throw RpcError(RpcError::Code::kInvalidArgument,
                 "that is not an activity's token; pass on the whole of what ActivityContext::Token gave");
}

}  // namespace internal

const ActivityInfo& ActivityContext::Info() const { return attempt_->info_; }
std::stop_token ActivityContext::StopToken() const { return attempt_->stop_; }

void ActivityContext::ThrowIfCanceled() const {
  if (attempt_->stop_.stop_requested()) throw CanceledError();
}

bool ActivityContext::WorkerStopping() const { return attempt_->tasks_->stopping; }

std::string ActivityContext::Token() const {
  return absl::WebSafeBase64Escape(attempt_->task_.token().SerializeAsString());
}

void ActivityContext::CompleteLater() const {
  pb::Report report;
  report.set_deferred(true);
  attempt_->Finish(std::move(report));
}

void ActivityContext::CompleteWith(const std::function<Payload()>& encode) const {
  try {
    attempt_->Complete(encode());
  } catch (const std::exception& error) {
    attempt_->Fail(internal::ToProto(internal::UnencodableResult(error)));
  }
}

void ActivityContext::FailWith(const std::exception_ptr& error) const {
  attempt_->Fail(internal::ToProto(error));
}

void ActivityContext::SendHeartbeat(std::optional<Payload> details) const {
  std::optional<pb::Payload> proto;
  if (details) {
    if (auto too_large = internal::CheckSize("the heartbeat", *details))
      throw ApplicationError(std::move(*too_large));
    proto = internal::ToProto(std::move(*details));
  }
  attempt_->tasks_->Heartbeat(attempt_->task_.token(), std::move(proto));
}

std::optional<Payload> ActivityContext::EarlierDetails() const {
  if (!attempt_->Body().has_heartbeat_details()) return std::nullopt;
  return internal::FromProto(attempt_->Body().heartbeat_details());
}

}  // namespace swarmflow
