#include "server/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>

#include "common/log.h"
#include "common/net/rpc.h"
#include "common/program/stop_signal.h"
#include "history/postgres/schema.h"
#include "server/api/api.h"
#include "server/cluster/cluster_session.h"
#include "server/cluster/grpc_network.h"
#include "server/web/web_server.h"

namespace swarmflow::server {
namespace {

// How soon a server learns that another has come or gone.
constexpr Duration kReconcileInterval{200};
constexpr Duration kReconnectInterval{200};

}  // namespace

struct Server::Parts {
  explicit Parts(ListenOptions& options)
      : admission(options.max_calls),
        interceptor{slot, options.access, admission},
        network(MakeGrpcNetwork(slot.loop, options.credentials)),
        api(MakeApi(interceptor)),
        peers(MakePeersApi(slot, options.access)) {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc.emplace(options.address, std::vector{api.get(), peers.get()}, options.credentials, options.callers);
    SetServing(false);
  }

  void SetServing(bool serving) const {
    for (const char* service : {"", "swarmflow.v1.Engine"})
      grpc->Grpc().GetHealthCheckService()->SetServingStatus(service, serving);
  }

  EngineSlot slot;
  Admission admission;
  CallInterceptor interceptor;
  std::unique_ptr<Network> network;
  std::unique_ptr<grpc::Service> api;
  std::unique_ptr<grpc::Service> peers;
  std::optional<RpcServer> grpc;
  std::optional<WebServer> web;
};

Server::Server(ListenOptions options)
    : options_(std::move(options)), parts_(std::make_unique<Parts>(options_)) {}

Server::~Server() { parts_->grpc->Shutdown(std::chrono::milliseconds(100)); }

std::string Server::ServePage(const Address& address) {
  const std::string& url = parts_->web.emplace(parts_->interceptor, options_, address).Url();
  Log().info("the web page is at {}", url);
  return url;
}

void Server::Serve(const ServeOptions& options) {
  {
    history::Connection first = history::ConnectOrExplain(options.database_url);
    history::CheckSchema(first, options.shard_count);
  }
  Log().info("listening on {}", ListeningOn().ToString());
  Membership membership({options.name, options.address, SWARMFLOW_VERSION, WallClock(), options.offers},
                        options.shard_lease);
  for (Duration pause{0}; !WaitForStop(pause); pause = kReconnectInterval) {
    try {
      if (options.revive_database) options.revive_database();
      history::Connection connection(options.database_url);
      history::CheckSchema(connection, options.shard_count);
      if (!membership.Join(connection)) {
        SetUnavailable(
            std::format("another server has taken the name {}; give each its own --advertise", options.name));
        continue;
      }
      {
        ClusterSession session(parts_->slot, *parts_->network, options, membership, connection);
        session.Reconcile();
        parts_->SetServing(true);
        while (!WaitForStop(kReconcileInterval)) session.Reconcile();
      }
      SetUnavailable("it is stopping");
      membership.Leave(connection);
    } catch (const history::SchemaError&) {
      throw;
    } catch (const std::exception& error) {
      const std::string_view message = error.what();
      SetUnavailable(std::format("its database failed: {}", message.substr(0, message.find('\n'))));
    }
  }
}

void Server::SetUnavailable(const std::string& reason) {
  parts_->SetServing(false);
  parts_->slot.loop.Turn([&] {
    if (std::exchange(parts_->slot.why_unavailable, reason) != reason) Log().warn("not serving: {}", reason);
  });
}

}  // namespace swarmflow::server
