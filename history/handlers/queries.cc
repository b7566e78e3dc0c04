#include "history/handlers/queries.h"

#include "common/contracts/limits.h"

namespace swarmflow::history {
namespace {

constexpr Duration kQueryTimeout = std::chrono::seconds(10);

Result<pb::Payload> AnswerAt(const pb::WorkflowTaskResult& result, int index_in_task) {
  if (index_in_task >= result.answers_size())
    return Refuse(Code::kFailedPrecondition, "the worker gave no answer");
  const pb::QueryAnswer& answer = result.answers(index_in_task);
  if (answer.has_error()) return std::unexpected(Error{Code::kInvalidArgument, answer.error()});
  return answer.result();
}

}  // namespace

Queries::Waiting::Waiting(pb::Query asked, Reply<pb::Payload> answer, Loop& loop)
    : query(std::move(asked)), reply(std::move(answer)), expiry(loop) {}

void Queries::Add(pb::Query query, Reply<pb::Payload> reply, TaskClass task, Callback<> on_expiry) {
  if (waiting_.size() >= kMaxPendingQueries) {
    reply(Refuse(Code::kResourceExhausted, "{} queries already wait for this workflow", waiting_.size()));
    return;
  }
  const auto added = waiting_.emplace(waiting_.end(), std::move(query), std::move(reply), loop_);
  added->expiry.Set(loop_.Now() + kQueryTimeout, [this, added, task = std::move(task),
                                                  then = std::move(on_expiry)] mutable {
    added->reply(
        Refuse(Code::kFailedPrecondition,
               "no worker answered the query within {}; check that one{} polls task queue '{}' for type {}",
               FormatDuration(kQueryTimeout), task.build_id.empty() ? "" : " of build " + task.build_id,
               task.queue.name, task.type));
    waiting_.erase(added);
    then();
  });
}

void Queries::RefuseAll(const Error& reason) {
  for (Waiting& waiting : std::exchange(waiting_, {})) waiting.reply(std::unexpected(reason));
}

void Queries::AttachTo(pb::WorkflowTask& task) {
  std::size_t bytes = 0;
  for (Waiting& waiting : waiting_) {
    waiting.index_in_task = bytes < kBatchBytes ? task.queries_size() : -1;
    if (waiting.index_in_task >= 0) *task.add_queries() = waiting.query;
    bytes += waiting.query.ByteSizeLong();
  }
}

void Queries::Settle(const pb::Report& report, const std::optional<Error>& failure, const Answer& answer) {
  for (auto waiting = waiting_.begin(); waiting != waiting_.end();) {
    if (waiting->index_in_task < 0) {
      ++waiting;
      continue;
    }
    answer(std::move(waiting->reply),
           failure ? std::unexpected(*failure) : AnswerAt(report.workflow(), waiting->index_in_task));
    waiting = waiting_.erase(waiting);
  }
}

}  // namespace swarmflow::history
