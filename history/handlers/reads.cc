#include "history/handlers/reads.h"

#include <charconv>

#include "history/calls.h"
#include "history/machine/describe.h"

namespace swarmflow::history {
namespace {

constexpr std::uint32_t kDefaultPageSize = 100;
constexpr std::uint32_t kMaxPageSize = 1000;

pb::AwaitWorkflowResponse Ending(const Run& run) {
  pb::AwaitWorkflowResponse response;
  *response.mutable_closing_event() = run.closing_event;
  return response;
}

Result<> CheckAnswersQueries(const Workflow& workflow) {
  if (!workflow.run) return NoSuchRun({workflow.key});
  const Run& run = *workflow.run;
  if (run.task.delayed)
    return Refuse(Code::kFailedPrecondition, "the workflow's code will not run before {}",
                  FormatTime(run.first_task_at));
  if (!run.Open() && run.seen_through == 0)
    return Refuse(Code::kFailedPrecondition, "the workflow closed before its code ran");
  return {};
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

template <class T>
void Reads::FromOldRun(RunFilter filter, Reply<T> reply, std::function<T(const Run&)> view) {
  // The run may have closed in a commit that is still to come.
  committer_.AfterCommit(
      [this, filter = std::move(filter), reply = std::move(reply), view = std::move(view)] mutable {
        store_.Load(filter,
                    [filter, reply = std::move(reply), view = std::move(view)](const Loaded& loaded) mutable {
                      reply(loaded.run ? Result<T>(view(*loaded.run)) : NoSuchRun(filter));
                    });
      });
}

void Reads::Handle(const pb::QueryWorkflowRequest& request, Reply<pb::Payload> reply) {
  if (Rejected(reply, {ValidateWorkflowId(request.workflow_id()),
                       ValidateName("the query's name", request.query().name()),
                       ValidatePayload("the query", request.query().input()),
                       ValidateHeaders(request.query().headers())})) {
    return;
  }
  workflows_.With(
      KeyOf(request), [this, query = request.query(), reply = std::move(reply)](Workflow& workflow) mutable {
        if (const Result<> able = CheckAnswersQueries(workflow); !able) {
          committer_.AnswerAfterCommit(std::move(reply), std::unexpected(able.error()));
          return;
        }
        // An empty transition still offers or withdraws the workflow task that carries queries.
        const auto settle = [this, &workflow] { workflows_.Change(workflow, [](Transition&) {}); };
        workflow.queries.Add(std::move(query), std::move(reply), ClassOfWorkflowTask(*workflow.run), settle);
        settle();
      });
}

void Reads::Handle(const pb::AwaitWorkflowRequest& request, Reply<pb::AwaitWorkflowResponse> reply) {
  if (Rejected(reply, {ValidateWorkflowId(request.workflow_id()), ValidateRunId(request.chain_id())})) return;
  workflows_.With(KeyOf(request), [this, chain_id = request.chain_id(), wait = WaitOf(request, long_poll_),
                                   reply = std::move(reply)](Workflow& workflow) mutable {
    if (!workflow.run) {
      committer_.AnswerAfterCommit(std::move(reply), NoSuchRun({workflow.key}));
    } else if (!chain_id.empty() && chain_id != workflow.run->ChainId()) {
      FromOldRun<pb::AwaitWorkflowResponse>({.key = workflow.key, .chain_id = chain_id}, std::move(reply),
                                            Ending);
    } else if (workflow.run->Open()) {
      Watch(workflow, wait, std::move(reply));
    } else {
      committer_.AnswerAfterCommit(std::move(reply), Ending(*workflow.run));
    }
  });
}

void Reads::Watch(Workflow& workflow, Duration wait, Reply<pb::AwaitWorkflowResponse> reply) {
  const auto watcher = workflow.watchers.emplace(workflow.watchers.end(), std::move(reply), loop_);
  watcher->expiry.Set(loop_.Now() + wait, [this, &workflow, watcher] {
    workflows_.Pin(workflow);
    watcher->reply(pb::AwaitWorkflowResponse());
    workflow.watchers.erase(watcher);
    workflows_.Unpin(workflow);
  });
}

void Reads::Handle(const pb::DescribeWorkflowRequest& request, Reply<pb::DescribeWorkflowResponse> reply) {
  if (Rejected(reply, {ValidateWorkflowId(request.workflow_id()), ValidateRunId(request.run_id())})) return;
  workflows_.With(KeyOf(request),
                  [this, run_id = request.run_id(), reply = std::move(reply)](Workflow& workflow) mutable {
                    const auto describe = [now = loop_.Now()](const Run& run) { return Describe(run, now); };
                    if (!workflow.run) {
                      committer_.AnswerAfterCommit(std::move(reply), NoSuchRun({workflow.key}));
                    } else if (!run_id.empty() && run_id != workflow.run->run_id) {
                      FromOldRun<pb::DescribeWorkflowResponse>({.key = workflow.key, .run_id = run_id},
                                                               std::move(reply), describe);
                    } else {
                      committer_.AnswerAfterCommit(std::move(reply), describe(*workflow.run));
                    }
                  });
}

void Reads::Handle(const pb::GetHistoryRequest& request, Reply<pb::GetHistoryResponse> reply) {
  if (Rejected(reply, {ValidateWorkflowId(request.workflow_id()), ValidateRunId(request.run_id())})) return;
  const RunFilter filter{.key = KeyOf(request), .run_id = request.run_id()};
  store_.ReadHistory(filter, request.after_event_id(),
                     [filter, reply = std::move(reply)](std::optional<pb::GetHistoryResponse> page) mutable {
                       reply(page ? Result<pb::GetHistoryResponse>(std::move(*page)) : NoSuchRun(filter));
                     });
}

void Reads::Handle(const pb::ListWorkflowsRequest& request, Reply<pb::ListWorkflowsResponse> reply) {
  const auto position = ParsePageToken(request.page_token());
  if (Rejected(reply, {position.transform([](const auto&) {}), ValidateFilter(request.filter())})) return;
  const std::uint32_t count =
      request.page_size() == 0 ? kDefaultPageSize : std::min(request.page_size(), kMaxPageSize);
  store_.List(request.namespace_(), request.filter(), *position, count + 1,
              [count, reply = std::move(reply)](std::vector<pb::RunSummary> runs) mutable {
                pb::ListWorkflowsResponse response;
                if (runs.size() > count) {
                  runs.pop_back();
                  response.set_next_page_token(
                      std::format("{}/{}", runs.back().start_time_ms(), runs.back().run_id()));
                }
                response.mutable_runs()->Add(runs.begin(), runs.end());
                reply(std::move(response));
              });
}

void Reads::Handle(const pb::CountWorkflowsRequest& request, Reply<pb::CountWorkflowsResponse> reply) {
  if (Rejected(reply, {ValidateFilter(request.filter())})) return;
  store_.Count(request.namespace_(), request.filter(), [reply = std::move(reply)](std::int64_t runs) mutable {
    pb::CountWorkflowsResponse response;
    response.set_runs(runs);
    reply(std::move(response));
  });
}

}  // namespace swarmflow::history
