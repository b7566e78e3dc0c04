#pragma once

#include <set>
#include <string>
#include <vector>

#include "history/postgres/shards.h"
#include "matching/service.h"

namespace swarmflow::server {

// The small tables that a server holds whole in memory: namespaces and sessions.
class Catalog final : public matching::SessionStore {
 public:
  // Reads them through `connection`, which blocks. Writes go to `lane`, and count only while `epochs` hold.
  Catalog(history::Connection& connection, history::Lane& lane, const history::Epochs& epochs);

  [[nodiscard]] Result<> CheckNamespace(const std::string& name) const;
  void CreateNamespace(const std::string& name, Callback<> done);

  std::vector<pb::Registration> TakeStoredSessions() { return std::move(stored_sessions_); }
  void Save(pb::Registration registration, Callback<> done) override;
  void Delete(SessionId session) override;

 private:
  history::Lane& lane_;
  std::int64_t epoch_;  // Of shard 0, whose owner keeps the sessions.
  std::set<std::string> namespaces_;
  std::vector<pb::Registration> stored_sessions_;
};

}  // namespace swarmflow::server
