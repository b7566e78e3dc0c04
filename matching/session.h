#pragma once

#include <map>
#include <memory>
#include <string>

#include "common/contracts/link.h"
#include "common/contracts/protocol.h"
#include "common/loop/loop.h"

namespace swarmflow::matching {

using Link = swarmflow::Link<pb::ToWorker>;

// One life of a worker process, which may span several links: the tasks that it has been given, and
// what is to be sent to it.
class Session {
 public:
  struct Assignment {
    pb::TaskToken token;
    std::uint64_t number = 0;  // Tells this assignment from the session's others of the same task.
    bool uses_slot = false;
    bool delivered = false;  // The task was sent on the current link, or listed in its Hello.
    bool revoked = false;
    std::string type;  // The type by which the session was chosen, if it was.
    int starts = 0;    // The start requests for this task that await history's reply.
  };

  // A task that may crash workers, and for whose sake the session takes no other of its kind from the queue.
  struct Isolation {
    explicit Isolation(Loop& loop) : end(loop) {}

    std::string task_key;  // Empty if there is no such task.
    Duration span{};
    bool begun = false;  // Until then, the task waits for the session's others to end.
    Alarm end;
  };

  Session(Loop& loop, pb::Registration registration);

  [[nodiscard]] const pb::Registration& Registration() const { return registration_; }
  [[nodiscard]] SessionId Id() const { return registration_.session(); }
  [[nodiscard]] const std::string& Space() const { return registration_.namespace_(); }
  [[nodiscard]] std::uint32_t Slots(bool workflow) const {
    return workflow ? registration_.workflow_slots() : registration_.activity_slots();
  }
  [[nodiscard]] std::uint32_t SlotsInUse(bool workflow) const {
    return workflow ? workflow_tasks_ : activities_;
  }
  [[nodiscard]] bool HasRoom(bool workflow) const {
    return SlotsInUse(workflow) < Slots(workflow) &&
           (workflow ? workflow_isolation_ : activity_isolation_).task_key.empty();
  }
  Isolation& IsolationOf(bool workflow) { return workflow ? workflow_isolation_ : activity_isolation_; }

  Assignment& Assign(const pb::TaskToken& token, bool uses_slot);
  void Release(const std::string& key);
  std::map<std::string, Assignment>& Assignments() { return assignments_; }

  // The message that is being gathered, which will hold `bytes` more.
  pb::ToWorker& Outbox(std::size_t bytes = 0);
  [[nodiscard]] bool HasUnsentMessages() const { return !outbox_.empty(); }
  void Flush();

  // Replaces the link, with null for none. Unsent messages are dropped: the next Hello makes up for them.
  void SetLink(std::shared_ptr<Link> next);

  std::shared_ptr<Link> link;
  // Changes with the link. An answer that was asked for on an earlier link is dropped.
  std::uint64_t link_number = 0;
  bool welcomed = false;         // The Welcome has been sent on the current link.
  bool has_reported_in = false;  // Some link has been welcomed, so the assignments are known.
  bool draining = false;
  TimePoint expires_at;
  // After a server outage, the session lasts at least until this time, unless it reconnects first.
  TimePoint expires_after;

 private:
  pb::Registration registration_;
  std::map<std::string, Assignment> assignments_;  // By TaskKey.
  std::uint64_t assignments_made_ = 0;
  std::uint32_t workflow_tasks_ = 0;
  std::uint32_t activities_ = 0;
  Isolation workflow_isolation_;
  Isolation activity_isolation_;
  std::vector<pb::ToWorker> outbox_;
  std::size_t last_message_bytes_ = 0;
};

}  // namespace swarmflow::matching
