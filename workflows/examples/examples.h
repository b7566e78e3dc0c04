// The example about training, beside those of the SDK.
#pragma once

#include "worker_sdk/examples/examples.h"

namespace swarmflow::examples {

void RegisterSweep(Registry& registry);
void PlaySweep(const Client& client, const Arguments& arguments);

inline void RegisterAll(Registry& registry) {
  for (const auto add : {RegisterSaga, RegisterApproval, RegisterActor, RegisterSweep}) add(registry);
}

}  // namespace swarmflow::examples
