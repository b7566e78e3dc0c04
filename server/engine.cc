#include "server/engine.h"

#include "common/text.h"
#include "history/calls.h"

namespace swarmflow::server {
namespace {

using history::Rejected;
using history::ValidateName;

Result<> ValidateNamespace(const pb::Namespace& settings) {
  return FirstError({ValidateName("the namespace", settings.name()),
                     history::ValidateDuration("the retention", settings.retention_ms())});
}

}  // namespace

void Engine::ApplyRetention() {
  if (!retention_.expired()) return;
  auto under_way = std::make_shared<bool>();
  retention_ = under_way;
  catalog_.ReadNamespaces([this, under_way](Catalog::Namespaces all) {
    std::erase_if(all, [](const auto& entry) { return entry.second.retention_ms() == 0; });
    Expire(std::move(all), under_way);
  });
}

void Engine::Expire(Catalog::Namespaces left, std::shared_ptr<void> under_way) {
  if (left.empty() || router_.History() == nullptr) return;
  const pb::Namespace next = std::move(left.extract(left.begin()).mapped());
  router_.History()->Service().Expire(
      next.name(), loop_.Now() - Duration(next.retention_ms()),
      [this, left = std::move(left), under_way = std::move(under_way)] mutable {
        Expire(std::move(left), std::move(under_way));
      });
}

void Engine::FindNamespace(const std::string& name, Callback<Result<>> done) {
  if (namespaces_.contains(name)) {
    done({});
    return;
  }
  catalog_.ReadNamespaces([this, name, done = std::move(done)](const Catalog::Namespaces& all) mutable {
    namespaces_.insert_range(all | std::views::keys);
    done(all.contains(name)
             ? Result<>()
             : Refuse(Code::kNotFound, "there is no namespace '{}'; `swarmctl namespace create` makes one",
                      Abbreviate(name, kMaxNameBytes)));
  });
}

void Engine::Route(const pb::CreateNamespaceRequest& request, Reply<pb::Empty> reply) {
  if (Rejected(reply, {ValidateNamespace(request.settings())})) return;
  catalog_.SaveNamespace(request.settings(), /*replace=*/false, [] {});
  catalog_.ReadNamespaces(
      [asked = request.settings(), reply = std::move(reply)](const Catalog::Namespaces& all) mutable {
        if (all.at(asked.name()).retention_ms() == asked.retention_ms()) {
          reply({});
        } else {
          reply(Refuse(Code::kAlreadyExists,
                       "namespace '{}' exists with another retention; `swarmctl namespace update` changes it",
                       asked.name()));
        }
      });
}

void Engine::Route(const pb::UpdateNamespaceRequest& request, Reply<pb::Empty> reply) {
  if (Rejected(reply, {ValidateNamespace(request.settings())})) return;
  FindNamespace(request.settings().name(), [this, request, reply = std::move(reply)](Result<> known) mutable {
    if (Rejected(reply, {std::move(known)})) return;
    catalog_.SaveNamespace(request.settings(), /*replace=*/true,
                           [reply = std::move(reply)] mutable { reply({}); });
  });
}

void Engine::Route(const pb::ListNamespacesRequest& /*request*/, Reply<pb::ListNamespacesResponse> reply) {
  catalog_.ReadNamespaces([reply = std::move(reply)](const Catalog::Namespaces& all) mutable {
    pb::ListNamespacesResponse list;
    for (const auto& [name, settings] : all) *list.add_namespaces() = settings;
    reply(std::move(list));
  });
}

void Engine::Route(const pb::DescribeClusterRequest& /*request*/, Reply<pb::DescribeClusterResponse> reply) {
  pb::DescribeClusterResponse cluster;
  cluster.set_shards(router_.View().shard_count);
  cluster.set_schema_version(router_.View().schema_version);
  for (const Member& member : router_.View().members) {
    pb::DescribeClusterResponse::Server& server = *cluster.add_servers();
    server.set_name(member.name);
    server.set_address(member.address);
    server.set_version(member.version);
    server.set_on_probation(member.on_probation);
    server.set_start_time_ms(ToMillis(member.started_at));
    for (const Role role : kRoles) {
      if (member.offers[role]) server.add_services(kRoleNames[role]);
    }
    server.set_history_shards(static_cast<std::uint32_t>(member.shard_leases[kHistory].shards.size()));
    server.set_matching_shards(static_cast<std::uint32_t>(member.shard_leases[kMatching].shards.size()));
  }
  reply(std::move(cluster));
}

void Engine::Route(const pb::CheckHealthRequest& request, Reply<pb::CheckHealthResponse> reply) {
  for (const Role role : kRoles) {
    if (request.this_server() || (router_.View().Unowned(role) == 0 && !router_.Loading(role))) continue;
    reply(std::unexpected(router_.ShardUnavailable(role)));
    return;
  }
  pb::CheckHealthResponse health;
  health.set_version(SWARMFLOW_VERSION);
  reply(std::move(health));
}

}  // namespace swarmflow::server
