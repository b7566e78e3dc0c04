#pragma once

#include "common/loop/threaded_loop.h"
#include "server/engine.h"

namespace swarmflow::server {

// What the gRPC side holds on to while engines come and go.
struct EngineSlot {
  ThreadedLoop loop;
  // These belong to the loop's turns.
  Engine* engine = nullptr;
  std::string why_unavailable = "it is starting";

  [[nodiscard]] Error Absence() const {
    return {Code::kUnavailable, "the server cannot take work: " + why_unavailable};
  }
};

}  // namespace swarmflow::server
