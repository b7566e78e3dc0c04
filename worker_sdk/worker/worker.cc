#include "swarmflow/worker.h"

#include <unistd.h>

#include <thread>

#include "common/loop/threaded_loop.h"
#include "common/net/metrics_server.h"
#include "common/program/stop_signal.h"
#include "common/text.h"
#include "worker_sdk/worker/local_attempts.h"
#include "worker_sdk/worker/worker_session.h"
#include "worker_sdk/worker/workflow_threads.h"

namespace swarmflow {
namespace {

pb::Registration RegistrationOf(const WorkerOptions& options, const internal::Functions& functions,
                                const std::string& space) {
  for (const auto& [type, function] : functions.workflows) {
    if (function.pinned && options.build_id.empty())
      throw std::invalid_argument(
          std::format("workflow '{}' is pinned, so set WorkerOptions::build_id", type));
  }
  pb::Registration registration;
  registration.set_namespace_(space);
  registration.set_name(
      ValidUtf8(options.name.empty() ? std::format("{}:{}", HostName(), getpid()) : options.name));
  registration.set_task_queue(ValidUtf8(options.task_queue));
  registration.set_build_id(ValidUtf8(options.build_id));
  registration.set_workflow_slots(functions.workflows.empty() ? 0 : options.workflow_slots);
  registration.set_activity_slots(functions.activities.empty() ? 0 : options.activity_slots);
  for (const auto& [key, value] : options.labels)
    (*registration.mutable_labels())[ValidUtf8(key)] = ValidUtf8(value);
  for (const std::string& type : functions.workflows | std::views::keys)
    registration.add_workflow_types(ValidUtf8(type));
  for (const std::string& type : functions.activities | std::views::keys)
    registration.add_activity_types(ValidUtf8(type));
  return registration;
}

}  // namespace

void Worker::Run(const std::stop_token& stop) {
  const auto* clients = dynamic_cast<internal::GrpcConnection*>(client_.connection_.get());
  if (clients == nullptr)
    throw std::invalid_argument("a TestEnvironment is its own worker; register the code with it");
  internal::GrpcConnection connection(clients->WorkersOptions());
  pb::Registration registration = RegistrationOf(options_, Registered(), connection.Namespace());
  const std::shared_ptr<void> metrics = options_.metrics_address.empty()
                                            ? nullptr
                                            : ServeMetrics(options_.metrics_address, options_.public_metrics,
                                                           "metrics_address", "public_metrics");

  std::stop_source ended;
  internal::WorkflowCache cache(
      Registered().workflows, {options_.cached_runs, registration.build_id(), connection.GetInterceptors()},
      [&](const pb::TaskToken& token, std::int64_t after) {
        pb::GetHistoryRequest request;
        request.set_workflow_id(token.workflow_id());
        request.set_run_id(token.run_id());
        request.set_after_event_id(after);
        return std::move(*connection.Call(request, ended.get_token()).mutable_events());
      });
  const auto tasks = std::make_shared<internal::HeldTasks>(connection.Codec());
  const auto run_on = [&](internal::ThreadPool& threads, const internal::ActivityFunction& function,
                          std::shared_ptr<internal::Attempt> attempt) {
    auto run = [&function, &connection, attempt = std::move(attempt)] {
      internal::RunAttempt(function, attempt, connection.GetInterceptors());
    };
    if (function.blocks) {
      threads.Submit(std::move(run));
    } else {
      run();
    }
  };
  // Local attempts have threads of their own, so that long activities hold up no workflow task.
  internal::ThreadPool activity_threads(std::max(options_.activity_slots, 1U));
  internal::ThreadPool local_threads(std::max(options_.activity_slots, 1U));
  ThreadedLoop timers;
  const internal::LocalExecutor local{
      .run = std::bind_front(run_on, std::ref(local_threads)), .after = [&](Duration delay, Callback<> work) {
        timers.Turn([&] { timers.At(timers.Now() + delay, std::move(work)); });
      }};
  internal::WorkflowThreads workflow_threads(
      cache, *tasks, options_.blocked_after, [&](internal::DoneTask done) {
        internal::ReportWithLocalAttempts(std::move(done), Registered(), tasks, local);
      });

  const auto handle = [&](pb::Task task, std::stop_token canceled) {
    if (task.has_workflow()) {
      workflow_threads.Submit(std::move(task));
      return;
    }
    auto attempt = std::make_shared<internal::Attempt>(tasks, std::move(task), std::move(canceled));
    if (const internal::ActivityFunction* function = internal::FindActivity(Registered(), *attempt))
      run_on(activity_threads, *function, std::move(attempt));
  };
  std::stop_source asked;
  std::stop_source stopping;
  std::jthread farewell;
  const std::stop_callback on_asked(asked.get_token(), [&] {
    farewell = std::jthread([&] {
      if (options_.before_stop) options_.before_stop();
      stopping.request_stop();
    });
  });
  const std::stop_callback on_stop(stop, [&] { asked.request_stop(); });
  internal::WorkerSession(connection, std::move(registration), *tasks, handle, asked)
      .Run(stopping.get_token(), options_.shutdown_grace);
  ended.request_stop();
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
