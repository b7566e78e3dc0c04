#include "server/engine.h"

#include "common/text.h"
#include "history/calls.h"
#include "server/api/obstacles.h"

namespace swarmflow::server {
namespace {

using history::Rejected;
using history::ValidateName;

Result<> ValidateNamespace(const pb::Namespace& settings) {
  return FirstError({ValidateName("the namespace", settings.name()),
                     history::ValidateDuration("the retention", settings.retention_ms())});
}

pb::QueueStatusRequest AboutQueue(const std::string& space, const std::string& task_queue) {
  pb::QueueStatusRequest question;
  question.set_namespace_(space);
  question.set_task_queue(task_queue);
  return question;
}

void AddBacklog(pb::DescribeTaskQueueResponse::Backlog& to,
                const pb::DescribeTaskQueueResponse::Backlog& more) {
  if (to.tasks() == 0 || (more.tasks() > 0 && more.oldest_time_ms() < to.oldest_time_ms()))
    to.set_oldest_time_ms(more.oldest_time_ms());
  to.set_tasks(to.tasks() + more.tasks());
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

void Engine::AskQueues(const std::vector<pb::QueueStatusRequest>& questions,
                       Callback<std::vector<Result<pb::QueueStatus>>> done) {
  struct PendingAnswers {
    ~PendingAnswers() { done(std::move(answers)); }

    std::vector<Result<pb::QueueStatus>> answers;
    Callback<std::vector<Result<pb::QueueStatus>>> done;
  };
  const auto gathering = std::make_shared<PendingAnswers>(
      std::vector<Result<pb::QueueStatus>>(questions.size()), std::move(done));
  for (std::size_t i = 0; i < questions.size(); ++i) {
    router_.ToMatching(questions[i], Reply<pb::QueueStatus>([gathering, i](Result<pb::QueueStatus> answer) {
                         gathering->answers[i] = std::move(answer);
                       }));
  }
}

void Engine::Route(const pb::DescribeWorkflowRequest& request, Reply<pb::DescribeWorkflowResponse> reply) {
  auto explain = [weak = std::weak_ptr(self_), space = request.namespace_(),
                  reply = std::move(reply)](Result<pb::DescribeWorkflowResponse> result) mutable {
    const auto self = weak.lock();
    if (!self || !result) {
      reply(std::move(result));
      return;
    }
    std::set<std::string> names;
    for (const pb::PendingTask& task : result->pending()) names.insert(task.task_queue());
    std::vector<pb::QueueStatusRequest> questions;
    for (const std::string& name : names) questions.push_back(AboutQueue(space, name));
    (*self)->AskQueues(questions,
                       [names, now = (*self)->loop_.Now(), result = std::move(result),
                        reply = std::move(reply)](std::vector<Result<pb::QueueStatus>> answers) mutable {
                         AddObstacles(*result, {std::from_range, std::views::zip(names, answers)}, now);
                         reply(std::move(result));
                       });
  };
  router_.ToHistory(request, Reply<pb::DescribeWorkflowResponse>(std::move(explain)));
}

void Engine::Route(const pb::ListWorkersRequest& request, Reply<pb::ListWorkersResponse> reply) {
  std::vector questions = {AboutQueue(request.namespace_(), request.task_queue())};
  if (request.task_queue().empty()) {
    if (router_.View().Unowned(kMatching) > 0) {
      reply(std::unexpected(router_.ShardUnavailable(kMatching)));
      return;
    }
    questions.clear();
    for (const Member& member : router_.View().members) {
      if (member.shard_leases[kMatching].shards.empty()) continue;
      questions.emplace_back(AboutQueue(request.namespace_(), ""))
          .set_epoch(member.shard_leases[kMatching].epoch);
    }
  }
  AskQueues(questions,
            [reply = std::move(reply)](const std::vector<Result<pb::QueueStatus>>& answers) mutable {
              Result<pb::ListWorkersResponse> list;
              for (const Result<pb::QueueStatus>& answer : answers) {
                if (!answer) list = std::unexpected(answer.error());
                if (list) list->mutable_workers()->MergeFrom(answer->workers());
              }
              reply(std::move(list));
            });
}

void Engine::Route(const pb::DrainWorkerRequest& request, Reply<pb::Empty> reply) {
  if (Rejected(reply, {ValidateName("the task queue", request.task_queue())})) return;
  pb::QueueStatusRequest order = AboutQueue(request.namespace_(), request.task_queue());
  order.set_stop_session(request.session());
  auto answer = [session = request.session(),
                 reply = std::move(reply)](Result<pb::QueueStatus> status) mutable {
    const auto meant = [&](const pb::WorkerStatus& worker) {
      return worker.registration().session() == session;
    };
    if (status && std::ranges::none_of(status->workers(), meant))
      status = Refuse(Code::kNotFound,
                      "that worker is not connected; `swarmctl worker list` shows those that are");
    reply(status.transform([](const pb::QueueStatus&) { return pb::Empty(); }));
  };
  router_.ToMatching(order, Reply<pb::QueueStatus>(std::move(answer)));
}

void Engine::Route(const pb::DescribeTaskQueueRequest& request, Reply<pb::DescribeTaskQueueResponse> reply) {
  if (Rejected(reply, {ValidateName("the task queue", request.task_queue())})) return;
  catalog_.CountParked(
      request.namespace_(), request.task_queue(),
      [this, request, reply = std::move(reply)](pb::DescribeTaskQueueResponse parked) mutable {
        auto add = [parked = std::move(parked),
                    reply = std::move(reply)](Result<pb::QueueStatus> status) mutable {
          reply(status.transform([&](pb::QueueStatus& held) {
            AddBacklog(*held.mutable_backlog()->mutable_workflows(), parked.workflows());
            AddBacklog(*held.mutable_backlog()->mutable_activities(), parked.activities());
            return held.backlog();
          }));
        };
        router_.ToMatching(AboutQueue(request.namespace_(), request.task_queue()),
                           Reply<pb::QueueStatus>(std::move(add)));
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
