#include "worker_sdk/client/event_json.h"

#include <absl/strings/escaping.h>
#include <google/protobuf/json/json.h>

#include "common/time.h"
#include "worker_sdk/client/convert.h"

namespace swarmflow::internal {
namespace {

using OrderedJson = nlohmann::ordered_json;
using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

OrderedJson PrintMessage(const google::protobuf::Message& message) {
  std::string text;
  const absl::Status status =
      google::protobuf::json::MessageToJsonString(message, &text, {.preserve_proto_field_names = true});
  if (!status.ok()) throw std::invalid_argument(std::string(status.message()));
  return OrderedJson::parse(text);
}

template <class Message>
Message ParseMessage(const OrderedJson& json) {
  Message message;
  const absl::Status status = google::protobuf::json::JsonStringToMessage(json.dump(), &message);
  if (!status.ok()) throw std::invalid_argument(std::string(status.message()));
  return message;
}

const FieldDescriptor* KindField(const pb::Event& event) {
  return pb::Event::GetDescriptor()->FindFieldByNumber(event.kind_case());
}

OrderedJson PayloadToJson(const pb::Payload& payload) {
  OrderedJson shown = OrderedJson::object();
  if (payload.encoding() != pb::Payload::JSON)
    shown[payload.encoding() == pb::Payload::PROTOBUF ? "protobuf" : "bytes"] =
        absl::Base64Escape(payload.data());
  if (payload.handwritten()) shown["handwritten"] = true;
  if (!payload.metadata().empty()) shown["metadata"] = FromProto(payload.metadata());
  if (payload.encoding() != pb::Payload::JSON || payload.data().empty()) return shown;
  try {
    const nlohmann::json value = ParseJson(FromProto(payload));
    shown["json"] = value;
    if (value.dump() == payload.data()) return shown;
  } catch (const DecodeError&) {
    shown.erase("json");
  }
  // Keep the exact bytes of a payload that is not JSON, or that we would serialize differently.
  shown["exact"] = absl::Base64Escape(payload.data());
  return shown;
}

pb::Payload PayloadFromJson(const OrderedJson& shown) {
  pb::Payload payload;
  payload.set_handwritten(shown.value("handwritten", false));
  *payload.mutable_metadata() = ToProto(shown.value("metadata", Headers()));
  if (shown.contains("json")) payload.set_data(nlohmann::json(shown["json"]).dump());
  for (const auto& [key, encoding] : {std::pair("exact", pb::Payload::JSON),
                                      {"protobuf", pb::Payload::PROTOBUF},
                                      {"bytes", pb::Payload::BYTES}}) {
    if (!shown.contains(key)) continue;
    payload.set_encoding(encoding);
    if (!absl::Base64Unescape(shown[key].get<std::string>(), payload.mutable_data()))
      throw std::invalid_argument("a payload is not in base64");
  }
  return payload;
}

using Convert = OrderedJson (*)(const OrderedJson& value, const FieldDescriptor& field);

// Applies `convert` to each value in a message's JSON, and sorts the keys of maps.
OrderedJson ConvertFields(const OrderedJson& object, const Descriptor& type, Convert convert) {
  if (!object.is_object()) throw std::invalid_argument(std::format("a {} must be an object", type.name()));
  OrderedJson converted = OrderedJson::object();
  for (const auto& [name, value] : object.items()) {
    const FieldDescriptor* field = type.FindFieldByName(name);
    if (field == nullptr)
      throw std::invalid_argument(std::format("this release knows no field '{}' in a {}", name, type.name()));
    if (field->is_map()) {
      std::map<std::string, OrderedJson> sorted;
      for (const auto& [key, item] : value.items())
        sorted[key] = convert(item, *field->message_type()->map_value());
      converted[name] = sorted;
    } else if (field->is_repeated()) {
      for (const OrderedJson& item : value) converted[name].push_back(convert(item, *field));
    } else {
      converted[name] = convert(value, *field);
    }
  }
  return converted;
}

// Our form differs from Protobuf's in three ways. A payload shows its value, an int64 is a number, and a
// session's id is in hexadecimal.
OrderedJson ToOurForm(const OrderedJson& value, const FieldDescriptor& field) {
  if (field.message_type() == pb::Payload::descriptor())
    return PayloadToJson(ParseMessage<pb::Payload>(value));
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_MESSAGE: return ConvertFields(value, *field.message_type(), ToOurForm);
    case FieldDescriptor::CPPTYPE_INT64: return std::stoll(value.get<std::string>());
    case FieldDescriptor::CPPTYPE_UINT64:
      return std::format("{:016x}", std::stoull(value.get<std::string>()));
    default: return value;
  }
}

OrderedJson ToProtobufForm(const OrderedJson& value, const FieldDescriptor& field) {
  if (field.message_type() == pb::Payload::descriptor()) return PrintMessage(PayloadFromJson(value));
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_MESSAGE: return ConvertFields(value, *field.message_type(), ToProtobufForm);
    case FieldDescriptor::CPPTYPE_INT64: return value.is_number() ? OrderedJson(value.dump()) : value;
    case FieldDescriptor::CPPTYPE_UINT64:
      return std::to_string(std::stoull(value.get<std::string>(), nullptr, 16));
    default: return value;
  }
}

}  // namespace

std::string EventType(const pb::Event& event) {
  const FieldDescriptor* field = KindField(event);
  return field == nullptr ? "Unknown" : std::string(field->message_type()->name());
}

HistoryEvent FromProto(const pb::Event& event) {
  const FieldDescriptor* field = KindField(event);
  return {event.id(), FromMillis(event.time_ms()), EventType(event),
          field == nullptr
              ? OrderedJson::object()
              : ToOurForm(PrintMessage(event.GetReflection()->GetMessage(event, field)), *field)};
}

pb::Event ToProto(const HistoryEvent& event) {
  const google::protobuf::OneofDescriptor& kinds = *pb::Event::GetDescriptor()->FindOneofByName("kind");
  for (int i = 0; i < kinds.field_count(); ++i) {
    const FieldDescriptor& kind = *kinds.field(i);
    if (kind.message_type()->name() != event.type) continue;
    auto proto =
        ParseMessage<pb::Event>({{std::string(kind.name()), ToProtobufForm(event.attributes, kind)}});
    proto.set_id(event.id);
    proto.set_time_ms(ToMillis(event.time));
    return proto;
  }
  throw std::invalid_argument(std::format("this release knows no event of type '{}'", event.type));
}

}  // namespace swarmflow::internal
