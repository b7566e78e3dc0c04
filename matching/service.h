#pragma once

#include <map>
#include <set>
#include <unordered_map>
#include <vector>

#include "common/dispatch.h"
#include "matching/task_queues.h"

namespace swarmflow::matching {

// Keeps sessions across a restart of the server. It fails as history::Store does.
class SessionStore {
 public:
  virtual ~SessionStore() = default;
  virtual void Save(pb::Registration registration, Callback<> done) = 0;
  virtual void Delete(SessionId session) = 0;
};

// Hands history's tasks to workers, and tells history when a worker is gone.
class Service final : public Dispatcher {
 public:
  // A session ends after `lease` of silence. Those in `stored` get a full lease to come back.
  Service(Loop& loop, TaskSource& source, SessionStore& store, Duration lease,
          const std::vector<pb::Registration>& stored);
  ~Service() override;

  // Begins counting leases. Call it once workers can connect.
  void Open();

  void Offer(pb::TaskOffer offer) override;
  void Revoke(const pb::TaskToken& token) override;

  // A link's first message, each later one, and its end. The registration must be valid.
  void Connect(std::shared_ptr<Link> link, pb::Hello hello);
  void Receive(const Link& link, pb::FromWorker message);
  void Disconnect(const Link& link);

  // The connected workers of a queue, or of every queue if `task_queue` is empty.
  [[nodiscard]] std::vector<pb::WorkerStatus> Workers(const std::string& space,
                                                      const std::string& task_queue) const;
  [[nodiscard]] const Session* Find(SessionId id) const;
  [[nodiscard]] const TaskQueues& Queues() const { return queues_; }

 private:
  Session* OnLink(SessionId id, std::uint64_t link_number);
  void Welcome(Session& session, const pb::Hello& hello);
  void DropLink(Session& session, const Error& reason);
  void End(Session& session, std::string_view cause);
  void CheckLeases();

  void Assign(Session& session, const pb::TaskToken& token, bool uses_slot);
  void Release(Session& session, const std::string& task_key);
  bool ForgetHolder(const Session& session, const std::string& task_key);
  void TellIfDrained(Session& session);
  void MatchSoon();
  void Deliver(Session& session, const pb::TaskToken& token);
  void OnReport(Session& session, pb::Report report);
  pb::ToWorker& Outbox(Session& session, std::size_t bytes);

  Loop& loop_;
  TaskSource& source_;
  SessionStore& store_;
  Duration lease_;
  std::map<SessionId, Session> sessions_;
  std::unordered_map<const Link*, SessionId> links_;
  std::unordered_map<std::string, SessionId> holders_;  // By TaskKey.
  TaskQueues queues_;
  bool match_planned_ = false;
  TimePoint leases_checked_at_;

  Alarm lease_alarm_;
};

}  // namespace swarmflow::matching
