#pragma once

#include "history/postgres/lane.h"

namespace swarmflow::history {

// The database is not one that this server can use, and waiting will not change that.
class SchemaError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Applies the migrations that the database lacks, all in one transaction, and returns how many. It is
// safe to run twice, or at once.
int Migrate(Connection& connection);

// Throws SchemaError unless the database is at this server's schema version.
void CheckSchema(Connection& connection);

}  // namespace swarmflow::history
