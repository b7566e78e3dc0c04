#include "server/server.h"

#include "common/log.h"
#include "common/rpc.h"
#include "common/stop_signal.h"
#include "history/postgres/schema.h"
#include "history/postgres/store.h"
#include "server/api.h"
#include "server/postgres_catalog.h"

namespace swarmflow::server {
namespace {

constexpr Duration kSupervisionInterval{50};
constexpr Duration kReconnectInterval{200};

// An engine with the connections that it runs on. It serves from when it has loaded the runs that
// have tasks, until it is destroyed or the database fails it.
class Tenure {
 public:
  Tenure(EngineSlot& slot, const ServeOptions& options, history::Connection& connection,
         const history::Epochs& epochs)
      : slot_(slot),
        writes_(slot.loop, options.database_url, [this](std::string why) { OnFailure(std::move(why)); }),
        reads_(slot.loop, options.database_url, [this](std::string why) { OnFailure(std::move(why)); }),
        store_(writes_, reads_, epochs),
        catalog_(connection, writes_, epochs) {
    slot_.loop.Turn([&] {
      engine_ = std::make_unique<Engine>(slot_.loop, store_, catalog_,
                                         EngineOptions{.worker_lease = options.worker_lease});
      slot_.lease_until = slot_.loop.Now() + options.shard_lease;
      engine_->Recover([this] {
        engine_->StartHousekeeping();
        slot_.engine = engine_.get();
        Log().info("ready");
      });
    });
  }
  Tenure(const Tenure&) = delete;
  Tenure& operator=(const Tenure&) = delete;

  ~Tenure() {
    slot_.loop.Turn([this] { Halt(); });
  }

  void ThrowIfFailed() {
    std::string failure;
    slot_.loop.Turn([&] { failure = failure_; });
    if (!failure.empty()) throw std::runtime_error(failure);
  }

 private:
  void OnFailure(std::string why) {
    failure_ = std::move(why);
    Halt();
  }

  void Halt() {
    writes_.Close();
    reads_.Close();
    slot_.engine = nullptr;
    slot_.why_absent = "it is reconnecting to its database";
    engine_.reset();
  }

  EngineSlot& slot_;
  std::string failure_;
  history::Lane writes_;
  history::Lane reads_;
  history::PostgresStore store_;
  PostgresCatalog catalog_;
  std::unique_ptr<Engine> engine_;
};

}  // namespace

Server::Server(Address address)
    : address_(std::move(address)),
      slot_(std::make_unique<EngineSlot>()),
      api_(MakeApi(*slot_)),
      grpc_(Listen(address_, *api_)) {}

Server::~Server() { grpc_->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(100)); }

void Server::Serve(const ServeOptions& options) {
  history::Connection first = history::ConnectOrExplain(options.database_url);
  history::CheckSchema(first);
  Log().info("listening on {}", address_.ToString());
  if (!address_.IsLoopback()) {
    Log().warn("anyone who can reach {} can run and read workflows: there is no authentication",
               address_.ToString());
  }
  for (Duration pause{0}; !WaitForStop(pause); pause = kReconnectInterval) {
    try {
      if (options.revive_database) options.revive_database();
      ServeUntilFailure(options);
    } catch (const history::SchemaError&) {
      throw;
    } catch (const std::exception& error) {
      const std::string_view message = error.what();
      SetAbsence(std::format("its database failed: {}", message.substr(0, message.find('\n'))));
    }
  }
}

void Server::ServeUntilFailure(const ServeOptions& options) {
  history::Connection connection(options.database_url);
  history::CheckSchema(connection);
  std::optional<history::Epochs> epochs;
  while (!(epochs = history::TakeShards(connection, options.name, options.shard_lease))) {
    SetAbsence("it is standing by while another server holds the shards");
    if (WaitForStop(kReconnectInterval)) return;
  }
  {
    Tenure tenure(*slot_, options, connection, *epochs);
    auto renewed_at = std::chrono::steady_clock::now();
    while (!WaitForStop(kSupervisionInterval)) {
      tenure.ThrowIfFailed();
      if (std::chrono::steady_clock::now() - renewed_at < options.shard_lease / 10) continue;
      renewed_at = std::chrono::steady_clock::now();
      if (!history::RenewLease(connection, options.name, options.shard_lease, *epochs))
        throw history::ShardsLost();
      slot_->loop.Turn([&] { slot_->lease_until = slot_->loop.Now() + options.shard_lease; });
      history::ForgetOldRequests(connection);
    }
  }
  history::EndLease(connection, options.name);
}

void Server::SetAbsence(const std::string& reason) {
  slot_->loop.Turn([&] {
    if (std::exchange(slot_->why_absent, reason) != reason) Log().warn("not serving: {}", reason);
  });
}

}  // namespace swarmflow::server
