#pragma once

#include <map>
#include <string>
#include <vector>

#include "matching/service.h"

namespace swarmflow::server {

// The small tables that a server holds whole in memory: namespaces and sessions. It fails as
// history::Store does.
class Catalog : public matching::SessionStore {
 public:
  // By name. They change when a save calls back.
  [[nodiscard]] virtual const std::map<std::string, pb::Namespace>& Namespaces() const = 0;
  // Leaves one that exists as it is, unless `replace`.
  virtual void SaveNamespace(pb::Namespace settings, bool replace, Callback<> done) = 0;
  // Those that were stored when the catalog was read.
  [[nodiscard]] virtual std::vector<pb::Registration> StoredSessions() const = 0;
};

}  // namespace swarmflow::server
