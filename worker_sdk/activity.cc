#include "swarmflow/activity.h"

#include "worker_sdk/attempt.h"
#include "worker_sdk/convert.h"

namespace swarmflow {
namespace internal {

Attempt::Attempt(std::shared_ptr<WorkerSession> session, pb::Task task, std::stop_token stop)
    : session_(std::move(session)),
      task_(std::move(task)),
      stop_(std::move(stop)),
      info_{.workflow_id = task_.token().workflow_id(),
            .run_id = task_.token().run_id(),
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
  session_->Report(std::move(report));
}

}  // namespace internal

const ActivityInfo& ActivityContext::Info() const { return attempt_->info_; }
std::stop_token ActivityContext::StopToken() const { return attempt_->stop_; }

void ActivityContext::ThrowIfCanceled() const {
  if (attempt_->stop_.stop_requested()) throw CanceledError();
}

void ActivityContext::CompleteWith(Payload result) const { attempt_->Complete(std::move(result)); }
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
  attempt_->session_->Heartbeat(attempt_->task_.token(), std::move(proto));
}

std::optional<Payload> ActivityContext::EarlierDetails() const {
  if (!attempt_->Body().has_heartbeat_details()) return std::nullopt;
  return internal::FromProto(attempt_->Body().heartbeat_details());
}

}  // namespace swarmflow
