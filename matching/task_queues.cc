#include "matching/task_queues.h"

#include <algorithm>

namespace swarmflow::matching {

TaskQueues::Key TaskQueues::KeyOf(const Session& session, bool workflow) {
  return {session.Space(), session.Registration().task_queue(), workflow};
}

void TaskQueues::Push(pb::TaskOffer offer) {
  std::string key = TaskKey(offer.token());
  Withdraw(key);
  const Entry queue =
      queues_.try_emplace({offer.namespace_(), offer.task_queue(), IsWorkflowTask(offer.token())}).first;
  Offers& backlog = queue->second.backlog;
  const std::int64_t time = offer.time_ms();
  waiting_[std::move(key)] = {queue, backlog.emplace_hint(backlog.end(), time, std::move(offer))};
  dirty_queues_.insert(queue->first);
}

void TaskQueues::WithdrawIf(const std::function<bool(const pb::TaskOffer&)>& unwanted) {
  std::vector<std::string> keys;
  for (const auto& [key, place] : waiting_) {
    if (unwanted(place.second->second)) keys.push_back(key);
  }
  for (const std::string& key : keys) Withdraw(key);
}

std::vector<QueueKey> TaskQueues::Keys() const {
  return queues_ | std::views::keys | std::ranges::to<std::vector>();
}

bool TaskQueues::Withdraw(const std::string& task_key) {
  const auto node = waiting_.extract(task_key);
  if (!node) return false;
  const auto [queue, position] = node.mapped();
  queue->second.backlog.erase(position);
  EraseIfUnused(queue);
  return true;
}

void TaskQueues::AddPoller(Session& session) {
  for (const bool workflow : {true, false}) {
    if (session.Slots(workflow) == 0) continue;
    std::list<Session*>& pollers = queues_[KeyOf(session, workflow)].pollers;
    pollers.push_back(&session);
    if (pollers.size() == 1) on_polling_(KeyOf(session, workflow), true);
  }
  NoteRoom(session);
}

void TaskQueues::RemovePoller(Session& session) {
  for (const bool workflow : {true, false}) {
    const auto queue = queues_.find(KeyOf(session, workflow));
    if (queue == queues_.end()) continue;
    if (queue->second.pollers.remove(&session) > 0 && queue->second.pollers.empty())
      on_polling_(queue->first, false);
    EraseIfUnused(queue);
  }
}

void TaskQueues::NoteRoom(Session& session) {
  for (const bool workflow : {true, false}) dirty_queues_.insert(KeyOf(session, workflow));
}

std::optional<TaskQueues::Match> TaskQueues::NextMatch() {
  for (; !dirty_queues_.empty(); dirty_queues_.erase(dirty_queues_.begin())) {
    const auto queue = queues_.find(*dirty_queues_.begin());
    if (queue == queues_.end() || queue->second.backlog.empty()) continue;
    const pb::TaskOffer& offer = queue->second.backlog.begin()->second;
    std::list<Session*>& pollers = queue->second.pollers;
    const auto has_room = [&](const Session* session) {
      return session->HasRoom(IsWorkflowTask(offer.token()));
    };

    auto chosen = pollers.end();
    if (offer.preferred_session() != 0)
      chosen = std::ranges::find(pollers, offer.preferred_session(), &Session::Id);
    if (chosen == pollers.end() || !has_room(*chosen)) chosen = std::ranges::find_if(pollers, has_room);
    if (chosen == pollers.end()) continue;

    pollers.splice(pollers.end(), pollers, chosen);
    Match match{*chosen, offer.token()};
    Withdraw(TaskKey(match.token));
    return match;
  }
  return std::nullopt;
}

pb::DescribeTaskQueueResponse::Backlog TaskQueues::Describe(const std::string& space, const std::string& name,
                                                            bool workflow) const {
  pb::DescribeTaskQueueResponse::Backlog described;
  const auto found = queues_.find({space, name, workflow});
  if (found == queues_.end()) return described;
  const Queue& queue = found->second;
  described.set_tasks(queue.backlog.size());
  described.set_pollers(static_cast<std::uint32_t>(queue.pollers.size()));
  if (!queue.backlog.empty()) described.set_oldest_time_ms(queue.backlog.begin()->first);
  return described;
}

std::optional<std::pair<std::string, std::string>> TaskQueues::FindUnpolled(
    const std::function<bool(const std::string&)>& wanted) const {
  for (const auto& [key, queue] : queues_) {
    if (queue.pollers.empty() && wanted(key.name)) return std::pair(key.space, key.name);
  }
  return std::nullopt;
}

void TaskQueues::EraseIfUnused(Entry queue) {
  if (queue->second.backlog.empty() && queue->second.pollers.empty()) queues_.erase(queue);
}

}  // namespace swarmflow::matching
