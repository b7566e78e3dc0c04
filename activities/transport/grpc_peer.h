#pragma once

#include "activities/transport/transport.h"
#include "common/net/rpc.h"

namespace swarmflow::training {

// As Transport::Connect. The credentials must outlive the peer.
std::unique_ptr<Peer> ConnectToPeer(Address address, const Credentials& credentials, Peer::Sent lost);

}  // namespace swarmflow::training
