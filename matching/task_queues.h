#pragma once

#include <list>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>

#include "matching/session.h"
#include "swarmflow/v1/internal.pb.h"

namespace swarmflow::matching {

// Tasks that wait for a worker, and the sessions that poll for them. A queue's workflow tasks and its
// activities wait apart, each first in, first out.
class TaskQueues {
 public:
  struct Match {
    Session* session;
    pb::TaskToken token;
  };

  void Push(pb::TaskOffer offer);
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

  // The namespace and name of a queue that has tasks and no poller, for which `wanted` holds.
  [[nodiscard]] std::optional<std::pair<std::string, std::string>> FindUnpolled(
      const std::function<bool(const std::string&)>& wanted) const;

 private:
  using Key = std::tuple<std::string, std::string, bool>;

  struct Queue {
    std::list<pb::TaskOffer> backlog;
    std::list<Session*> pollers;  // The one that has waited longest for a task is first.
  };
  using Entry = std::map<Key, Queue>::iterator;

  static Key KeyOf(const Session& session, bool workflow);
  void EraseIfUnused(Entry queue);

  std::map<Key, Queue> queues_;
  std::unordered_map<std::string, std::pair<Entry, std::list<pb::TaskOffer>::iterator>>
      waiting_;            // By TaskKey.
  std::set<Key> stirred_;  // The queues in which a match may have become possible.
};

}  // namespace swarmflow::matching
