#include "worker_sdk/client/event_json.h"

#include <absl/strings/escaping.h>

#include "common/time.h"
#include "worker_sdk/client/convert.h"

namespace swarmflow::internal {
namespace {

using OrderedJson = nlohmann::ordered_json;
using google::protobuf::DynamicCastMessage;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

const FieldDescriptor* KindField(const pb::Event& event) {
  return pb::Event::GetDescriptor()->FindFieldByNumber(event.kind_case());
}

OrderedJson PayloadToJson(const pb::Payload& payload) {
  if (payload.encoding() != pb::Payload::JSON) {
    return {{payload.encoding() == pb::Payload::PROTOBUF ? "protobuf" : "bytes",
             absl::Base64Escape(payload.data())}};
  }
  OrderedJson shown = OrderedJson::object();
  if (payload.handwritten()) shown["handwritten"] = true;
  if (payload.data().empty()) return shown;
  try {
    const nlohmann::json value = ParseJson(FromProto(payload));
    shown["json"] = value;
    if (value.dump() == payload.data()) return shown;
  } catch (const DecodeError&) {
    shown.erase("json");
  }
  shown["exact"] = absl::Base64Escape(payload.data());  // It is not as we would write it, or not JSON at all.
  return shown;
}

void PayloadFromJson(const OrderedJson& shown, pb::Payload& payload) {
  payload.set_handwritten(shown.value("handwritten", false));
  if (shown.contains("json")) payload.set_data(nlohmann::json(shown["json"]).dump());
  for (const auto& [key, encoding] : {std::pair("exact", pb::Payload::JSON),
                                      {"protobuf", pb::Payload::PROTOBUF},
                                      {"bytes", pb::Payload::BYTES}}) {
    if (!shown.contains(key)) continue;
    payload.set_encoding(encoding);
    if (!absl::Base64Unescape(shown[key].get<std::string>(), payload.mutable_data()))
      throw std::invalid_argument("a payload is not in base64");
  }
}

OrderedJson MessageToJson(const Message& message);

// Events use few of Protobuf's types. An index below 0 means a field that is not repeated.
OrderedJson ValueToJson(const Message& message, const FieldDescriptor* field, int index = -1) {
  const Reflection& fields = *message.GetReflection();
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

OrderedJson FieldToJson(const Message& message, const FieldDescriptor* field) {
  if (!field->is_repeated()) return ValueToJson(message, field);
  OrderedJson list;
  std::map<std::string, OrderedJson> sorted;
  for (int i = 0; i < message.GetReflection()->FieldSize(message, field); ++i) {
    if (field->is_map()) {
      const Message& entry = message.GetReflection()->GetRepeatedMessage(message, field, i);
      sorted[ValueToJson(entry, field->message_type()->map_key())] =
          ValueToJson(entry, field->message_type()->map_value());
    } else {
      list.push_back(ValueToJson(message, field, i));
    }
  }
  return field->is_map() ? OrderedJson(sorted) : list;
}

OrderedJson MessageToJson(const Message& message) {
  if (const auto* payload = DynamicCastMessage<pb::Payload>(&message)) return PayloadToJson(*payload);
  OrderedJson object = OrderedJson::object();
  std::vector<const FieldDescriptor*> present;
  message.GetReflection()->ListFields(message, &present);
  for (const FieldDescriptor* field : present)
    object[std::string(field->name())] = FieldToJson(message, field);
  return object;
}

void MessageFromJson(const OrderedJson& object, Message& message);

// Sets a field, or adds to a repeated one.
void ValueFromJson(const OrderedJson& value, Message& message, const FieldDescriptor* field) {
  const Reflection& fields = *message.GetReflection();
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_MESSAGE:
      MessageFromJson(value, field->is_repeated() ? *fields.AddMessage(&message, field)
                                                  : *fields.MutableMessage(&message, field));
      break;
    case FieldDescriptor::CPPTYPE_STRING:
      if (field->is_repeated()) {
        fields.AddString(&message, field, value.get<std::string>());
      } else {
        fields.SetString(&message, field, value.get<std::string>());
      }
      break;
    case FieldDescriptor::CPPTYPE_INT64: fields.SetInt64(&message, field, value); break;
    case FieldDescriptor::CPPTYPE_UINT32: fields.SetUInt32(&message, field, value); break;
    case FieldDescriptor::CPPTYPE_UINT64:
      fields.SetUInt64(&message, field, std::stoull(value.get<std::string>(), nullptr, 16));
      break;
    case FieldDescriptor::CPPTYPE_DOUBLE: fields.SetDouble(&message, field, value); break;
    case FieldDescriptor::CPPTYPE_BOOL: fields.SetBool(&message, field, value); break;
    default:
      const auto* named = field->enum_type()->FindValueByName(value.get<std::string>());
      if (named == nullptr)
        throw std::invalid_argument(std::format("{} cannot be {}", field->name(), value.dump()));
      fields.SetEnum(&message, field, named);
  }
}

void MessageFromJson(const OrderedJson& object, Message& message) {
  if (!object.is_object())
    throw std::invalid_argument(std::format("a {} must be an object", message.GetDescriptor()->name()));
  if (auto* payload = DynamicCastMessage<pb::Payload>(&message)) {
    PayloadFromJson(object, *payload);
    return;
  }
  for (const auto& [name, value] : object.items()) {
    const FieldDescriptor* field = message.GetDescriptor()->FindFieldByName(name);
    if (field == nullptr)
      throw std::invalid_argument(
          std::format("this release knows no field '{}' in a {}", name, message.GetDescriptor()->name()));
    if (!field->is_repeated()) {
      ValueFromJson(value, message, field);
      continue;
    }
    for (const auto& [key, item] : value.items()) {
      ValueFromJson(field->is_map() ? OrderedJson{{"key", key}, {"value", item}} : item, message, field);
    }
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
          field == nullptr ? OrderedJson::object() : ValueToJson(event, field)};
}

pb::Event ToProto(const HistoryEvent& event) {
  pb::Event proto;
  proto.set_id(event.id);
  proto.set_time_ms(ToMillis(event.time));
  const google::protobuf::OneofDescriptor& kinds = *pb::Event::GetDescriptor()->FindOneofByName("kind");
  for (int i = 0; i < kinds.field_count(); ++i) {
    if (kinds.field(i)->message_type()->name() != event.type) continue;
    ValueFromJson(event.attributes, proto, kinds.field(i));
    return proto;
  }
  throw std::invalid_argument(std::format("this release knows no event of type '{}'", event.type));
}

}  // namespace swarmflow::internal
