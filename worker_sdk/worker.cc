#include "swarmflow/worker.h"

#include <unistd.h>

#include "common/stop_signal.h"
#include "common/text.h"
#include "worker_sdk/attempt.h"
#include "worker_sdk/convert.h"
#include "worker_sdk/thread_pool.h"
#include "worker_sdk/workflow_cache.h"

namespace swarmflow {
namespace {

// Tasks are done one at a time. Holding many lets the server send, and commit, them in batches.
constexpr std::uint32_t kWorkflowSlots = 128;

template <class Map>
void AddOnce(Map& functions, std::string_view name, typename Map::mapped_type function) {
  if (!functions.emplace(name, std::move(function)).second) {
    throw std::invalid_argument(std::format("'{}' is registered twice", name));
  }
}

void RunAttempt(const internal::ActivityFunction& function,
                const std::shared_ptr<internal::Attempt>& attempt) {
  try {
    ActivityContext(attempt).ThrowIfCanceled();
    function.run(attempt, internal::FromProto(attempt->Body().input()));
  } catch (...) {
    attempt->Fail(internal::ToProto(std::current_exception()));
  }
}

}  // namespace

void Worker::AddWorkflow(std::string_view name, internal::WorkflowFunction function) {
  AddOnce(workflows_, name, std::move(function));
}

void Worker::AddActivity(std::string_view name, internal::ActivityFunction function) {
  AddOnce(activities_, name, std::move(function));
}

void Worker::Run(const std::stop_token& stop) {
  internal::Connection& connection = *client_.connection_;
  pb::Registration registration;
  registration.set_namespace_(connection.Namespace());
  registration.set_name(
      ValidUtf8(options_.name.empty() ? std::format("{}:{}", HostName(), getpid()) : options_.name));
  registration.set_task_queue(ValidUtf8(options_.task_queue));
  registration.set_workflow_slots(workflows_.empty() ? 0 : kWorkflowSlots);
  registration.set_activity_slots(activities_.empty() ? 0 : options_.activity_slots);
  for (const auto& [key, value] : options_.labels)
    (*registration.mutable_labels())[ValidUtf8(key)] = ValidUtf8(value);
  const auto session = std::make_shared<internal::WorkerSession>(client_.connection_, registration);

  internal::WorkflowCache cache(
      workflows_, options_.cached_runs, [&](const pb::TaskToken& token, std::int64_t after) {
        pb::GetHistoryRequest request;
        request.set_workflow_id(token.workflow_id());
        request.set_run_id(token.run_id());
        request.set_after_event_id(after);
        return std::move(
            *connection.Call(&internal::Connection::Stub::GetHistory, request, stop).mutable_events());
      });
  internal::ThreadPool workflow_thread(1);
  internal::ThreadPool activity_threads(std::max(options_.activity_slots, 1U));

  session->Run(stop, [&](pb::Task task, std::stop_token canceled) {
    if (task.has_workflow()) {
      workflow_thread.Submit([&, task = std::move(task)] { session->Report(cache.Execute(task)); });
      return;
    }
    auto attempt = std::make_shared<internal::Attempt>(session, std::move(task), std::move(canceled));
    const std::string& type = attempt->Body().activity_type();
    const auto found = activities_.find(type);
    if (found == activities_.end()) {
      attempt->Fail(
          MakeFailure(pb::Failure::APPLICATION, "UnknownActivity",
                      std::format("worker {} has no activity type '{}'", registration.name(), type)));
    } else if (found->second.blocks) {
      activity_threads.Submit(
          [&function = found->second, attempt = std::move(attempt)] { RunAttempt(function, attempt); });
    } else {
      RunAttempt(found->second, attempt);
    }
  });
}

void Worker::Run() {
  CatchStopSignals();
  std::stop_source source;
  const std::jthread watcher([&](const std::stop_token& done) {
    while (!done.stop_requested() && !WaitForStop(Duration(100))) {
    }
    source.request_stop();
  });
  Run(source.get_token());
}

}  // namespace swarmflow
