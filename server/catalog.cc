#include "server/catalog.h"

#include "common/limits.h"
#include "common/text.h"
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

}  // namespace

Catalog::Catalog(history::Connection& connection, history::Lane& lane, const history::Epochs& epochs)
    : lane_(lane), epoch_(epochs.front()) {
  for (const auto& row : connection.Execute("SELECT name FROM swarmflow.namespaces", {})) {
    namespaces_.insert(row[0].as<std::string>());
  }
  for (const auto& row : connection.Execute("SELECT registration FROM swarmflow.sessions", {})) {
    stored_sessions_.push_back(history::ParseField<pb::Registration>(row[0]));
  }
}

Result<> Catalog::CheckNamespace(const std::string& name) const {
  if (namespaces_.contains(name)) return {};
  return Refuse(Code::kNotFound, "there is no namespace '{}'; `swarmctl namespace create` makes one",
                Abbreviate(name, kMaxNameBytes));
}

void Catalog::CreateNamespace(const std::string& name, Callback<> done) {
  lane_.Submit([this, name, done = std::move(done)](history::Connection& connection) mutable -> Callback<> {
    connection.Execute("INSERT INTO swarmflow.namespaces VALUES ($1) ON CONFLICT DO NOTHING",
                       pqxx::params(name));
    return [this, name, done = std::move(done)] mutable {
      namespaces_.insert(name);
      done();
    };
  });
}

void Catalog::Save(pb::Registration registration, Callback<> done) {
  lane_.Submit([epoch = epoch_, registration = std::move(registration),
                done = std::move(done)](history::Connection& connection) mutable {
    const std::string bytes = registration.SerializeAsString();
    WriteFenced(
        connection, "INSERT INTO swarmflow.sessions SELECT $2, $3 FROM fence ON CONFLICT DO NOTHING",
        pqxx::params(epoch, static_cast<std::int64_t>(registration.session()), pqxx::binary_cast(bytes)));
    return std::move(done);
  });
}

void Catalog::Delete(SessionId session) {
  lane_.Submit([epoch = epoch_, session](history::Connection& connection) -> Callback<> {
    WriteFenced(connection, "DELETE FROM swarmflow.sessions USING fence WHERE id = $2",
                pqxx::params(epoch, static_cast<std::int64_t>(session)));
    return [] {};
  });
}

}  // namespace swarmflow::server
