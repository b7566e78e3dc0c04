#pragma once

#include <functional>
#include <map>
#include <memory>
#include <stop_token>
#include <string>

#include "swarmflow/activity.h"
#include "swarmflow/client.h"
#include "swarmflow/workflow.h"

namespace swarmflow {

struct WorkerOptions {
  // Every worker of a queue that registers any workflow should register all of that queue's
  // workflows, and likewise its activities.
  std::string task_queue;
  // For people to read. Empty means HOST:PID.
  std::string name;
  // Shown by Client::Workers.
  std::map<std::string, std::string> labels;
  // How many activities it takes from the queue at once, and the most threads that it runs them on.
  std::uint32_t activity_slots = 100;
  // How many runs are kept in memory between tasks. With 0, every task replays its run's whole history.
  std::size_t cached_runs = 1000;
};

namespace internal {

using WorkflowFunction = std::function<Task<Payload>(WorkflowContext&, const Payload&)>;

struct ActivityFunction {
  std::function<void(const std::shared_ptr<Attempt>&, const Payload&)> run;
  bool blocks = false;
};

using WorkflowFunctions = std::map<std::string, WorkflowFunction, std::less<>>;

template <class R>
Task<Payload> EncodeResult(Task<R> task) {
  if constexpr (std::is_void_v<R>) {
    co_await std::move(task);
    co_return Payload();
  } else {
    co_return Encode<R>(co_await std::move(task));
  }
}

}  // namespace internal

// Runs workflows and activities for one task queue. Register everything, then call Run.
class Worker {
 public:
  Worker(Client client, WorkerOptions options) : client_(std::move(client)), options_(std::move(options)) {}

  // The input is taken by value, so that it lives in the coroutine's frame.
  template <class R, class... A>
  void Register(Workflow<R(A...)> workflow,
                std::type_identity_t<Task<R> (*)(WorkflowContext&, A...)> function) {
    AddWorkflow(workflow.name, [function](WorkflowContext& context, [[maybe_unused]] const Payload& input) {
      return internal::EncodeResult(function(context, Decode<A>(input)...));
    });
  }

  // `function` runs on a thread of the worker's, several calls at once. It may be attempted more than
  // once for one activity. An exception fails the attempt.
  template <class R, class... A>
  void Register(Activity<R(A...)> activity,
                std::type_identity_t<std::function<R(ActivityContext&, A...)>> function) {
    auto run = [function = std::move(function)](const std::shared_ptr<internal::Attempt>& attempt,
                                                [[maybe_unused]] const Payload& input) {
      AsyncActivity<Payload> context(attempt);
      context.Complete(internal::EncodeCall<R>([&] { return function(context, Decode<A>(input)...); }));
    };
    AddActivity(activity.name, {.run = std::move(run), .blocks = true});
  }

  // `function` runs on the thread that receives tasks, in their order. It must hand the attempt on and
  // return at once.
  template <class R, class... A>
  void RegisterAsync(Activity<R(A...)> activity,
                     std::type_identity_t<std::function<void(AsyncActivity<R>, A...)>> function) {
    auto run = [function = std::move(function)](const std::shared_ptr<internal::Attempt>& attempt,
                                                [[maybe_unused]] const Payload& input) {
      function(AsyncActivity<R>(attempt), Decode<A>(input)...);
    };
    AddActivity(activity.name, {.run = std::move(run), .blocks = false});
  }

  // Serves until a stop is requested, reconnecting for as long as it takes. It then gives its tasks back
  // to the server, asks its activities to stop, and waits for those that have threads. Throws RpcError
  // if the server refuses the worker, as for an unknown namespace.
  void Run(const std::stop_token& stop);

  // The same, until SIGINT or SIGTERM.
  void Run();

 private:
  void AddWorkflow(std::string_view name, internal::WorkflowFunction function);
  void AddActivity(std::string_view name, internal::ActivityFunction function);

  Client client_;
  WorkerOptions options_;
  internal::WorkflowFunctions workflows_;
  std::map<std::string, internal::ActivityFunction, std::less<>> activities_;
};

}  // namespace swarmflow
