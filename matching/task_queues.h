#pragma once

#include <list>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>

#include "matching/fair_queue.h"
#include "matching/session.h"

namespace swarmflow::matching {

// Tasks that wait for a worker, the sessions that poll for them, and each queue's settings. A queue's
// workflow tasks and its activities wait apart.
class TaskQueues {
 public:
  struct Match {
    Session* session;
    pb::TaskToken token;
    std::string type;
    Duration isolation;
  };

  // `sessions` are all that exist, connected or not. `on_polling` is told when a queue gets its first poller,
  // and when it loses its last.
  TaskQueues(const std::map<SessionId, Session>& sessions,
             std::function<void(const QueueKey&, bool)> on_polling)
      : sessions_(sessions), on_polling_(std::move(on_polling)) {}

  // Replaces an earlier offer of the same task.
  void Push(pb::TaskOffer offer);
  void WithdrawIf(const std::function<bool(const pb::TaskOffer&)>& unwanted);
  // Says whether the task was waiting.
  bool Withdraw(const std::string& task_key);

  // A session is added once for each link, and removed before it is destroyed.
  void AddPoller(Session& session);
  void RemovePoller(Session& session);
  void NoteRoom(const Session& session);

  [[nodiscard]] pb::TaskQueueSettings SettingsOf(const std::string& space, const std::string& name) const;
  // Applies to the tasks that are waiting too.
  void Configure(const pb::TaskQueueSettings& settings);
  [[nodiscard]] std::size_t ConfiguredCount() const { return configured_.size(); }

  // Takes the next task that some session has room for. The caller assigns it before asking again.
  std::optional<Match> NextMatch(TimePoint now);
  // When a rate limit next lets a task go. Call NextMatch again then.
  [[nodiscard]] TimePoint ThrottledUntil() const { return throttled_until_; }

  [[nodiscard]] pb::DescribeTaskQueueResponse::Backlog Describe(const QueueKey& key) const;
  // Lists the queues that have tasks or pollers.
  [[nodiscard]] std::vector<QueueKey> Keys() const;
  // The namespace's queues that have tasks, pollers or settings.
  [[nodiscard]] std::set<std::string> Names(const std::string& space) const;
  // Adds the runs of the namespace that have a task which none of the status's workers can take.
  void AddUnserved(const std::string& space, pb::QueueStatus& status) const;

  // The namespace and name of a queue that has tasks and no poller, for which `wanted` holds.
  [[nodiscard]] std::optional<std::pair<std::string, std::string>> FindUnpolled(
      const std::function<bool(const std::string&)>& wanted) const;

 private:
  struct Queue {
    FairQueue backlog;
    std::list<Session*> pollers;  // The session that has waited longest for a task is first.
  };
  using Entry = std::map<QueueKey, Queue>::iterator;

  struct Configured {
    pb::TaskQueueSettings settings;
    double next_start_ms = 0;  // When the rate limit lets the next activity start.
  };

  static QueueKey KeyOf(const Session& session, bool workflow);
  std::optional<Match> MatchIn(Entry queue, TimePoint now);
  [[nodiscard]] bool IsWithinLimits(const QueueKey& key, const Configured& configured, TimePoint now);
  void EraseIfUnused(Entry queue);

  const std::map<SessionId, Session>& sessions_;
  std::function<void(const QueueKey&, bool)> on_polling_;
  std::map<QueueKey, Queue> queues_;
  std::map<QueueKey, Configured> configured_;  // By the key of the queue's activities.
  std::unordered_map<std::string, std::pair<Entry, FairQueue::Place>> waiting_;  // By TaskKey.
  std::set<QueueKey> dirty_queues_;  // The queues in which a match may have become possible.
  std::set<QueueKey> throttled_queues_;
  TimePoint throttled_until_ = kNever;
};

inline bool IsDefault(const pb::TaskQueueSettings& settings) {
  return settings.builds().ByteSizeLong() == 0 && settings.limits().ByteSizeLong() == 0;
}

}  // namespace swarmflow::matching
