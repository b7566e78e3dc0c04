#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "common/contracts/limits.h"
#include "common/net/address.h"
#include "common/net/credentials.h"
#include "common/time.h"
#include "server/api/access.h"

namespace swarmflow::server {

struct ListenOptions {
  Address address;
  Credentials credentials;
  Callers callers = Callers::kOwnAccount;
  Access access;
  std::size_t max_calls = kMaxCallsInFlight;
};

struct ServeOptions {
  std::string database_url;
  // Tells this server from the others on the database. A restarted server that keeps its name takes
  // its shards back at once; any other waits for the lease.
  std::string name;
  std::string address;                     // Where other servers reach this server.
  std::array<bool, 2> offers{true, true};  // By Role.
  std::optional<int> shard_count;          // The shard count that the database must have.
  Duration shard_lease = std::chrono::seconds(10);
  Duration worker_lease = std::chrono::seconds(10);
  bool has_metrics = false;
  // Called before each new attempt to connect.
  std::function<void()> revive_database;
};

class Server {
 public:
  // Listens at once, and answers UNAVAILABLE until Serve has an engine. Throws if it cannot listen.
  explicit Server(ListenOptions options);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server();

  [[nodiscard]] const Address& ListeningOn() const { return options_.address; }

  // Serves the web page too, from now on, and gives its URL. Throws std::runtime_error if it cannot listen.
  std::string ServePage(const Address& address);

  // Serves until a stop signal, through any outage of the database. Throws if the database cannot be
  // reached at first, or has the wrong schema.
  void Serve(const ServeOptions& options);

 private:
  struct Parts;

  void SetUnavailable(const std::string& reason);

  ListenOptions options_;
  std::unique_ptr<Parts> parts_;
};

}  // namespace swarmflow::server
