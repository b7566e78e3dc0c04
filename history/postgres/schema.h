#pragma once

#include <optional>

#include "history/postgres/database_thread.h"

namespace swarmflow::history {

// The database is not one that this server can use, and waiting will not change that.
class SchemaError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Applies the migrations that the database lacks, all in one transaction, and returns how many. It is safe to
// run repeatedly, concurrently, and beside running servers. The first migration fixes the shard count.
int Migrate(Connection& connection, std::optional<int> shard_count = std::nullopt);

// Throws SchemaError unless this server can use the schema, and the database has that many shards.
void CheckSchema(Connection& connection, std::optional<int> shard_count = std::nullopt);

}  // namespace swarmflow::history
