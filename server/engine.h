#pragma once

#include <memory>

#include "common/threaded_loop.h"
#include "history/service.h"
#include "history/tasks.h"
#include "matching/service.h"
#include "server/catalog.h"

namespace swarmflow::server {

// History and matching, for as long as one hold on the shards lasts. After any failure of the database
// the whole engine is destroyed, which tells every waiting caller and worker to try again, and a new
// one is built from what is stored. Build, use and destroy it within turns of the loop.
struct Engine {
  Engine(Loop& loop, history::Store& store, Catalog& tables, Duration worker_lease);

  Catalog& catalog;
  history::Workflows workflows;
  history::Tasks tasks;
  history::Service history;
  matching::Service matching;
};

// What the gRPC side holds on to while engines come and go.
struct EngineSlot {
  ThreadedLoop loop;
  // These two belong to the loop's turns.
  Engine* engine = nullptr;
  std::string why_absent = "it is starting";

  [[nodiscard]] Error Absence() const {
    return {Code::kUnavailable, "the server cannot take work: " + why_absent};
  }
};

}  // namespace swarmflow::server
