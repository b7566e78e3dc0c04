#pragma once

#include <memory>
#include <string>

#include "common/files.h"
#include "common/process.h"

namespace swarmflow::server {

// One of PostgreSQL's programs, in $SWARMFLOW_POSTGRES_BIN or where the build found them. Throws if it is not
// there.
fs::path PostgresProgram(std::string_view name);

// A PostgreSQL of our own, with fsync on, that lives in one folder and stops when we do. It listens
// only on a socket that nobody but the folder's owner can reach. Use it from one long-lived thread.
class PrivatePostgres {
 public:
  // Locks `folder`, creates the database in it if there is none, and starts it.
  explicit PrivatePostgres(const fs::path& folder);
  PrivatePostgres(const PrivatePostgres&) = delete;
  PrivatePostgres& operator=(const PrivatePostgres&) = delete;
  ~PrivatePostgres();

  // The URL is valid in this process, and in other processes of the same user while this process lives.
  [[nodiscard]] std::string Url() const;

  // Restarts PostgreSQL if it has died, and returns once it accepts connections.
  void EnsureRunning();

 private:
  void Initialize();
  void Start();
  void ClearStaleOwner();
  [[nodiscard]] ProcessOptions Command(std::vector<std::string> command) const;

  fs::path home_;
  fs::path data_;
  fs::path log_;
  Descriptor lock_;
  Descriptor socket_folder_;
  std::unique_ptr<Process> postmaster_;
};

}  // namespace swarmflow::server
