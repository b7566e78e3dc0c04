#pragma once

#include <functional>
#include <memory>
#include <string>

#include "activities/arithmetic/values.h"
#include "common/address.h"
#include "common/credentials.h"
#include "swarmflow/v1/tensor.pb.h"

namespace swarmflow::training {

struct Parcel {
  v1::ParcelHeader header;
  Packed tensors;
};

// The way to one other worker. Destroying it abandons what is unsent, without calling back.
class Peer {
 public:
  // Gets nothing if the other worker has taken the parcel, and otherwise what went wrong.
  using Sent = std::function<void(const std::string& error)>;

  virtual ~Peer() = default;

  // Returns at once. Parcels go in order, and `sent` runs on another thread.
  virtual void Send(Parcel parcel, Sent sent) = 0;
};

// Carries tensors between workers. The server never sees them.
class Transport {
 public:
  // Takes a parcel that has arrived, on any thread. Returns nothing, or why it is refused.
  using Receiver = std::function<std::string(Parcel)>;

  virtual ~Transport() = default;

  virtual std::unique_ptr<Peer> Connect(const std::string& address) = 0;
};

// Listens on `address`, whose port is filled in if it is 0. With a certificate in `credentials`, both sides
// of every connection must show one that its authority signed.
std::unique_ptr<Transport> MakeGrpcTransport(Address& address, const Credentials& credentials,
                                             Transport::Receiver receiver);

}  // namespace swarmflow::training
