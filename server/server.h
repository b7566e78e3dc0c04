#pragma once

#include <functional>
#include <memory>
#include <string>

#include "common/address.h"
#include "common/time.h"

namespace grpc {
class Server;
class Service;
}  // namespace grpc

namespace swarmflow::server {

struct EngineSlot;

struct ServeOptions {
  std::string database_url;
  // Tells this server from the others on the database. A restarted server that keeps its name takes
  // its shards back at once; any other waits for the lease.
  std::string name;
  Duration shard_lease = std::chrono::seconds(10);
  Duration worker_lease = std::chrono::seconds(10);
  // Called before each new attempt to connect.
  std::function<void()> revive_database;
};

class Server {
 public:
  // Listens at once, and answers UNAVAILABLE until Serve has an engine. Throws if it cannot listen.
  explicit Server(Address address);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server();

  [[nodiscard]] const Address& ListeningOn() const { return address_; }

  // Serves until a stop signal, through any outage of the database. Throws if the database cannot be
  // reached at first, or has the wrong schema.
  void Serve(const ServeOptions& options);

 private:
  void ServeUntilFailure(const ServeOptions& options);
  void SetAbsence(const std::string& reason);

  Address address_;
  std::unique_ptr<EngineSlot> slot_;
  std::unique_ptr<grpc::Service> api_;
  std::unique_ptr<grpc::Server> grpc_;
};

}  // namespace swarmflow::server
