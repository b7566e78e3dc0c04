#include "history/handlers/requests.h"

namespace swarmflow::history {

void Requests::Find(const RequestKey& key, Callback<std::optional<pb::Answer>> done) {
  store_.FindRequest(key, [this, key, done = std::move(done)](std::optional<pb::Answer> answer) mutable {
    // The store calls back in order, so a write that it did not see is still listed here.
    if (const auto newer = uncommitted_.find(key); newer != uncommitted_.end()) answer = newer->second.answer;
    done(std::move(answer));
  });
}

void Requests::Record(const RequestKey& key, pb::Answer answer) {
  committer_.OpenBatch().requests[key] = answer;
  const auto entry = uncommitted_.try_emplace(key).first;
  entry->second = {std::move(answer), entry->second.writes + 1};
  committer_.AfterCommit([this, entry] {
    if (--entry->second.writes == 0) uncommitted_.erase(entry);
  });
}

void Requests::Answer(const RequestKey& key, const std::optional<pb::Answer>& first,
                      Reply<pb::RunReference> reply,
                      const std::function<Result<pb::RunReference>()>& mutate) {
  Result<pb::RunReference> result = first ? first->run() : mutate();
  if (result && !first) {
    pb::Answer answer;
    *answer.mutable_run() = *result;
    Record(key, std::move(answer));
  }
  committer_.AnswerAfterCommit(std::move(reply), std::move(result));
}

}  // namespace swarmflow::history
