#pragma once

#include "common/loop/threaded_loop.h"
#include "server/engine.h"

namespace swarmflow::server {

// Holds the current engine for the gRPC layer, which outlives each engine.
struct EngineSlot {
  ThreadedLoop loop;
  // Use these two fields only within the loop's turns.
  Engine* engine = nullptr;
  std::string why_unavailable = "it is starting";

  [[nodiscard]] Error UnavailableError() const {
    return {Code::kUnavailable, "the server cannot take work: " + why_unavailable};
  }
};

}  // namespace swarmflow::server
