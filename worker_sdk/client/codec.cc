#include "worker_sdk/client/codec.h"

#include "worker_sdk/client/convert.h"

namespace swarmflow::internal {
namespace {

using google::protobuf::DynamicCastMessage;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// The server turns a query's failure into the call's status, and does not store it.
bool IsQueryAnswers(const FieldDescriptor& field) {
  return field.containing_type() == pb::WorkflowTaskResult::descriptor() &&
         field.number() == pb::WorkflowTaskResult::kAnswersFieldNumber;
}

// Calls `visit` for each message within `message`, and then for that itself.
void Walk(Message& message, const std::function<void(Message&, bool is_stored)>& visit,
          bool is_stored = true) {
  // The server reads this memo, which is the text of a refusal.
  if (const auto* memo = DynamicCastMessage<pb::MemoUpdated>(&message);
      memo != nullptr && memo->key() == kNoResetMemo)
    return;
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->message_type() == nullptr) continue;
    const bool stored = is_stored && !IsQueryAnswers(*field);
    if (!field->is_repeated()) {
      Walk(*reflection.MutableMessage(&message, field), visit, stored);
      continue;
    }
    for (int i = 0; i < reflection.FieldSize(message, field); ++i)
      Walk(*reflection.MutableRepeatedMessage(&message, field, i), visit, stored);
  }
  visit(message, is_stored);
}

void Apply(const PayloadCodec* codec, std::string_view verb, Message& message,
           const std::function<void(Message&, bool is_stored)>& visit) {
  if (codec == nullptr) return;
  try {
    Walk(message, visit);
  } catch (const std::exception& error) {
    throw CodecError(std::format("codec '{}' cannot {} a payload: {}", codec->Name(), verb, error.what()));
  }
}

void EncodeOne(const PayloadCodec& codec, pb::Payload& proto) {
  Payload payload = FromProto(proto);
  if (payload.metadata.contains(kCodecKey)) return;
  codec.Encode(payload);
  payload.metadata[kCodecKey] = codec.Name();
  proto = ToProto(std::move(payload));
}

void DecodeOne(const PayloadCodec& codec, pb::Payload& proto) {
  Payload payload = FromProto(proto);
  const auto name = payload.metadata.find(kCodecKey);
  // What another codec wrote is refused when its value is asked for.
  if (name == payload.metadata.end() || name->second != codec.Name()) return;
  payload.metadata.erase(name);
  codec.Decode(payload);
  proto = ToProto(std::move(payload));
}

}  // namespace

void EncodePayloads(const PayloadCodec* codec, Message& message) {
  Apply(codec, "encode", message, [&](Message& part, bool is_stored) {
    if (auto* payload = DynamicCastMessage<pb::Payload>(&part)) EncodeOne(*codec, *payload);
    auto* failure = DynamicCastMessage<pb::Failure>(&part);
    // A failure of the codec itself has to be readable without it.
    if (failure == nullptr || !is_stored || failure->has_encoded_message() || failure->type() == "CodecError")
      return;
    pb::Payload& text = *failure->mutable_encoded_message();
    text.set_encoding(pb::Payload::BYTES);
    text.set_data(failure->message());
    EncodeOne(*codec, text);
    failure->set_message(std::format("{} whose message is hidden by codec '{}'",
                                     failure->type().empty() ? "a failure" : failure->type(), codec->Name()));
  });
}

void DecodePayloads(const PayloadCodec* codec, Message& message) {
  Apply(codec, "decode", message, [&](Message& part, bool /*is_stored*/) {
    if (auto* payload = DynamicCastMessage<pb::Payload>(&part)) DecodeOne(*codec, *payload);
    auto* failure = DynamicCastMessage<pb::Failure>(&part);
    if (failure == nullptr || !failure->has_encoded_message() ||
        FromProto(failure->encoded_message()).metadata.contains(kCodecKey))
      return;
    failure->set_message(failure->encoded_message().data());
    failure->clear_encoded_message();
  });
}

}  // namespace swarmflow::internal
