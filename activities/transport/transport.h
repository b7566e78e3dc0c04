#pragma once

#include <expected>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "activities/backends/values.h"
#include "common/net/address.h"
#include "common/net/credentials.h"
#include "swarmflow/v1/tensor.pb.h"

namespace swarmflow::training {

struct TensorMessage {
  v1::TensorHeader header;
  Packed tensors;
};

// A message, and the worker that it is for.
struct Outgoing {
  std::string address;
  TensorMessage message;
};
using Outbox = std::vector<Outgoing>;

// The way to one other worker. Destroying it abandons what is unsent, without calling back.
class Peer {
 public:
  // Gets nothing if the other worker has taken the message, and otherwise what went wrong.
  using Sent = std::function<void(const std::string& error)>;

  virtual ~Peer() = default;
  // Returns at once. Messages go in order, none waits for the receipt of the one before, and `sent` runs on
  // another thread.
  virtual void Send(TensorMessage message, Sent sent) = 0;
};

// Carries tensors between workers. The server never sees them.
class Transport {
 public:
  // What other workers may ask of this one, on any thread.
  struct Handlers {
    // Returns nothing, or why the message is refused.
    std::function<std::string(TensorMessage)> receive;
    // Empty if the layer is not held.
    std::function<std::optional<std::vector<TensorMessage>>(const v1::FetchRequest&)> fetch;
    std::string instance;
  };

  virtual ~Transport() = default;

  // Keeps a connection open. If that closes and no other can be made, `lost` is told so at once on another
  // thread, even while nothing is being sent.
  virtual std::unique_ptr<Peer> Connect(const std::string& address, Peer::Sent lost) = 0;

  // These wait for the answer, and give it or what went wrong. tensor.proto has their contracts.
  virtual std::expected<std::vector<TensorMessage>, std::string> Fetch(const std::string& address,
                                                                       const v1::FetchRequest& request,
                                                                       const std::stop_token& stop) = 0;
  virtual std::expected<std::string, std::string> Ping(const std::string& address) = 0;
  // Sends for a few tenths of a second each way, or less on a fast link.
  virtual std::expected<v1::LinkSpeed, std::string> Measure(const std::string& address) = 0;
};

// Listens on `address`, whose port is filled in if it is 0. With a certificate in `credentials`, both sides
// of every connection must show one that its authority signed.
std::unique_ptr<Transport> MakeGrpcTransport(Address& address, const Credentials& credentials,
                                             Transport::Handlers handlers);

}  // namespace swarmflow::training
