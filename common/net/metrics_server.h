#pragma once

#include <memory>
#include <string_view>

namespace swarmflow {

// Serves the process's metrics at http://ADDRESS/metrics until the result is destroyed. Unless they are
// public, only this account and root may read them, on loopback. Errors name the two settings as the caller's
// user knows them.
std::shared_ptr<void> ServeMetrics(std::string_view address, bool is_public, std::string_view address_setting,
                                   std::string_view public_setting);

}  // namespace swarmflow
