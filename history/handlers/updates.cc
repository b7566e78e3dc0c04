#include "history/handlers/updates.h"

#include "common/contracts/limits.h"
#include "history/machine/validate.h"

namespace swarmflow::history {

void Updates::Add(Call call, Reply<Response> reply, Callback<> on_expiry) {
  const auto added = waiting_.emplace(waiting_.end(), std::move(call), std::move(reply), loop_);
  added->expiry.Set(added->call.expiry, [this, added, then = std::move(on_expiry)] mutable {
    Response response;
    response.set_accepted(added->call.accepted);
    response.set_started(added->call.started);
    committer_.AnswerAfterCommit(std::move(added->reply), response);
    waiting_.erase(added);
    then();
  });
}

void Updates::AttachTo(pb::WorkflowTask& task) {
  std::set<std::string_view> ids;
  std::size_t bytes = 0;
  for (Waiting& waiting : waiting_) {
    const pb::Update& update = waiting.call.update;
    // If two callers have the same update id, only the first is attached, and the second waits
    // for its result.
    waiting.attached = !waiting.call.accepted && bytes < kBatchBytes && ids.insert(update.id()).second;
    if (waiting.attached) bytes += (*task.add_updates() = update).ByteSizeLong();
  }
}

void Updates::Apply(const UpdateStatusChange& news) {
  AnswerEach([&](Waiting& waiting) -> std::optional<Response> {
    if (waiting.call.update.id() != news.id) return std::nullopt;
    waiting.call.accepted = true;
    waiting.attached = false;
    if (!news.outcome) return std::nullopt;
    Response response;
    response.set_accepted(true);
    *response.mutable_outcome() = *news.outcome;
    return response;
  });
}

void Updates::Settle(const pb::Report& report, const std::optional<Error>& failure, bool run_open) {
  AnswerEach([&](Waiting& waiting) -> std::optional<Result<Response>> {
    if (!std::exchange(waiting.attached, false)) return std::nullopt;
    if (failure) return std::unexpected(*failure);
    const auto rejection = report.workflow().rejections().find(waiting.call.update.id());
    if (rejection != report.workflow().rejections().end()) {
      Response response;
      *response.mutable_outcome()->mutable_failure() = BoundedFailure(rejection->second);
      return response;
    }
    if (run_open) return Refuse(Code::kFailedPrecondition, "the worker gave no answer");
    return std::nullopt;
  });
}

void Updates::Close(const Error& reason) {
  AnswerEach([&](const Waiting& waiting) {
    return waiting.call.may_start_again ? Result<Response>() : std::unexpected(reason);
  });
}

bool Updates::NeedTask() const {
  return std::ranges::any_of(waiting_, [](const Waiting& waiting) { return !waiting.call.accepted; });
}

void Updates::AnswerEach(const std::function<std::optional<Result<Response>>(Waiting&)>& answer) {
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    const auto waiting = next++;
    std::optional<Result<Response>> given = answer(*waiting);
    if (!given) continue;
    // Defer the answer, because this may run inside the transition whose commit the answer must wait for.
    loop_.Defer(
        [&committer = committer_, reply = std::move(waiting->reply), given = std::move(*given)] mutable {
          committer.AnswerAfterCommit(std::move(reply), std::move(given));
        });
    waiting_.erase(waiting);
  }
}

}  // namespace swarmflow::history
