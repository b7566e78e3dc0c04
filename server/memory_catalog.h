#pragma once

// The in-memory catalog and session store that go with a history::MemoryStore.

#include <ranges>

#include "history/memory/store.h"
#include "matching/service.h"
#include "server/catalog.h"

namespace swarmflow::server {

struct MemoryDatabase {
  MemoryDatabase() { namespaces["default"].set_name("default"); }

  history::MemoryTables history;
  Catalog::Namespaces namespaces;
  std::map<SessionId, pb::Registration> sessions;
};

class MemoryCatalog final : public Catalog {
 public:
  MemoryCatalog(MemoryDatabase& database, history::MemoryStore::Executor later)
      : database_(database), later_(std::move(later)) {}

  void ReadNamespaces(Callback<Namespaces> done) override {
    later_([this, done = std::move(done)] mutable { done(database_.namespaces); });
  }

  void SaveNamespace(pb::Namespace settings, bool replace, Callback<> done) override {
    later_([this, settings = std::move(settings), replace, done = std::move(done)] mutable {
      if (replace || !database_.namespaces.contains(settings.name()))
        database_.namespaces[settings.name()] = settings;
      done();
    });
  }

  void CountParked(std::string space, std::string task_queue,
                   Callback<pb::DescribeTaskQueueResponse> done) override {
    later_(
        [this, space = std::move(space), task_queue = std::move(task_queue), done = std::move(done)] mutable {
          pb::DescribeTaskQueueResponse parked;
          for (const auto& [run_id, run] : database_.history.runs) {
            for (const auto& [queue, wait] : run.backlog) {
              if (queue.space != space || queue.name != task_queue) continue;
              auto& backlog = queue.workflow ? *parked.mutable_workflows() : *parked.mutable_activities();
              if (backlog.tasks() == 0 || ToMillis(wait.since) < backlog.oldest_time_ms())
                backlog.set_oldest_time_ms(ToMillis(wait.since));
              backlog.set_tasks(backlog.tasks() + wait.tasks);
            }
          }
          done(std::move(parked));
        });
  }

 private:
  MemoryDatabase& database_;
  history::MemoryStore::Executor later_;
};

class MemorySessions final : public matching::SessionStore {
 public:
  MemorySessions(MemoryDatabase& database, history::MemoryStore::Executor later)
      : database_(database), later_(std::move(later)) {}

  void Save(pb::Registration registration, Callback<> done) override {
    later_([this, registration = std::move(registration), done = std::move(done)] mutable {
      database_.sessions.try_emplace(registration.session(), registration);
      done();
    });
  }

  void Delete(SessionId session) override {
    later_([this, session] { database_.sessions.erase(session); });
  }

 private:
  MemoryDatabase& database_;
  history::MemoryStore::Executor later_;
};

}  // namespace swarmflow::server
