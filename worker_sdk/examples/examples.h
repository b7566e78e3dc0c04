// Each example has a function that registers its code, and a Play function that demonstrates it as a client.
// swarmflow-example runs one example against a server.
#pragma once

#include <string>
#include <vector>

#include "swarmflow/client.h"
#include "swarmflow/registry.h"

namespace swarmflow::examples {

inline constexpr const char* kQueue = "examples";

using Arguments = std::vector<std::string>;

void RegisterSaga(Registry& registry);
void PlaySaga(const Client& client, const Arguments& arguments);

void RegisterApproval(Registry& registry);
void PlayApproval(const Client& client, const Arguments& arguments);

void RegisterActor(Registry& registry);
void PlayActor(const Client& client, const Arguments& arguments);

// It runs a worker of its own, since that needs the codec too.
void PlayEncryption(const Client& plain, const Arguments& arguments);

}  // namespace swarmflow::examples
