#include "matching/task_queues.h"

#include <algorithm>
#include <cmath>

namespace swarmflow::matching {
namespace {

// A timer that fires this late costs a limited queue nothing of its rate.
constexpr double kRateSlackMs = 20;
constexpr std::size_t kMaxUnservedRuns = 50'000;

}  // namespace

QueueKey TaskQueues::KeyOf(const Session& session, bool workflow) {
  return {session.Space(), session.Registration().task_queue(), workflow};
}

void TaskQueues::Push(pb::TaskOffer offer) {
  std::string key = TaskKey(offer.token());
  Withdraw(key);
  const Entry queue =
      queues_.try_emplace({offer.namespace_(), offer.task_queue(), IsWorkflowTask(offer.token())}).first;
  Route route{offer.type(), offer.build_id()};
  if (const auto configured = configured_.find({offer.namespace_(), offer.task_queue()});
      configured != configured_.end())
    route.build_id =
        BuildFor(offer.build_id(), configured->second.settings.builds(), offer.token().workflow_id());
  waiting_[std::move(key)] = {queue, queue->second.backlog.Push(std::move(offer), std::move(route))};
  dirty_queues_.insert(queue->first);
}

void TaskQueues::WithdrawIf(const std::function<bool(const pb::TaskOffer&)>& unwanted) {
  std::vector<std::string> keys;
  for (const auto& [key, place] : waiting_) {
    if (unwanted(place.second.Offer())) keys.push_back(key);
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
  queue->second.backlog.Erase(position);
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

void TaskQueues::NoteRoom(const Session& session) {
  for (const bool workflow : {true, false}) dirty_queues_.insert(KeyOf(session, workflow));
}

pb::TaskQueueSettings TaskQueues::SettingsOf(const std::string& space, const std::string& name) const {
  if (const auto found = configured_.find({space, name}); found != configured_.end())
    return found->second.settings;
  pb::TaskQueueSettings settings;
  settings.set_namespace_(space);
  settings.set_task_queue(name);
  return settings;
}

void TaskQueues::Configure(const pb::TaskQueueSettings& settings) {
  const QueueKey key{settings.namespace_(), settings.task_queue()};
  configured_.erase(key);
  if (!IsDefault(settings)) configured_[key] = {settings};
  std::vector<pb::TaskOffer> offers;
  for (const auto& [queue, place] : waiting_ | std::views::values) {
    if (queue->first.space == key.space && queue->first.name == key.name) offers.push_back(place.Offer());
  }
  // The map's order must not decide whose turn it is.
  std::ranges::sort(offers, {}, [](const pb::TaskOffer& offer) {
    return std::tuple(offer.time_ms(), std::string_view(offer.token().run_id()), offer.token().seq());
  });
  for (pb::TaskOffer& offer : offers) Push(std::move(offer));
}

std::optional<TaskQueues::Match> TaskQueues::NextMatch(TimePoint now) {
  if (throttled_until_ <= now) {
    dirty_queues_.merge(std::exchange(throttled_queues_, {}));
    throttled_until_ = kNever;
  }
  for (; !dirty_queues_.empty(); dirty_queues_.erase(dirty_queues_.begin())) {
    const auto queue = queues_.find(*dirty_queues_.begin());
    if (queue == queues_.end() || queue->second.backlog.Size() == 0) continue;
    if (std::optional<Match> match = MatchIn(queue, now)) return match;
  }
  return std::nullopt;
}

std::optional<TaskQueues::Match> TaskQueues::MatchIn(Entry queue, TimePoint now) {
  const bool workflow = queue->first.workflow;
  std::list<Session*>& pollers = queue->second.pollers;
  if (std::ranges::none_of(pollers, [&](const Session* session) { return session->HasRoom(workflow); }))
    return std::nullopt;
  const auto limited = configured_.find(queue->first);
  if (limited != configured_.end() && !IsWithinLimits(queue->first, limited->second, now))
    return std::nullopt;

  const auto takes = [workflow](const Route& route) {
    return [&route, workflow](const Session* session) {
      return session->HasRoom(workflow) && CanTake(session->Registration(), workflow, route);
    };
  };
  const std::optional<FairQueue::Place> next = queue->second.backlog.Next(
      [&](const Route& route) { return std::ranges::any_of(pollers, takes(route)); });
  if (!next) return std::nullopt;
  const pb::TaskOffer& offer = next->Offer();
  auto chosen = offer.preferred_session() == 0
                    ? pollers.end()
                    : std::ranges::find(pollers, offer.preferred_session(), &Session::Id);
  if (chosen == pollers.end() || !takes(next->GetRoute())(*chosen))
    chosen = std::ranges::find_if(pollers, takes(next->GetRoute()));
  pollers.splice(pollers.end(), pollers, chosen);

  if (limited != configured_.end() && limited->second.settings.limits().per_second() > 0) {
    double& next_start_ms = limited->second.next_start_ms;
    next_start_ms = std::max(next_start_ms, static_cast<double>(ToMillis(now)) - kRateSlackMs) +
                    (1000 / limited->second.settings.limits().per_second());
  }
  Match match{*chosen, offer.token(), offer.type(), Duration(offer.isolate_ms())};
  Withdraw(TaskKey(match.token));
  return match;
}

bool TaskQueues::IsWithinLimits(const QueueKey& key, const Configured& configured, TimePoint now) {
  if (const TimePoint next = FromMillis(std::llround(std::ceil(configured.next_start_ms))); next > now) {
    throttled_queues_.insert(key);
    throttled_until_ = std::min(throttled_until_, next);
    return false;
  }
  const std::uint32_t most = configured.settings.limits().at_once();
  if (most == 0) return true;
  std::uint64_t running = 0;
  for (const Session& session : sessions_ | std::views::values) {
    if (session.Space() != key.space || session.Registration().task_queue() != key.name) continue;
    // Until a stored session has said what it holds, all its slots may be in use.
    running +=
        session.has_reported_in ? session.SlotsInUse(/*workflow=*/false) : session.Slots(/*workflow=*/false);
  }
  return running < most;
}

pb::DescribeTaskQueueResponse::Backlog TaskQueues::Describe(const QueueKey& key) const {
  pb::DescribeTaskQueueResponse::Backlog described;
  const auto found = queues_.find(key);
  if (found == queues_.end()) return described;
  const Queue& queue = found->second;
  described.set_tasks(queue.backlog.Size());
  described.set_pollers(static_cast<std::uint32_t>(queue.pollers.size()));
  described.set_oldest_time_ms(queue.backlog.OldestTimeMs());
  return described;
}

std::set<std::string> TaskQueues::Names(const std::string& space) const {
  std::set<std::string> names;
  const auto add = [&](const auto& by_key) {
    for (const QueueKey& key : by_key | std::views::keys) {
      if (key.space == space) names.insert(key.name);
    }
  };
  add(queues_);
  add(configured_);
  return names;
}

void TaskQueues::AddUnserved(const std::string& space, pb::QueueStatus& status) const {
  std::map<std::pair<const Queue*, Route>, std::string> reasons;
  for (const auto& [queue, place] : waiting_ | std::views::values) {
    if (queue->first.space != space) continue;
    const auto [reason, added] = reasons.try_emplace({&queue->second, place.GetRoute()});
    if (added) reason->second = WhyUnserved(queue->first, place.GetRoute(), status.workers());
    if (!reason->second.empty() && status.unserved().size() < kMaxUnservedRuns)
      (*status.mutable_unserved())[place.Offer().token().run_id()] = reason->second;
  }
}

std::optional<std::pair<std::string, std::string>> TaskQueues::FindUnpolled(
    const std::function<bool(const std::string&)>& wanted) const {
  for (const auto& [key, queue] : queues_) {
    if (queue.pollers.empty() && wanted(key.name)) return std::pair(key.space, key.name);
  }
  return std::nullopt;
}

void TaskQueues::EraseIfUnused(Entry queue) {
  if (queue->second.backlog.Size() == 0 && queue->second.pollers.empty()) queues_.erase(queue);
}

}  // namespace swarmflow::matching
