#include "worker_sdk/client/convert.h"

#include <absl/strings/escaping.h>

#include "common/contracts/limits.h"
#include "common/text.h"
#include "common/time.h"

namespace swarmflow::internal {
namespace {

pb::RetryPolicy PolicyToProto(const RetryPolicy& policy) {
  pb::RetryPolicy retry;
  retry.set_initial_interval_ms(policy.initial_interval.count());
  retry.set_backoff_coefficient(policy.backoff_coefficient);
  retry.set_maximum_interval_ms(policy.maximum_interval.count());
  retry.set_maximum_attempts(policy.maximum_attempts);
  for (const std::string& type : policy.non_retryable_types) retry.add_non_retryable_types(ValidUtf8(type));
  return retry;
}

template <class Message>
void SetPriority(Message& message, const Priority& priority) {
  if (priority.level != 0) message.mutable_priority()->set_level(priority.level);
  if (!priority.fairness_key.empty())
    message.mutable_priority()->set_fairness_key(ValidUtf8(priority.fairness_key));
}

}  // namespace

Entries ToProto(const Headers& headers) {
  Entries entries;
  for (const auto& [key, value] : headers) {
    pb::Entry& entry = *entries.Add();
    entry.set_key(ValidUtf8(key));
    entry.set_value(ValidUtf8(value));
  }
  return entries;
}

Headers FromProto(const Entries& entries) {
  Headers headers;
  for (const pb::Entry& entry : entries) headers[entry.key()] = entry.value();
  return headers;
}

pb::TypedValue ToProto(const TypedValue& value) {
  pb::TypedValue proto;
  if (const auto* integer = std::get_if<std::int64_t>(&value)) proto.set_integer(*integer);
  if (const auto* real = std::get_if<double>(&value)) proto.set_real(*real);
  if (const auto* time = std::get_if<TimePoint>(&value)) proto.set_time_ms(ToMillis(*time));
  return proto;
}

std::map<std::string, TypedValue> FromProto(
    const google::protobuf::Map<std::string, pb::TypedValue>& attributes) {
  std::map<std::string, TypedValue> values;
  for (const auto& [key, value] : attributes)
    values[key] = value.has_time_ms() ? TypedValue(FromMillis(value.time_ms()))
                  : value.has_real()  ? TypedValue(value.real())
                                      : TypedValue(value.integer());
  return values;
}

pb::Payload ToProto(Payload payload) {
  pb::Payload proto;
  proto.set_encoding(static_cast<pb::Payload::Encoding>(payload.encoding));
  proto.set_data(std::move(payload.data));
  proto.set_handwritten(payload.handwritten);
  if (!payload.metadata.empty()) *proto.mutable_metadata() = ToProto(payload.metadata);
  return proto;
}

Payload FromProto(const pb::Payload& payload) {
  return {static_cast<Payload::Encoding>(payload.encoding()), payload.data(), payload.handwritten(),
          FromProto(payload.metadata())};
}

pb::Failure ToProto(const Failure& failure) {
  constexpr int kMaxCauses = 16;
  constexpr std::size_t kMaxMessageSize = 16384;
  pb::Failure outermost;
  pb::Failure* proto = &outermost;
  const Failure* from = &failure;
  std::size_t room = kMaxPayloadBytes / 2;
  for (int depth = 0;; ++depth, from = from->cause.get(), proto = proto->mutable_cause()) {
    *proto = MakeFailure(static_cast<pb::Failure::Kind>(from->kind),
                         ValidUtf8(Abbreviate(from->type, kMaxNameBytes)),
                         ValidUtf8(Abbreviate(from->message, kMaxMessageSize)));
    proto->set_non_retryable(from->non_retryable);
    proto->set_next_retry_ms(from->next_retry.count());
    if (const std::size_t size = from->details ? from->details->data.size() : 0; size > room) {
      *proto->mutable_message() += " (" + TooLargeMessage("the failure's details", size, room) + ")";
    } else if (from->details) {
      room -= size;
      *proto->mutable_details() = ToProto(*from->details);
    }
    if (!from->cause || depth == kMaxCauses) return outermost;
  }
}

Failure FromProto(const pb::Failure& failure) {
  return {
      .kind = static_cast<Failure::Kind>(failure.kind()),
      .type = failure.type(),
      .message = failure.message(),
      .non_retryable = failure.non_retryable(),
      .next_retry = Duration(failure.next_retry_ms()),
      .details = failure.has_details() ? std::optional(FromProto(failure.details())) : std::nullopt,
      .cause = failure.has_cause() ? std::make_shared<const Failure>(FromProto(failure.cause())) : nullptr};
}

pb::Failure ToProto(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const FailureError& thrown) {
    return ToProto(thrown.GetFailure());
  } catch (const std::exception& thrown) {
    return ToProto(Failure{.type = "Exception", .message = thrown.what()});
  } catch (...) {
    return ToProto(
        Failure{.type = "Exception", .message = "something that is not a std::exception was thrown"});
  }
}

