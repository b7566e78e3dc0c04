#include "history/machine/operations/retry.h"

#include <algorithm>
#include <cmath>

#include "history/machine/validate.h"

namespace swarmflow::history {

Result<> ValidateRetryPolicy(const pb::RetryPolicy& policy) {
  const double coefficient = policy.backoff_coefficient();
  if (coefficient != 0 && (!std::isfinite(coefficient) || coefficient < 1)) {
    return Refuse(Code::kInvalidArgument, "the backoff coefficient is {}, and must be at least 1",
                  coefficient);
  }
  return FirstError({ValidateDuration("the initial retry interval", policy.initial_interval_ms()),
                     ValidateDuration("the maximum retry interval", policy.maximum_interval_ms()),
                     ValidateSize("the retry policy", policy.ByteSizeLong(), kMaxReasonBytes)});
}

std::expected<Duration, pb::RetryState> RetryDelay(const pb::RetryPolicy& policy, std::uint32_t attempt,
                                                   const pb::Failure& failure) {
  const bool listed = failure.kind() == pb::Failure::APPLICATION &&
                      std::ranges::contains(policy.non_retryable_types(), failure.type());
  if (failure.non_retryable() || listed) return std::unexpected(pb::RETRY_STATE_NON_RETRYABLE);
  if (policy.maximum_attempts() != 0 && attempt >= policy.maximum_attempts()) {
    return std::unexpected(pb::RETRY_STATE_MAXIMUM_ATTEMPTS);
  }
  if (failure.next_retry_ms() > 0) return std::min(Duration(failure.next_retry_ms()), kMaxDuration);

  const auto or_default = [](auto value, double fallback) {
    return value != 0 ? static_cast<double>(value) : fallback;
  };
  const double initial = or_default(policy.initial_interval_ms(), 1000);
  const double cap = or_default(policy.maximum_interval_ms(), 100 * initial);
  const double delay = initial * std::pow(or_default(policy.backoff_coefficient(), 2), attempt - 1);
  return std::min(Duration(std::llround(std::min(delay, cap))), kMaxDuration);
}

}  // namespace swarmflow::history
