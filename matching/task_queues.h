#pragma once

#include <list>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>

#include "common/contracts/dispatch.h"
#include "matching/session.h"

namespace swarmflow::matching {

// Tasks that wait for a worker, and the sessions that poll for them. A queue's workflow tasks and its
// activities wait apart, each in the order of the time at which they became due.
class TaskQueues {
 public:
  struct Match {
    Session* session;
    pb::TaskToken token;
  };

  // `on_polling` is told when a queue gets its first poller, and when it loses its last.
  explicit TaskQueues(std::function<void(const QueueKey&, bool)> on_polling)
      : on_polling_(std::move(on_polling)) {}

  // Replaces an earlier offer of the same task.
  void Push(pb::TaskOffer offer);
  void WithdrawIf(const std::function<bool(const pb::TaskOffer&)>& unwanted);
  // Says whether the task was waiting.
  bool Withdraw(const std::string& task_key);

  // A session is added once for each link, and removed before it is destroyed.
  void AddPoller(Session& session);
  void RemovePoller(Session& session);
  void NoteRoom(Session& session);

  // Takes the next task that some session has room for. The caller assigns it before asking again.
  std::optional<Match> NextMatch();

  [[nodiscard]] pb::DescribeTaskQueueResponse::Backlog Describe(const std::string& space,
                                                                const std::string& name, bool workflow) const;

  // Lists the queues that have tasks or pollers.
  [[nodiscard]] std::vector<QueueKey> Keys() const;

  // The namespace and name of a queue that has tasks and no poller, for which `wanted` holds.
  [[nodiscard]] std::optional<std::pair<std::string, std::string>> FindUnpolled(
      const std::function<bool(const std::string&)>& wanted) const;

 private:
  using Key = QueueKey;
  using Offers = std::multimap<std::int64_t, pb::TaskOffer>;  // By time.

  struct Queue {
    Offers backlog;
    std::list<Session*> pollers;  // The session that has waited longest for a task is first.
  };
  using Entry = std::map<Key, Queue>::iterator;

  static Key KeyOf(const Session& session, bool workflow);
  void EraseIfUnused(Entry queue);

  std::function<void(const QueueKey&, bool)> on_polling_;
  std::map<Key, Queue> queues_;
  std::unordered_map<std::string, std::pair<Entry, Offers::iterator>> waiting_;  // By TaskKey.
  std::set<Key> dirty_queues_;  // The queues in which a match may have become possible.
};

}  // namespace swarmflow::matching
