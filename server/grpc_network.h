#pragma once

#include "common/credentials.h"
#include "common/threaded_loop.h"
#include "server/network.h"

namespace swarmflow::server {

// Make and destroy it outside turns. Destroying it ends its calls, and waits for them.
std::unique_ptr<Network> MakeGrpcNetwork(ThreadedLoop& loop, Credentials credentials);

}  // namespace swarmflow::server
