#include "swarmflow/activity.h"

#include <absl/strings/escaping.h>
#include <openssl/sha.h>

#include "swarmflow/client.h"
#include "worker_sdk/client/convert.h"
#include "worker_sdk/client/interception.h"
#include "worker_sdk/worker/attempt.h"

namespace swarmflow {
namespace internal {
namespace {

const Histogram kActivitySeconds("swarmflow_activity_seconds",
                                 "Time from an attempt's arrival at this worker to its outcome",
                                 {0.001, 0.01, 0.1, 1, 10, 60, 600, 3600});
const Counter kActivityFailures("swarmflow_activity_failures_total", "Attempts that failed in this worker");

}  // namespace

Attempt::Attempt(std::shared_ptr<AttemptOwner> owner, pb::Task task, std::stop_token stop)
    : owner_(std::move(owner)),
      task_(std::move(task)),
      stop_(std::move(stop)),
      info_{.workflow_id = task_.token().workflow_id(),
            .run_id = task_.token().run_id(),
            .activity_type = task_.activity().activity_type(),
            .activity_number = task_.token().seq(),
            .attempt = static_cast<std::uint32_t>(task_.token().attempt()),
            .headers = FromProto(task_.activity().headers())} {}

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
  const bool failed = report.has_failure();
  const double seconds = watch_.Seconds();
  owner_->Report(std::move(report));
  const Labels labels{{"type", info_.activity_type}};
  kActivitySeconds.Observe(labels, seconds);
  if (failed) kActivityFailures.Add(labels);
}

const ActivityFunction* FindActivity(const Functions& functions, Attempt& attempt) {
  const std::string& type = attempt.Body().activity_type();
  if (const auto found = functions.activities.find(type); found != functions.activities.end())
    return &found->second;
  attempt.Fail(MakeFailure(pb::Failure::APPLICATION, kUnknownActivity,
                           std::format("the worker has no activity type '{}'; register it there", type)));
  return nullptr;
}

void RunAttempt(const ActivityFunction& function, const std::shared_ptr<Attempt>& attempt,
                const Interceptors& interceptors) {
  if (!attempt->Begin()) return;
  try {
    const ActivityContext context(attempt);
    context.ThrowIfCanceled();
    Intercept(
        interceptors,
        [&](Interceptor& each, const Interceptor::Next& next) { each.AroundActivity(context, next); },
        [&] { function.run(attempt, FromProto(attempt->Body().input())); });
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

// The Python worker makes the same key, and neither may ever change.
std::string ActivityContext::IdempotencyKey() const {
  const pb::ActivityTask& task = attempt_->Body();
  // An activity that release 0.1 scheduled has no occurrence.
  const std::string call =
      std::format("{}/{}/{}/{}/{}", task.original_run_id().empty() ? Info().run_id : task.original_run_id(),
                  task.occurrence(), task.occurrence() == 0 ? Info().activity_number : 0,
                  task.activity_type(), task.input().data());
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(call.data()), call.size(), digest.data());
  return absl::BytesToHexString({reinterpret_cast<const char*>(digest.data()), digest.size() / 2});
}

std::stop_token ActivityContext::StopToken() const { return attempt_->stop_; }

void ActivityContext::ThrowIfCanceled() const {
  if (attempt_->stop_.stop_requested()) throw CanceledError();
}

bool ActivityContext::WorkerStopping() const { return attempt_->owner_->Stopping(); }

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
  attempt_->owner_->Heartbeat(attempt_->task_.token(), std::move(proto));
}

std::optional<Payload> ActivityContext::EarlierDetails() const {
  if (!attempt_->Body().has_heartbeat_details()) return std::nullopt;
  return internal::FromProto(attempt_->Body().heartbeat_details());
}

}  // namespace swarmflow
