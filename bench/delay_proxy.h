#pragma once

#include <list>
#include <thread>

#include "common/files.h"

namespace swarmflow::bench {

// Stands between a server and PostgreSQL as a network would, by holding what goes each way for half a round
// trip.
class DelayProxy {
 public:
  // Listens in a new folder, and passes each connection on to the PostgreSQL whose socket is in `target`.
  DelayProxy(const fs::path& folder, fs::path target, std::chrono::microseconds round_trip);
  // The server must have gone by now.
  ~DelayProxy();

  [[nodiscard]] std::string SocketFolder() const;

 private:
  void Accept();

  const fs::path target_;
  const std::chrono::microseconds one_way_;
  Descriptor folder_;
  int listener_;
  std::jthread acceptor_;
};

}  // namespace swarmflow::bench
