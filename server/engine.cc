#include "server/engine.h"

#include "common/text.h"
#include "history/calls.h"
#include "server/obstacles.h"

namespace swarmflow::server {
namespace {

using history::Rejected;
using history::ValidateName;

constexpr Duration kRetentionInterval{1000};
constexpr std::size_t kMaxRegistrationBytes = 65'536;

Result<> ValidateNamespace(const pb::Namespace& settings) {
  return FirstError({ValidateName("the namespace", settings.name()),
                     history::ValidateDuration("the retention", settings.retention_ms())});
}

}  // namespace

Engine::Engine(Loop& loop, history::Store& store, Catalog& catalog, const EngineOptions& options)
    : loop_(loop),
      catalog_(catalog),
      history_(loop, store, options.history),
      matching_(loop, history_.GetTaskSource(), catalog, options.worker_lease, catalog.StoredSessions()),
      retention_(loop) {}

void Engine::StartHousekeeping() {
  matching_.Open();
  ExpireAfter("");
}

void Engine::ExpireAfter(const std::string& name) {
  const auto& namespaces = catalog_.Namespaces();
  const auto next = std::find_if(namespaces.upper_bound(name), namespaces.end(),
                                 [](const auto& entry) { return entry.second.retention_ms() > 0; });
  if (next == namespaces.end()) {
    retention_.Set(loop_.Now() + kRetentionInterval, [this] { ExpireAfter(""); });
  } else {
    history_.Expire(next->first, loop_.Now() - Duration(next->second.retention_ms()),
                    [this, done = next->first] { ExpireAfter(done); });
  }
}

Result<> Engine::CheckNamespace(const std::string& name) const {
  if (catalog_.Namespaces().contains(name)) return {};
  return Refuse(Code::kNotFound, "there is no namespace '{}'; `swarmctl namespace create` makes one",
                Abbreviate(name, kMaxNameBytes));
}

void Engine::Connect(std::shared_ptr<matching::Link> link, pb::Hello hello) {
  const pb::Registration& worker = hello.registration();
  const Result<> valid =
      FirstError({worker.session() != 0 ? Result<>()
                                        : Refuse(Code::kInvalidArgument,
                                                 "a stream must begin with a Hello that names a session"),
                  CheckNamespace(worker.namespace_()), ValidateName("the worker's name", worker.name()),
                  ValidateName("the task queue", worker.task_queue()),
                  history::ValidateSize("the registration", worker.ByteSizeLong(), kMaxRegistrationBytes)});
  if (valid) {
    matching_.Connect(std::move(link), std::move(hello));
  } else {
    link->Close(valid.error());
  }
}

void Engine::Route(const pb::DescribeWorkflowRequest& request, Reply<pb::DescribeWorkflowResponse> reply) {
  auto explain = [this, space = request.namespace_(),
                  reply = std::move(reply)](Result<pb::DescribeWorkflowResponse> result) mutable {
    if (result) AddObstacles(*result, space, matching_, loop_.Now());
    reply(std::move(result));
  };
  history_.Handle(request, Reply<pb::DescribeWorkflowResponse>(std::move(explain)));
}

void Engine::Route(const pb::ListWorkersRequest& request, Reply<pb::ListWorkersResponse> reply) {
  pb::ListWorkersResponse list;
  for (pb::WorkerStatus& worker : matching_.Workers(request.namespace_(), request.task_queue()))
    *list.add_workers() = std::move(worker);
  reply(std::move(list));
}

void Engine::Route(const pb::DescribeTaskQueueRequest& request, Reply<pb::DescribeTaskQueueResponse> reply) {
  pb::DescribeTaskQueueResponse queue;
  *queue.mutable_workflows() =
      matching_.Queues().Describe(request.namespace_(), request.task_queue(), /*workflow=*/true);
  *queue.mutable_activities() =
      matching_.Queues().Describe(request.namespace_(), request.task_queue(), /*workflow=*/false);
  reply(std::move(queue));
}

void Engine::Route(const pb::CreateNamespaceRequest& request, Reply<pb::Empty> reply) {
  if (Rejected(reply, {ValidateNamespace(request.settings())})) return;
  catalog_.SaveNamespace(
      request.settings(), /*replace=*/false,
      [this, asked = request.settings(), reply = std::move(reply)] mutable {
        if (catalog_.Namespaces().at(asked.name()).retention_ms() == asked.retention_ms()) {
          reply({});
        } else {
          reply(Refuse(Code::kAlreadyExists,
                       "namespace '{}' exists with another retention; `swarmctl namespace update` changes it",
                       asked.name()));
        }
      });
}

void Engine::Route(const pb::UpdateNamespaceRequest& request, Reply<pb::Empty> reply) {
  if (Rejected(reply, {ValidateNamespace(request.settings()), CheckNamespace(request.settings().name())}))
    return;
  catalog_.SaveNamespace(request.settings(), /*replace=*/true,
                         [reply = std::move(reply)] mutable { reply({}); });
}

void Engine::Route(const pb::ListNamespacesRequest& /*request*/, Reply<pb::ListNamespacesResponse> reply) {
  pb::ListNamespacesResponse list;
  for (const auto& [name, settings] : catalog_.Namespaces()) *list.add_namespaces() = settings;
  reply(std::move(list));
}

void Engine::Route(const pb::CheckHealthRequest& /*request*/, Reply<pb::CheckHealthResponse> reply) {
  pb::CheckHealthResponse health;
  health.set_version(SWARMFLOW_VERSION);
  reply(std::move(health));
}

}  // namespace swarmflow::server
