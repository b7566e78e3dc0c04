#include "server/postgres_catalog.h"

#include "history/postgres/fields.h"

namespace swarmflow::server {
namespace {

// Runs `write`, which may use `fence` in its FROM clause to do nothing unless we still hold shard 0.
void WriteFenced(history::Connection& connection, std::string_view write, const pqxx::params& parameters) {
  const std::string statement = std::format(R"sql(
    WITH fence AS (SELECT FROM swarmflow.shards WHERE id = 0 AND epoch = $1 FOR SHARE), write AS ({})
    SELECT FROM fence)sql",
                                            write);
  if (connection.Execute(statement, parameters).empty()) throw history::ShardsLost();
}

std::map<std::string, pb::Namespace> ReadNamespaces(history::Connection& connection) {
  std::map<std::string, pb::Namespace> namespaces;
  for (const auto& row : connection.Execute("SELECT name, retention_ms FROM swarmflow.namespaces", {})) {
    pb::Namespace& settings = namespaces[row[0].as<std::string>()];
    settings.set_name(row[0].view());
    settings.set_retention_ms(row[1].as<std::int64_t>());
  }
  return namespaces;
}

}  // namespace

PostgresCatalog::PostgresCatalog(history::Connection& connection, history::Lane& lane,
                                 const history::Epochs& epochs)
    : lane_(lane), epoch_(epochs.front()), namespaces_(ReadNamespaces(connection)) {
  for (const auto& row : connection.Execute("SELECT registration FROM swarmflow.sessions", {})) {
    stored_sessions_.push_back(history::ParseField<pb::Registration>(row[0]));
  }
}

void PostgresCatalog::SaveNamespace(pb::Namespace settings, bool replace, Callback<> done) {
  lane_.Submit([this, settings = std::move(settings), replace,
                done = std::move(done)](history::Connection& connection) mutable -> Callback<> {
    connection.Execute(R"sql(
      INSERT INTO swarmflow.namespaces VALUES ($1, $2)
      ON CONFLICT (name) DO UPDATE SET retention_ms = excluded.retention_ms WHERE $3)sql",
                       pqxx::params(settings.name(), settings.retention_ms(), replace));
    return [this, namespaces = ReadNamespaces(connection), done = std::move(done)] mutable {
      namespaces_ = std::move(namespaces);
      done();
    };
  });
}

void PostgresCatalog::Save(pb::Registration registration, Callback<> done) {
  lane_.Submit([epoch = epoch_, registration = std::move(registration),
                done = std::move(done)](history::Connection& connection) mutable {
    const std::string bytes = registration.SerializeAsString();
    WriteFenced(
        connection, "INSERT INTO swarmflow.sessions SELECT $2, $3 FROM fence ON CONFLICT DO NOTHING",
        pqxx::params(epoch, static_cast<std::int64_t>(registration.session()), pqxx::binary_cast(bytes)));
    return std::move(done);
  });
}

void PostgresCatalog::Delete(SessionId session) {
  lane_.Submit([epoch = epoch_, session](history::Connection& connection) -> Callback<> {
    WriteFenced(connection, "DELETE FROM swarmflow.sessions USING fence WHERE id = $2",
                pqxx::params(epoch, static_cast<std::int64_t>(session)));
    return [] {};
  });
}

}  // namespace swarmflow::server
