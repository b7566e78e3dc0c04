#pragma once

#include "common/loop/threaded_loop.h"
#include "common/net/credentials.h"
#include "server/cluster/network.h"

namespace swarmflow::server {

// Make and destroy the network outside turns. Destroying it ends its calls, and waits for them.
std::unique_ptr<Network> MakeGrpcNetwork(ThreadedLoop& loop, Credentials credentials);

}  // namespace swarmflow::server
