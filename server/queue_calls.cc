// The engine's calls that involve the matching service.
#include <cmath>

#include "history/calls.h"
#include "server/api/obstacles.h"
#include "server/api/queue_views.h"
#include "server/engine.h"

namespace swarmflow::server {
namespace {

using history::Rejected;
using history::ValidateName;
using history::ValidateNameIfSet;

pb::QueueStatusRequest AboutQueue(const std::string& space, const std::string& task_queue) {
  pb::QueueStatusRequest question;
  question.set_namespace_(space);
  question.set_task_queue(task_queue);
  return question;
}

Result<> ValidateSettings(const pb::UpdateTaskQueueRequest& request) {
  constexpr double kLowestRate = 1e-6;
  const pb::BuildRouting& builds = request.builds();
  if (builds.ramp_percent() > 100 || builds.ramp().empty() != (builds.ramp_percent() == 0))
    return Refuse(Code::kInvalidArgument, "a ramp needs a build, and a percentage from 1 to 100");
  if (!builds.ramp().empty() && (builds.current().empty() || builds.current() == builds.ramp()))
    return Refuse(Code::kInvalidArgument,
                  "a ramp needs another build to be current; promote the one that serves now first");
  if (const double rate = request.limits().per_second();
      !std::isfinite(rate) || (rate != 0 && rate < kLowestRate))
    return Refuse(Code::kInvalidArgument,
                  "the rate is {}, and must be at least {} a second, or 0 for no limit", rate, kLowestRate);
  return FirstError({ValidateName("the task queue", request.task_queue()),
                     ValidateNameIfSet("the build id", builds.current()),
                     ValidateNameIfSet("the build id", builds.ramp())});
}

}  // namespace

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
    std::set names = {result->run().task_queue()};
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

void Engine::AskMatching(const pb::QueueStatusRequest& question, Reply<pb::QueueStatus> reply) {
  std::vector<pb::QueueStatusRequest> questions;
  if (!question.task_queue().empty()) {
    questions.push_back(question);
  } else if (router_.View().Unowned(kMatching) > 0) {
    reply(std::unexpected(router_.ShardUnavailable(kMatching)));
    return;
  } else {
    for (const Member& member : router_.View().members) {
      const ShardLease& lease = member.shard_leases[kMatching];
      if (!lease.shards.empty()) questions.emplace_back(question).set_epoch(lease.epoch);
    }
  }
  AskQueues(questions, [name = question.task_queue(), reply = std::move(reply)](
                           const std::vector<Result<pb::QueueStatus>>& answers) mutable {
    Result<pb::QueueStatus> merged;
    for (const Result<pb::QueueStatus>& answer : answers) {
      if (!answer) merged = answer;
      if (merged) merged->MergeFrom(*answer);
    }
    if (merged && !name.empty())
      (*merged->add_queues() = merged->backlog()).mutable_settings()->set_task_queue(name);
    reply(std::move(merged));
  });
}

template <class T>
void Engine::ViewQueues(const pb::QueueStatusRequest& question, Reply<T> reply,
                        T (*view)(const pb::QueueStatus&, const StoredQueues&)) {
  // Matching is asked first, so that a task which ends meanwhile has its effects in the database.
  auto read = [weak = std::weak_ptr(self_), question, reply = std::move(reply),
               view](Result<pb::QueueStatus> live) mutable {
    const auto self = weak.lock();
    if (!live) reply(std::unexpected(live.error()));
    if (!live || !self) return;
    (*self)->catalog_.ReadQueues(question.namespace_(), question.task_queue(),
                                 [live = std::move(*live), reply = std::move(reply),
                                  view](const StoredQueues& stored) mutable { reply(view(live, stored)); });
  };
  AskMatching(question, Reply<pb::QueueStatus>(std::move(read)));
}

void Engine::FindUnservedRuns(const std::string& space, Reply<pb::UnservedRuns> reply) {
  pb::QueueStatusRequest question = AboutQueue(space, "");
  question.set_with_unserved(true);
  ViewQueues(question, std::move(reply), FindUnserved);
}

void Engine::Route(const pb::ListWorkersRequest& request, Reply<pb::ListWorkersResponse> reply) {
  auto list = [reply = std::move(reply)](Result<pb::QueueStatus> status) mutable {
    reply(status.transform([](pb::QueueStatus& all) {
      pb::ListWorkersResponse response;
      *response.mutable_workers() = std::move(*all.mutable_workers());
      return response;
    }));
  };
  AskMatching(AboutQueue(request.namespace_(), request.task_queue()),
              Reply<pb::QueueStatus>(std::move(list)));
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
  ViewQueues(
      AboutQueue(request.namespace_(), request.task_queue()), std::move(reply),
      +[](const pb::QueueStatus& live, const StoredQueues& stored) {
        return DescribeQueues(live, stored).front();
      });
}

void Engine::Route(const pb::ListTaskQueuesRequest& request, Reply<pb::ListTaskQueuesResponse> reply) {
  ViewQueues(
      AboutQueue(request.namespace_(), ""), std::move(reply),
      +[](const pb::QueueStatus& live, const StoredQueues& stored) {
        pb::ListTaskQueuesResponse response;
        for (pb::DescribeTaskQueueResponse& queue : DescribeQueues(live, stored))
          *response.add_queues() = std::move(queue);
        return response;
      });
}

void Engine::Route(const pb::UpdateTaskQueueRequest& request, Reply<pb::Empty> reply) {
  if (Rejected(reply, {ValidateSettings(request)})) return;
  pb::QueueStatusRequest order = AboutQueue(request.namespace_(), request.task_queue());
  *order.mutable_update() = request;
  router_.ToMatching(order, Reply<pb::QueueStatus>(
                                [reply = std::move(reply)](const Result<pb::QueueStatus>& status) mutable {
                                  reply(status.transform([](const pb::QueueStatus&) { return pb::Empty(); }));
                                }));
}

}  // namespace swarmflow::server
