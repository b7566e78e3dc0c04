#pragma once

#include "history/postgres/shards.h"
#include "server/catalog.h"

namespace swarmflow::server {

class PostgresCatalog final : public Catalog {
 public:
  // Reads through `connection`, which blocks. Writes go to `lane`, and count only while `epochs` hold.
  PostgresCatalog(history::Connection& connection, history::Lane& lane, const history::Epochs& epochs);

  [[nodiscard]] const std::map<std::string, pb::Namespace>& Namespaces() const override {
    return namespaces_;
  }
  void SaveNamespace(pb::Namespace settings, bool replace, Callback<> done) override;

  [[nodiscard]] std::vector<pb::Registration> StoredSessions() const override { return stored_sessions_; }
  void Save(pb::Registration registration, Callback<> done) override;
  void Delete(SessionId session) override;

 private:
  history::Lane& lane_;
  std::int64_t epoch_;  // Of shard 0, whose owner keeps the sessions.
  std::map<std::string, pb::Namespace> namespaces_;
  std::vector<pb::Registration> stored_sessions_;
};

}  // namespace swarmflow::server
