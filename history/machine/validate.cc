#include "history/machine/validate.h"

#include "common/random.h"
#include "common/text.h"

namespace swarmflow::history {

Result<> ValidateName(std::string_view what, std::string_view name, std::size_t limit) {
  if (name.empty()) return Refuse(Code::kInvalidArgument, "{} must not be empty", what);
  if (name.size() > limit) {
    return Refuse(Code::kInvalidArgument, "{} is {} bytes long, and the limit is {}", what, name.size(),
                  limit);
  }
  if (name.contains('\0')) return Refuse(Code::kInvalidArgument, "{} must not contain a NUL character", what);
  return {};
}

Result<> ValidateNameIfSet(std::string_view what, std::string_view name, std::size_t limit) {
  return name.empty() ? Result<>() : ValidateName(what, name, limit);
}

Result<> ValidateSize(std::string_view what, std::size_t size, std::size_t limit) {
  if (size <= limit) return {};
  return std::unexpected(Error{Code::kInvalidArgument, TooLargeMessage(what, size, limit)});
}

Result<> ValidatePayload(std::string_view what, const pb::Payload& payload) {
  return ValidateSize(what, payload.data().size());
}

Result<> ValidateDuration(std::string_view what, std::int64_t millis) {
  if (millis >= 0 && millis <= kMaxDuration.count()) return {};
  return Refuse(Code::kInvalidArgument, "{} is {} ms, and must be between 0 and 100 years", what, millis);
}

Result<> ValidateAttribute(std::string_view key, std::string_view value) {
  return FirstError({ValidateName("an attribute's key", key), ValidateName("an attribute's value", value)});
}

Result<> ValidateAttributeCount(std::size_t count) {
  if (count <= kMaxAttributes) return {};
  return Refuse(Code::kInvalidArgument, "a run may have {} attributes; keep other values in its memo",
                kMaxAttributes);
}

Result<> ValidateAttributes(const google::protobuf::Map<std::string, std::string>& attributes) {
  for (const auto& [key, value] : attributes) {
    if (Result<> valid = ValidateAttribute(key, value); !valid) return valid;
  }
  return ValidateAttributeCount(attributes.size());
}

Result<> ValidateWorkflowId(std::string_view id) {
  return ValidateName("the workflow id", id, kMaxWorkflowIdBytes);
}

Result<> ValidateUpdate(const pb::Update& update) {
  return FirstError({ValidateName("the update's id", update.id()),
                     ValidateName("the update's name", update.name()),
                     ValidatePayload("the update's input", update.input())});
}

Result<> ValidateRunId(std::string_view run_id) {
  if (run_id.empty() || IsUuid(run_id)) return {};
  return Refuse(Code::kInvalidArgument, "'{}' is not a run id, which is a UUID in lower case",
                Abbreviate(run_id, 80));
}

pb::Failure BoundedFailure(pb::Failure failure) {
  // Each level of causes is a level of recursion for every parser that reads the event.
  constexpr int kMaxCauses = 16;
  pb::Failure* innermost = &failure;
  for (int depth = 0; depth < kMaxCauses && innermost->has_cause(); ++depth) {
    innermost = innermost->mutable_cause();
  }
  innermost->clear_cause();

  const std::size_t size = failure.ByteSizeLong();
  if (size <= kMaxPayloadBytes) return failure;
  pb::Failure bounded = MakeFailure(
      failure.kind(), Abbreviate(failure.type(), kMaxNameBytes),
      Abbreviate(failure.message(), kMaxReasonBytes) + " (" + TooLargeMessage("the failure", size) + ")");
  bounded.set_non_retryable(failure.non_retryable());
  return bounded;
}

}  // namespace swarmflow::history