pb::ActivityScheduled ToProto(const ActivityOptions& options) {
  pb::ActivityScheduled request;
  request.set_task_queue(ValidUtf8(options.task_queue));
  request.set_session(options.worker);
  request.set_schedule_to_close_ms(options.schedule_to_close.count());
  request.set_schedule_to_start_ms(options.schedule_to_start.count());
  request.set_start_to_close_ms(options.start_to_close.count());
  request.set_heartbeat_ms(options.heartbeat.count());
  request.set_local(options.local);
  SetPriority(request, options.priority);
  if (pb::RetryPolicy retry = PolicyToProto(options.retry); retry.ByteSizeLong() > 0)
    *request.mutable_retry() = std::move(retry);
  return request;
}

pb::WorkflowSpec ToProto(const StartSpec& start) {
  const StartOptions& options = start.options;
  pb::WorkflowSpec spec;
  spec.set_workflow_type(ValidUtf8(start.type));
  spec.set_task_queue(ValidUtf8(options.task_queue));
  *spec.mutable_input() = ToProto(start.input);
  spec.set_id_reuse(static_cast<pb::WorkflowSpec::IdReuse>(options.id_reuse));
  spec.set_id_conflict(static_cast<pb::WorkflowSpec::IdConflict>(options.id_conflict));
  spec.set_start_delay_ms(options.delay.count());
  spec.set_run_timeout_ms(options.run_timeout.count());
  spec.set_execution_timeout_ms(options.execution_timeout.count());
  spec.set_task_timeout_ms(options.task_timeout.count());
  if (options.retry) *spec.mutable_retry() = PolicyToProto(*options.retry);
  for (const auto& [key, value] : options.memo) (*spec.mutable_memo())[ValidUtf8(key)] = ToProto(value);
  for (const auto& [key, value] : options.attributes)
    (*spec.mutable_attributes())[ValidUtf8(key)] = ValidUtf8(value);
  for (const auto& [key, value] : options.typed_attributes)
    (*spec.mutable_typed_attributes())[ValidUtf8(key)] = ToProto(value);
  SetPriority(spec, options.priority);
  return spec;
}

StartSpec FromProto(const pb::WorkflowSpec& spec) {
  StartOptions options{.task_queue = spec.task_queue(),
                       .id_reuse = static_cast<IdReuse>(spec.id_reuse()),
                       .id_conflict = static_cast<IdConflict>(spec.id_conflict()),
                       .delay = Duration(spec.start_delay_ms()),
                       .run_timeout = Duration(spec.run_timeout_ms()),
                       .execution_timeout = Duration(spec.execution_timeout_ms()),
                       .task_timeout = Duration(spec.task_timeout_ms()),
                       .attributes = {spec.attributes().begin(), spec.attributes().end()},
                       .typed_attributes = FromProto(spec.typed_attributes()),
                       .priority = {spec.priority().level(), spec.priority().fairness_key()}};
  if (const pb::RetryPolicy& retry = spec.retry(); spec.has_retry()) {
    options.retry = {Duration(retry.initial_interval_ms()),
                     retry.backoff_coefficient(),
                     Duration(retry.maximum_interval_ms()),
                     retry.maximum_attempts(),
                     {retry.non_retryable_types().begin(), retry.non_retryable_types().end()}};
  }
  for (const auto& [key, value] : spec.memo()) options.memo[key] = FromProto(value);
  return {Workflow<void(Payload)>{spec.workflow_type()}, FromProto(spec.input()), std::move(options)};
}

std::vector<std::string> DroppedIn(const Payload& memo) {
  try {
    return Decode<std::vector<std::string>>(memo);
  } catch (const CodecError& error) {
    return {error.what()};
  } catch (const DecodeError&) {
    return {};  // A client can start a run with any memo.
  }
}

Failure UnencodableResult(const std::exception& error) {
  return {.type = "UnencodableResult",
          .message = std::format("its result cannot be sent: {}", error.what()),
          .non_retryable = true};
}

std::optional<Failure> CheckSize(std::string_view what, const Payload& payload) {
  if (payload.data.size() <= kMaxPayloadBytes) return std::nullopt;
  return Failure{.type = std::string(kPayloadTooLarge),
                 .message = TooLargeMessage(what, payload.data.size()),
                 .non_retryable = true};
}

}  // namespace swarmflow::internal
