#pragma once

#include "common/contracts/protocol.h"
#include "common/result.h"
#include "common/time.h"

namespace swarmflow::history {

Result<> ValidateRetryPolicy(const pb::RetryPolicy& policy);

// How long to wait after attempt number `attempt` has failed, or why there is to be no other.
std::expected<Duration, pb::RetryState> RetryDelay(const pb::RetryPolicy& policy, std::uint32_t attempt,
                                                   const pb::Failure& failure);

}  // namespace swarmflow::history
