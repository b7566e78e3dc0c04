#include "history/machine/validate.h"

#include <cmath>

#include "common/random.h"
#include "common/text.h"

namespace swarmflow::history {
namespace {

Result<> ValidateEntries(std::string_view what,
                         const google::protobuf::RepeatedPtrField<pb::Entry>& entries) {
  std::size_t bytes = 0;
  for (const pb::Entry& entry : entries) bytes += 1 + entry.ByteSizeLong();
  return ValidateSize(what, bytes, kMaxEntriesBytes);
}

}  // namespace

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
  return FirstError({ValidateSize(what, payload.data().size()),
                     ValidateEntries("a payload's metadata", payload.metadata())});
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

Result<> ValidateTypedAttribute(std::string_view key, const pb::TypedValue& value) {
  if (value.kind_case() == pb::TypedValue::KIND_NOT_SET || !std::isfinite(value.real()))
    return Refuse(Code::kInvalidArgument, "attribute '{}' must be a finite number or a time",
                  Abbreviate(key, kMaxNameBytes));
  return ValidateName("an attribute's key", key);
}

Result<> ValidateFilter(const pb::ListFilter& filter) {
  for (const pb::AttributeCondition& condition : filter.conditions()) {
    if (!pb::AttributeCondition::Comparison_IsValid(condition.comparison()))
      return Refuse(Code::kInvalidArgument, "this server does not know that comparison");
    if (Result<> valid = ValidateTypedAttribute(condition.key(), condition.value()); !valid) return valid;
  }
  if (std::cmp_greater(filter.conditions_size(), kMaxAttributes))
    return Refuse(Code::kInvalidArgument, "a filter may have {} conditions", kMaxAttributes);
  return FirstError({ValidateNameIfSet("the workflow id", filter.workflow_id(), kMaxWorkflowIdBytes),
                     ValidateNameIfSet("the id's prefix", filter.id_prefix(), kMaxWorkflowIdBytes),
                     ValidateNameIfSet("the part of the id", filter.id_part(), kMaxWorkflowIdBytes),
                     ValidateNameIfSet("the workflow type", filter.workflow_type()),
                     ValidateNameIfSet("the task queue", filter.task_queue()),
                     ValidateNameIfSet("the build id", filter.build_id()),
                     ValidateAttributes(filter.attributes())});
}

Result<> ValidatePriority(const pb::Priority& priority) {
  if (priority.level() > kLastPriority)
    return Refuse(Code::kInvalidArgument, "the priority is {}, and must be from 1, which goes first, to {}",
                  priority.level(), kLastPriority);
  return ValidateNameIfSet("the fairness key", priority.fairness_key());
}

Result<> ValidateHeaders(const google::protobuf::RepeatedPtrField<pb::Entry>& headers) {
  return ValidateEntries("a call's set of headers", headers);
}

Result<> ValidateReason(const std::string& reason) {
  return ValidateSize("the reason", reason.size(), kMaxReasonBytes);
}

Result<> ValidateWorkflowId(std::string_view id) {
  return ValidateName("the workflow id", id, kMaxWorkflowIdBytes);
}

Result<> ValidateUpdate(const pb::Update& update) {
  return FirstError(
      {ValidateName("the update's id", update.id()), ValidateName("the update's name", update.name()),
       ValidatePayload("the update's input", update.input()), ValidateHeaders(update.headers())});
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
