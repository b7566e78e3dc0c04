#pragma once

#include <ranges>

#include "history/memory/store.h"
#include "server/catalog.h"

namespace swarmflow::server {

// The catalog that goes with a history::MemoryStore.
class MemoryCatalog final : public Catalog {
 public:
  struct Tables {
    Tables() { namespaces["default"].set_name("default"); }

    std::map<std::string, pb::Namespace> namespaces;
    std::map<SessionId, pb::Registration> sessions;
  };

  MemoryCatalog(Tables& tables, history::MemoryStore::Executor later)
      : tables_(tables), later_(std::move(later)) {}

  [[nodiscard]] const std::map<std::string, pb::Namespace>& Namespaces() const override {
    return tables_.namespaces;
  }

  void SaveNamespace(pb::Namespace settings, bool replace, Callback<> done) override {
    later_([this, settings = std::move(settings), replace, done = std::move(done)] mutable {
      if (replace || !tables_.namespaces.contains(settings.name()))
        tables_.namespaces[settings.name()] = settings;
      done();
    });
  }

  [[nodiscard]] std::vector<pb::Registration> StoredSessions() const override {
    return tables_.sessions | std::views::values | std::ranges::to<std::vector>();
  }

  void Save(pb::Registration registration, Callback<> done) override {
    later_([this, registration = std::move(registration), done = std::move(done)] mutable {
      tables_.sessions.try_emplace(registration.session(), registration);
      done();
    });
  }

  void Delete(SessionId session) override {
    later_([this, session] { tables_.sessions.erase(session); });
  }

 private:
  Tables& tables_;
  history::MemoryStore::Executor later_;
};

}  // namespace swarmflow::server
