#pragma once

#include "tests/simulation/checker.h"
#include "tests/simulation/cluster/wires.h"

namespace swarmflow::simulation {

inline constexpr int kJobCount = 10;
inline constexpr int kCallSpanMillis = 7000;

template <class Request>
Request RequestTo(const std::string& workflow_id) {
  Request request;
  request.set_namespace_("default");
  request.set_workflow_id(workflow_id);
  return request;
}

// Whether a long poll ran out.
template <class Response>
bool SaysAskAgain(const Response& response) {
  if constexpr (std::is_same_v<Response, pb::UpdateWorkflowResponse>) return !response.has_outcome();
  if constexpr (std::is_same_v<Response, pb::AwaitWorkflowResponse>) return !response.has_closing_event();
  return false;
}

inline bool WorthRepeating(const Error& error) {
  return IsTransient(error) || error.message.starts_with("no worker answered the query") ||
         error.message.starts_with("the worker was lost twice");
}

// A process that calls the API.
class Caller {
 public:
  // Gives up every call, so that the world can run out.
  void Stop() { stopped_ = true; }
  [[nodiscard]] bool Idle() const { return busy_ == 0; }

 protected:
  Caller(World& world, Wires& wires, Checker& checker)
      : world_(world),
        checker_(checker),
        task_timeout_(world.OneIn(3) ? Duration(1200) : std::chrono::hours(1)),
        wires_(wires),
        process_(world, "clients") {}

  // Repeats the call, at any server, until it has an answer.
  template <class Response, class Request>
  void Ask(const Request& request, std::function<void(const Response&)> then, bool may_be_refused = false);
  // The same, and now and then makes the call once more, which must give the same answer.
  template <class Response, class Request>
  void Mutate(const Request& request, const std::function<void(const Response&)>& then);
  void Later(Duration delay, Callback<> work) {
    ++busy_;
    process_.After(delay, [this, work = std::move(work)] mutable {
      --busy_;
      if (!stopped_) work();
    });
  }
  void StartWorkflow(const std::string& id, std::string_view type, const Payload& input,
                     std::function<void()> then);

  // NOLINTBEGIN(readability-identifier-naming): the subclasses use these as their own.
  World& world_;
  Checker& checker_;
  const Duration task_timeout_;
  // NOLINTEND(readability-identifier-naming)

 private:
  Wires& wires_;
  Process process_;
  int busy_ = 0;  // Calls that are planned or under way.
  bool stopped_ = false;
};

template <class Response, class Request>
void Caller::Ask(const Request& request, std::function<void(const Response&)> then, bool may_be_refused) {
  const auto serve = [request](server::Engine& engine, Reply<pb::RelayedAnswer> back) {
    engine.Handle(request, Reply<Response>([back = std::move(back)](const Result<Response>& result) mutable {
                    back(result.transform([](const Response& response) {
                      pb::RelayedAnswer answer;
                      answer.set_response(response.SerializeAsString());
                      return answer;
                    }));
                  }));
  };
  auto on_answer = [this, request, then = std::move(then),
                    may_be_refused](const Result<pb::RelayedAnswer>& answer) {
    --busy_;
    world_.Trace(answer ? answer->response() : answer.error().message);
    if (Response response;
        answer && response.ParseFromString(answer->response()) && !SaysAskAgain(response)) {
      then(response);
    } else if (answer || WorthRepeating(answer.error())) {
      Later(world_.Millis(10, 300),
            [this, request, then, may_be_refused] { Ask<Response>(request, then, may_be_refused); });
    } else if (!may_be_refused) {
      world_.Violate(std::format("a {} ({}) was refused: {}", request.GetTypeName(),
                                 request.ShortDebugString(), answer.error().message));
    }
  };
  ++busy_;
  wires_.Call(process_, wires_.AnyServer(), serve, Reply<pb::RelayedAnswer>(std::move(on_answer)));
}

template <class Response, class Request>
void Caller::Mutate(const Request& request, const std::function<void(const Response&)>& then) {
  Ask<Response>(request, [this, request, then](const Response& first) {
    then(first);
    if (!world_.OneIn(4)) return;
    Later(world_.Millis(0, 2000), [this, request, first] {
      Ask<Response>(request, [this, request, first](const Response& second) {
        world_.Expect(first.SerializeAsString() == second.SerializeAsString(),
                      "a repeated {} ({}) got another answer", request.GetTypeName(),
                      request.ShortDebugString());
      });
    });
  });
}

inline void Caller::StartWorkflow(const std::string& id, std::string_view type, const Payload& input,
                                  std::function<void()> then) {
  auto request = RequestTo<pb::StartWorkflowRequest>(id);
  request.set_request_id("start-" + id);
  pb::WorkflowSpec& spec = *request.mutable_spec();
  spec.set_workflow_type(type);
  spec.set_task_queue(world_.Pick(kQueues));
  spec.mutable_input()->set_data(input.data);
  spec.set_task_timeout_ms(task_timeout_.count());
  spec.mutable_priority()->set_fairness_key(std::string(world_.Between(0, 2), 'k'));
  Mutate<pb::RunReference>(request, [this, id, then = std::move(then)](const pb::RunReference& run) {
    checker_.OnAcknowledged(history::CallKey({"default", id}, "start-" + id));
    world_.Expect(run.started(), "{} was started by another call", id);
    then();
  });
}

}  // namespace swarmflow::simulation
