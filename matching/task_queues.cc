#include "matching/task_queues.h"

#include <algorithm>

namespace swarmflow::matching {

TaskQueues::Key TaskQueues::KeyOf(const Session& session, bool workflow) {
  return {session.Space(), session.Registration().task_queue(), workflow};
}

void TaskQueues::Push(pb::TaskOffer offer) {
  const Entry queue =
      queues_.try_emplace({offer.namespace_(), offer.task_queue(), IsWorkflowTask(offer.token())}).first;
  std::list<pb::TaskOffer>& backlog = queue->second.backlog;
  const auto position = backlog.insert(backlog.end(), std::move(offer));
  waiting_[TaskKey(position->token())] = {queue, position};
  stirred_.insert(queue->first);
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
    if (session.Slots(workflow) > 0) queues_[KeyOf(session, workflow)].pollers.push_back(&session);
  }
  NoteRoom(session);
}

void TaskQueues::RemovePoller(Session& session) {
  for (const bool workflow : {true, false}) {
    const auto queue = queues_.find(KeyOf(session, workflow));
    if (queue == queues_.end()) continue;
    queue->second.pollers.remove(&session);
    EraseIfUnused(queue);
  }
}

void TaskQueues::NoteRoom(Session& session) {
  for (const bool workflow : {true, false}) stirred_.insert(KeyOf(session, workflow));
}

std::optional<TaskQueues::Match> TaskQueues::NextMatch() {
  for (; !stirred_.empty(); stirred_.erase(stirred_.begin())) {
    const auto queue = queues_.find(*stirred_.begin());
    if (queue == queues_.end() || queue->second.backlog.empty()) continue;
    const pb::TaskOffer& offer = queue->second.backlog.front();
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
  if (!queue.backlog.empty()) described.set_oldest_time_ms(queue.backlog.front().time_ms());
  return described;
}

std::optional<std::pair<std::string, std::string>> TaskQueues::FindUnpolled(
    const std::function<bool(const std::string&)>& wanted) const {
  for (const auto& [key, queue] : queues_) {
    if (queue.pollers.empty() && wanted(std::get<1>(key)))
      return std::pair(std::get<0>(key), std::get<1>(key));
  }
  return std::nullopt;
}

void TaskQueues::EraseIfUnused(Entry queue) {
  if (queue->second.backlog.empty() && queue->second.pollers.empty()) queues_.erase(queue);
}

}  // namespace swarmflow::matching
