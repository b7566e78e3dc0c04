#include "history/service.h"

#include <charconv>

#include "history/machine/describe.h"
#include "history/machine/lifecycle.h"
#include "history/machine/validate.h"

namespace swarmflow::history {
namespace {

constexpr Duration kLongPoll = std::chrono::seconds(10);
constexpr std::uint32_t kDefaultPageSize = 100;
constexpr std::uint32_t kMaxPageSize = 1000;

template <class Request>
WorkflowKey KeyOf(const Request& request) {
  return {request.namespace_(), request.workflow_id()};
}

// Answers with the first error, if there is one.
template <class Request, class T>
bool Rejected(const Request& request, Reply<T>& reply, const Result<>& rest) {
  const Result<> valid =
      FirstError({ValidateName("the workflow id", request.workflow_id(), kMaxWorkflowIdBytes), rest});
  if (!valid) reply(std::unexpected(valid.error()));
  return !valid;
}

std::unexpected<Error> NoSuchRun(const RunFilter& filter) {
  const std::string& id = filter.run_id.empty() ? filter.chain_id : filter.run_id;
  if (!id.empty()) return Refuse(Code::kNotFound, "workflow '{}' has no run {}", filter.key.id, id);
  return Refuse(Code::kNotFound,
                "namespace '{}' has no workflow '{}'; `swarmctl workflow list` shows those it has",
                filter.key.space, filter.key.id);
}

pb::RunReference Reference(const std::string& run_id) {
  pb::RunReference reference;
  reference.set_run_id(run_id);
  return reference;
}

pb::AwaitWorkflowResponse Ending(const Run& run) {
  pb::AwaitWorkflowResponse response;
  *response.mutable_closing_event() = run.closing_event;
  return response;
}

Result<> ValidateStart(const pb::StartWorkflowRequest& request) {
  std::size_t memo_bytes = 0;
  for (const auto& [key, value] : request.memo()) {
    if (Result<> valid = ValidateName("a memo key", key); !valid) return valid;
    memo_bytes += key.size() + value.data().size();
  }
  return FirstError({ValidateName("the workflow type", request.workflow_type()),
                     ValidateName("the task queue", request.task_queue()),
                     ValidatePayload("the workflow's input", request.input()),
                     ValidateSize("the memo", memo_bytes),
                     ValidateDuration("the task timeout", request.task_timeout_ms())});
}

Result<> ValidateReason(const pb::StopWorkflowRequest& request) {
  return ValidateSize("the reason", request.reason().size(), kMaxReasonBytes);
}

// A page token is "<start time>/<run id>" of the last run on the page before.
Result<std::optional<ListPosition>> ParsePageToken(std::string_view token) {
  if (token.empty()) return std::nullopt;
  ListPosition position;
  const char* slash = std::from_chars(token.begin(), token.end(), position.start_time_ms).ptr;
  if (slash != token.end()) position.run_id.assign(slash + 1, token.end());
  if (!IsUuid(position.run_id))
    return Refuse(Code::kInvalidArgument, "the page token is not one that a list gave");
  return position;
}

}  // namespace

template <class Request>
void Service::Once(const Request& request, const Result<>& valid, Reply<pb::RunReference> reply,
                   Mutation mutate) {
  if (Rejected(request, reply, FirstError({ValidateName("the request id", request.request_id()), valid})))
    return;

  auto decide = [this, id = request.request_id(), reply = std::move(reply), mutate = std::move(mutate)](
                    Workflow& workflow, std::optional<std::string> answer) mutable {
    // The store calls back in order, so a first copy that it did not find is still listed here.
    if (const auto first = workflow.uncommitted_requests.find(id);
        first != workflow.uncommitted_requests.end()) {
      answer = first->second;
    }
    const Result<> done = answer ? Result<>() : mutate(workflow);
    if (done && !answer) {
      answer = workflow.run.value().run_id;
      workflow.uncommitted_requests[id] = *answer;
      workflows_.Commits().StageRequest({workflow.key, id, *answer});
      workflows_.Commits().AfterCommit([&workflow, id] { workflow.uncommitted_requests.erase(id); });
    }
    workflows_.AnswerAfterCommit(std::move(reply), done.transform([&] { return Reference(answer.value()); }));
    workflows_.Commits().AfterCommit([this, &workflow] { workflows_.Unpin(workflow); });
  };
  workflows_.With(KeyOf(request), [this, id = request.request_id(),
                                   decide = std::move(decide)](Workflow& workflow) mutable {
    workflows_.Pin(workflow);
    store_.FindRequest(workflow.key, id,
                       [&workflow, decide = std::move(decide)](std::optional<std::string> answer) mutable {
                         decide(workflow, std::move(answer));
                       });
  });
}

Service::Mutation Service::OnRun(std::move_only_function<Result<>(Transition&)> decide) {
  return [this, decide = std::move(decide)](Workflow& workflow) mutable -> Result<> {
    if (!workflow.run) return NoSuchRun({workflow.key});
    Result<> result;
    workflows_.Change(workflow, [&](Transition& change) { result = decide(change); });
    return result;
  };
}

template <class T>
void Service::FromOldRun(RunFilter filter, Reply<T> reply, std::function<T(const Run&)> view) {
  // The run may have closed in a commit that is still to come.
  workflows_.Commits().AfterCommit([this, filter = std::move(filter), reply = std::move(reply),
                                    view = std::move(view)] mutable {
    store_.Load(filter,
                [filter, reply = std::move(reply), view = std::move(view)](std::optional<Run> run) mutable {
                  reply(run ? Result<T>(view(*run)) : NoSuchRun(filter));
                });
  });
}

void Service::Start(const pb::StartWorkflowRequest& request, Reply<pb::RunReference> reply) {
  pb::WorkflowStarted started;
  started.set_workflow_type(request.workflow_type());
  started.set_task_queue(request.task_queue());
  started.set_task_timeout_ms(request.task_timeout_ms());
  *started.mutable_input() = request.input();
  *started.mutable_memo() = request.memo();
  auto start = [this, started = std::move(started)](Workflow& workflow) mutable -> Result<> {
    if (workflow.run && workflow.run->Open()) {
      return Refuse(Code::kAlreadyExists, "workflow '{}' is already running, as run {}; choose another id",
                    workflow.key.id, workflow.run->run_id);
    }
    workflows_.Begin(workflow, [&](Transition& change) { StartRun(change, std::move(started)); });
    return {};
  };
  Once(request, ValidateStart(request), std::move(reply), std::move(start));
}

void Service::Signal(const pb::SignalWorkflowRequest& request, Reply<pb::RunReference> reply) {
  Once(request,
       FirstError({ValidateName("the signal's name", request.name()),
                   ValidatePayload("the signal", request.input())}),
       std::move(reply), OnRun([name = request.name(), input = request.input()](Transition& change) mutable {
         return SignalRun(change, name, std::move(input));
       }));
}

void Service::Cancel(const pb::StopWorkflowRequest& request, Reply<pb::RunReference> reply) {
  Once(request, ValidateReason(request), std::move(reply),
       OnRun([reason = request.reason()](Transition& change) {
         RequestCancel(change, reason);
         return Result<>();
       }));
}

void Service::Terminate(const pb::StopWorkflowRequest& request, Reply<pb::RunReference> reply) {
  Once(request, ValidateReason(request), std::move(reply),
       OnRun([reason = request.reason()](Transition& change) { return TerminateRun(change, reason); }));
}

void Service::Query(const pb::QueryWorkflowRequest& request, Reply<pb::Payload> reply) {
  if (Rejected(request, reply,
               FirstError({ValidateName("the query's name", request.query().name()),
                           ValidatePayload("the query", request.query().input())}))) {
    return;
  }
  workflows_.With(
      KeyOf(request), [this, query = request.query(), reply = std::move(reply)](Workflow& workflow) mutable {
        if (!workflow.run) {
          workflows_.AnswerAfterCommit(std::move(reply), NoSuchRun({workflow.key}));
          return;
        }
        const Run& run = *workflow.run;
        if (!run.Open() && run.seen_through == 0) {
          workflows_.AnswerAfterCommit(
              std::move(reply), Refuse(Code::kFailedPrecondition, "the workflow closed before its code ran"));
          return;
        }
        // A change that decides nothing still offers or withdraws the task that queries ride on.
        const auto settle = [this, &workflow] { workflows_.Change(workflow, [](Transition&) {}); };
        workflow.queries.Add(std::move(query), std::move(reply), run.task_queue, settle);
        settle();
      });
}

void Service::Await(const pb::AwaitWorkflowRequest& request, Reply<pb::AwaitWorkflowResponse> reply) {
  if (Rejected(request, reply, ValidateRunId(request.chain_id()))) return;
  workflows_.With(KeyOf(request), [this, chain_id = request.chain_id(),
                                   reply = std::move(reply)](Workflow& workflow) mutable {
    if (!workflow.run) {
      workflows_.AnswerAfterCommit(std::move(reply), NoSuchRun({workflow.key}));
    } else if (!chain_id.empty() && chain_id != workflow.run->chain_id) {
      FromOldRun<pb::AwaitWorkflowResponse>({.key = workflow.key, .chain_id = chain_id}, std::move(reply),
                                            Ending);
    } else if (workflow.run->Open()) {
      Watch(workflow, std::move(reply));
    } else {
      workflows_.AnswerAfterCommit(std::move(reply), Ending(*workflow.run));
    }
  });
}

void Service::Watch(Workflow& workflow, Reply<pb::AwaitWorkflowResponse> reply) {
  const auto watcher = workflow.watchers.emplace(workflow.watchers.end(), std::move(reply), loop_);
  watcher->expiry.Set(loop_.Now() + kLongPoll, [this, &workflow, watcher] {
    workflows_.Pin(workflow);
    watcher->reply(pb::AwaitWorkflowResponse());
    workflow.watchers.erase(watcher);
    workflows_.Unpin(workflow);
  });
}

void Service::Describe(const pb::DescribeWorkflowRequest& request,
                       Reply<pb::DescribeWorkflowResponse> reply) {
  if (Rejected(request, reply, ValidateRunId(request.run_id()))) return;
  workflows_.With(KeyOf(request), [this, run_id = request.run_id(),
                                   reply = std::move(reply)](Workflow& workflow) mutable {
    const auto describe = [now = loop_.Now()](const Run& run) { return history::Describe(run, now); };
    if (!workflow.run) {
      workflows_.AnswerAfterCommit(std::move(reply), NoSuchRun({workflow.key}));
    } else if (!run_id.empty() && run_id != workflow.run->run_id) {
      FromOldRun<pb::DescribeWorkflowResponse>({.key = workflow.key, .run_id = run_id}, std::move(reply),
                                               describe);
    } else {
      workflows_.AnswerAfterCommit(std::move(reply), describe(*workflow.run));
    }
  });
}

void Service::GetHistory(const pb::GetHistoryRequest& request, Reply<pb::GetHistoryResponse> reply) {
  if (Rejected(request, reply, ValidateRunId(request.run_id()))) return;
  const RunFilter filter{.key = KeyOf(request), .run_id = request.run_id()};
  store_.ReadHistory(filter, request.after_event_id(),
                     [filter, reply = std::move(reply)](std::optional<pb::GetHistoryResponse> page) mutable {
                       reply(page ? Result<pb::GetHistoryResponse>(std::move(*page)) : NoSuchRun(filter));
                     });
}

void Service::List(const pb::ListWorkflowsRequest& request, Reply<pb::ListWorkflowsResponse> reply) {
  const auto position = ParsePageToken(request.page_token());
  if (!position) {
    reply(std::unexpected(position.error()));
    return;
  }
  const std::uint32_t count =
      request.page_size() == 0 ? kDefaultPageSize : std::min(request.page_size(), kMaxPageSize);
  store_.List(request.namespace_(), *position, count,
              [count, reply = std::move(reply)](const std::vector<pb::RunSummary>& runs) mutable {
                pb::ListWorkflowsResponse response;
                response.mutable_runs()->Add(runs.begin(), runs.end());
                if (runs.size() == count) {
                  response.set_next_page_token(
                      std::format("{}/{}", runs.back().start_time_ms(), runs.back().run_id()));
                }
                reply(std::move(response));
              });
}

}  // namespace swarmflow::history
