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
  std::map<QueueKey, pb::TaskQueueSettings> queue_settings;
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

  void ReadQueues(std::string space, std::string task_queue, Callback<StoredQueues> done) override {
    later_([this, space = std::move(space), task_queue = std::move(task_queue),
            done = std::move(done)] mutable {
      const auto meant = [&](const std::string& name) { return task_queue.empty() || name == task_queue; };
      StoredQueues queues;
      for (const auto& [run_id, run] : database_.history.runs) {
        if (run.key.space != space) continue;
        const pb::RunSummary& summary = run.row.summary;
        if (summary.status() == pb::RUN_STATUS_RUNNING && !summary.build_id().empty() &&
            meant(summary.task_queue()))
          ++queues.pinned[{summary.task_queue(), summary.build_id()}];
        for (const auto& [of, wait] : run.backlog) {
          pb::DescribeTaskQueueResponse::Backlog backlog;
          backlog.set_tasks(wait.tasks);
          backlog.set_oldest_time_ms(ToMillis(wait.since));
          if (meant(of.queue.name)) AddBacklog(queues.parked[{of.queue, of.type, of.build_id}], backlog);
        }
      }
      done(std::move(queues));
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

  void SaveSettings(pb::TaskQueueSettings settings, Callback<> done) override {
    later_([this, settings = std::move(settings), done = std::move(done)] mutable {
      database_.queue_settings[{settings.namespace_(), settings.task_queue()}] = settings;
      done();
    });
  }

 private:
  MemoryDatabase& database_;
  history::MemoryStore::Executor later_;
};

}  // namespace swarmflow::server
