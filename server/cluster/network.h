#pragma once

#include <set>

#include "common/contracts/dispatch.h"
#include "common/contracts/link.h"

namespace swarmflow::server {

// The Peers service of internal.proto, as its caller sees it. Use it within turns; it calls back in later
// ones.
class Network {
 public:
  virtual ~Network() = default;

  virtual void Relay(const std::string& address, pb::RelayedCall call, Reply<pb::RelayedAnswer> reply) = 0;
  virtual std::shared_ptr<Link<pb::FromWorker>> RelayWork(const std::string& address,
                                                          Receiver<pb::ToWorker> receiver) = 0;
  virtual std::shared_ptr<Link<pb::ToMatching>> Feed(const std::string& address,
                                                     Receiver<pb::ToHistory> receiver) = 0;

  // Ends the calls and streams to every other address, so that nothing waits for a replaced server.
  virtual void KeepOnly(const std::set<std::string>& addresses) = 0;
};

}  // namespace swarmflow::server
