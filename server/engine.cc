#include "server/engine.h"

namespace swarmflow::server {
namespace {

constexpr std::size_t kIdleWorkflowsCached = 1000;

}  // namespace

Engine::Engine(Loop& loop, history::Store& store, Catalog& tables, Duration worker_lease)
    : catalog(tables),
      workflows(loop, store, SystemRandom, kIdleWorkflowsCached),
      tasks(loop, workflows),
      history(loop, store, workflows),
      matching(loop, tasks, tables, worker_lease, tables.TakeStoredSessions()) {}

}  // namespace swarmflow::server
