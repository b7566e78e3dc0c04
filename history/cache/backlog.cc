#include "history/cache/backlog.h"

namespace swarmflow::history {
namespace {

constexpr std::uint32_t kRunsFetchedAtOnce = 100;
constexpr Duration kLookInterval{20};

}  // namespace

Backlog::Backlog(Loop& loop, Store& store, Committer& committer, Workflows& workflows)
    : loop_(loop), store_(store), committer_(committer), workflows_(workflows) {
  workflows_.on_parked = [this](const QueueKey& key) {
    const auto queue = polled_.find(key);
    if (queue == polled_.end()) return;
    queue->second.may_have_parked = true;
    if (!queue->second.fetching) Fetch(key, queue->second);
  };
}

void Backlog::SetPolled(const QueueKey& key, bool polled) {
  if (!polled) {
    polled_.erase(key);
  } else if (const auto [queue, added] = polled_.try_emplace(key, loop_); added) {
    Fetch(key, queue->second);
  }
}

void Backlog::Fetch(const QueueKey& key, Queue& queue) {
  queue.fetching = queue.may_have_parked;
  if (!queue.fetching) return;
  queue.next_look.Set(loop_.Now() + kLookInterval, [this, key, &queue] {
    std::erase_if(queue.fetched, [&](const WorkflowKey& run) { return !workflows_.WaitsOn(run, key); });
    if (queue.fetched.size() > kRunsFetchedAtOnce / 2) {
      Fetch(key, queue);
      return;
    }
    queue.may_have_parked = false;
    // After the commit, the runs that were fetched earlier are no longer stored as parked.
    committer_.AfterCommit([this, key] {
      store_.FindParked(key, kRunsFetchedAtOnce,
                        [this, key](const std::vector<WorkflowKey>& found) { OnFound(key, found); });
    });
  });
}

void Backlog::OnFound(const QueueKey& key, const std::vector<WorkflowKey>& found) {
  const auto polled = polled_.find(key);
  if (polled == polled_.end()) return;
  Queue& queue = polled->second;
  queue.may_have_parked = queue.may_have_parked || found.size() == kRunsFetchedAtOnce;
  queue.fetched.append_range(found);
  for (const WorkflowKey& run : found) workflows_.With(run, [](Workflow&) {});
  Fetch(key, queue);
}

}  // namespace swarmflow::history
