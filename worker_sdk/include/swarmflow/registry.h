#pragma once

#include <functional>
#include <map>
#include <string>

#include "swarmflow/activity.h"
#include "swarmflow/descriptions.h"
#include "swarmflow/workflow.h"

namespace swarmflow {
namespace internal {

struct WorkflowFunction {
  std::function<Task<Payload>(WorkflowContext&, const Payload&)> run{};
  // `version` and `migrate` are empty unless the workflow has a Migration.
  std::string version{};
  std::function<Payload(const std::vector<HistoryEvent>&)> migrate{};
  bool pinned = false;
};
using WorkflowFunctions = std::map<std::string, WorkflowFunction, std::less<>>;

struct ActivityFunction {
  std::function<void(const std::shared_ptr<Attempt>&, const Payload&)> run{};
  bool blocks = false;
};

struct Functions {
  WorkflowFunctions workflows{};
  std::map<std::string, ActivityFunction, std::less<>> activities{};
};

}  // namespace internal

// Lets a workflow's code be replaced outright, with no Patched and no old branches. Each run records the
// version that it began with. A run of another version, or of none, is never replayed: it continues as new,
// with the input that `carry_over` makes of its history. Signals that it had not been shown carry over too.
// Until then, and if it has closed, its queries are answered as a run with that input would answer them.
template <class A>
struct Migration {
  std::string version{};
  A (*carry_over)(const std::vector<HistoryEvent>& history);
};

// Maps workflow and activity names to their code. Worker and TestEnvironment both derive from Registry, so
// one function can register your code with either. Registering a name twice throws std::invalid_argument.
class Registry {
 public:
  Registry() = default;

  // The input is taken by value, so that it lives in the coroutine's frame.
  template <class R, class... A>
  void Register(Workflow<R(A...)> workflow,
                std::type_identity_t<Task<R> (*)(WorkflowContext&, A...)> function) {
    AddWorkflow(workflow.name, {.run = Decoding(function)});
  }
  template <class R, class A>
  void Register(Workflow<R(A)> workflow, std::type_identity_t<Task<R> (*)(WorkflowContext&, A)> function,
                std::type_identity_t<Migration<A>> migration) {
    AddWorkflow(workflow.name,
                {Decoding(function), std::move(migration.version),
                 [carry_over = migration.carry_over](const std::vector<HistoryEvent>& history) {
                   return Encode(carry_over(history));
                 }});
  }

  // Keeps each run of a registered workflow on the build that it began on, with its queries and its
  // activities on the same queue. Its code can then change from one build to the next without Patched. A run
  // that continues as new goes to the current build. The worker must have a WorkerOptions::build_id.
  template <class Signature>
  void Pin(Workflow<Signature> workflow) {
    PinWorkflow(workflow.name);
  }

  // `function` runs on a thread of the worker's, several calls at once. It may be attempted more than
  // once for one activity. An exception fails the attempt.
  template <class R, class... A>
  void Register(Activity<R(A...)> activity,
                std::type_identity_t<std::function<R(ActivityContext&, A...)>> function) {
    auto run = [function = std::move(function)](const std::shared_ptr<internal::Attempt>& attempt,
                                                [[maybe_unused]] const Payload& input) {
      AsyncActivity<R> context(attempt);
      if constexpr (std::is_void_v<R>) {
        function(context, Decode<A>(input)...);
        context.Complete();
      } else {
        context.Complete(function(context, Decode<A>(input)...));
      }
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

  // For the SDK's use.
  [[nodiscard]] const internal::Functions& Registered() const { return functions_; }

 protected:
  explicit Registry(bool later_replaces) : later_replaces_(later_replaces) {}

 private:
  template <class R, class... A>
  static auto Decoding(Task<R> (*function)(WorkflowContext&, A...)) {
    return [function](WorkflowContext& context, [[maybe_unused]] const Payload& input) {
      return internal::EncodeResult(function(context, Decode<A>(input)...));
    };
  }

  void AddWorkflow(std::string_view name, internal::WorkflowFunction function);
  void PinWorkflow(std::string_view name);
  void AddActivity(std::string_view name, internal::ActivityFunction function);

  internal::Functions functions_;
  bool later_replaces_ = false;
};

}  // namespace swarmflow
