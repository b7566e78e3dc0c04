#include "worker_sdk/convert.h"

#include <absl/strings/escaping.h>

#include "common/limits.h"
#include "common/text.h"

namespace swarmflow::internal {
namespace {

using OrderedJson = nlohmann::ordered_json;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

const FieldDescriptor* KindField(const pb::Event& event) {
  return pb::Event::GetDescriptor()->FindFieldByNumber(event.kind_case());
}

OrderedJson PayloadToJson(const pb::Payload& payload) {
  if (payload.encoding() == pb::Payload::JSON) {
    try {
      return {{"json", ParseJson(FromProto(payload))}};
    } catch (const DecodeError&) {
      return {{"bytes", absl::Base64Escape(payload.data())}};
    }
  }
  return {{payload.encoding() == pb::Payload::PROTOBUF ? "protobuf" : "bytes",
           absl::Base64Escape(payload.data())}};
}

OrderedJson MessageToJson(const Message& message);

// Events use few of Protobuf's types. An index below 0 means a field that is not repeated.
OrderedJson ValueToJson(const Message& message, const FieldDescriptor* field, int index) {
  const google::protobuf::Reflection& fields = *message.GetReflection();
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return MessageToJson(index < 0 ? fields.GetMessage(message, field)
                                     : fields.GetRepeatedMessage(message, field, index));
    case FieldDescriptor::CPPTYPE_STRING:
      return index < 0 ? fields.GetString(message, field) : fields.GetRepeatedString(message, field, index);
    case FieldDescriptor::CPPTYPE_INT64: return fields.GetInt64(message, field);
    case FieldDescriptor::CPPTYPE_UINT32: return fields.GetUInt32(message, field);
    // A session id, which is too long for many readers of JSON numbers.
    case FieldDescriptor::CPPTYPE_UINT64: return std::format("{:016x}", fields.GetUInt64(message, field));
    case FieldDescriptor::CPPTYPE_DOUBLE: return fields.GetDouble(message, field);
    case FieldDescriptor::CPPTYPE_BOOL: return fields.GetBool(message, field);
    case FieldDescriptor::CPPTYPE_ENUM: return fields.GetEnum(message, field)->name();
    default: return nullptr;
  }
}

OrderedJson MessageToJson(const Message& message) {
  if (const auto* payload = google::protobuf::DynamicCastMessage<pb::Payload>(&message))
    return PayloadToJson(*payload);
  OrderedJson object = OrderedJson::object();
  std::vector<const FieldDescriptor*> present;
  message.GetReflection()->ListFields(message, &present);
  for (const FieldDescriptor* field : present) {
    OrderedJson& value = object[std::string(field->name())];
    if (!field->is_repeated()) value = ValueToJson(message, field, -1);
    for (int i = 0; field->is_repeated() && i < message.GetReflection()->FieldSize(message, field); ++i) {
      value.push_back(ValueToJson(message, field, i));
    }
  }
  return object;
}

}  // namespace

pb::Payload ToProto(Payload payload) {
  pb::Payload proto;
  proto.set_encoding(static_cast<pb::Payload::Encoding>(payload.encoding));
  proto.set_data(std::move(payload.data));
  return proto;
}

Payload FromProto(const pb::Payload& payload) {
  return {static_cast<Payload::Encoding>(payload.encoding()), payload.data()};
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

  pb::RetryPolicy retry;
  retry.set_initial_interval_ms(options.retry.initial_interval.count());
  retry.set_backoff_coefficient(options.retry.backoff_coefficient);
  retry.set_maximum_interval_ms(options.retry.maximum_interval.count());
  retry.set_maximum_attempts(options.retry.maximum_attempts);
  for (const std::string& type : options.retry.non_retryable_types)
    retry.add_non_retryable_types(ValidUtf8(type));
  if (retry.ByteSizeLong() > 0) *request.mutable_retry() = std::move(retry);
  return request;
}

std::optional<Failure> CheckSize(std::string_view what, const Payload& payload) {
  if (payload.data.size() <= kMaxPayloadBytes) return std::nullopt;
  return Failure{.type = std::string(kPayloadTooLarge),
                 .message = TooLargeMessage(what, payload.data.size()),
                 .non_retryable = true};
}

std::string EventType(const pb::Event& event) {
  const FieldDescriptor* field = KindField(event);
  return field == nullptr ? "Unknown" : std::string(field->message_type()->name());
}

OrderedJson EventAttributes(const pb::Event& event) {
  const FieldDescriptor* field = KindField(event);
  return field == nullptr ? OrderedJson::object() : ValueToJson(event, field, -1);
}

}  // namespace swarmflow::internal
