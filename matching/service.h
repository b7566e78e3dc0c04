#pragma once

#include <map>
#include <set>
#include <unordered_map>
#include <vector>

#include "common/contracts/dispatch.h"
#include "matching/task_queues.h"

namespace swarmflow::matching {

// Stores sessions and queues' settings across a restart of the server. Failures are handled as in
// history::Store.
class SessionStore {
 public:
  virtual ~SessionStore() = default;
  virtual void Save(pb::Registration registration, Callback<> done) = 0;
  virtual void Delete(SessionId session) = 0;
  // Deletes the row if the settings are the default ones.
  virtual void SaveSettings(pb::TaskQueueSettings settings, Callback<> done) = 0;
};

// What a SessionStore holds.
struct Stored {
  std::vector<pb::Registration> sessions;
  std::vector<pb::TaskQueueSettings> settings;
};

// All the history services, as matching sees them through its feeds (its streams to them).
class Histories : public TaskSource {
 public:
  // Drops the session's pending requests, because it has a new link, on which it repeats all
  // that is unanswered.
  virtual void Forget(SessionId session) = 0;
};

// Hands history's tasks to workers, and tells history when a worker is gone.
class Service {
 public:
  using Selection = std::function<bool(const std::string& space, const pb::TaskToken&)>;

  // A session ends after `lease` of silence. The sessions in `stored` get a full lease to reconnect.
  Service(Loop& loop, Histories& source, SessionStore& store, Duration lease, const Stored& stored);
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  ~Service();

  // Begins counting leases. Call it once workers can connect.
  void Open();
  // Ends a session as if its lease had run out. This is for an owner that tracks leases itself, and so
  // never calls Open.
  void Expire(SessionId id);

  // These three methods have the contracts of Dispatcher's.
  void Offer(pb::TaskOffer offer);
  void Revoke(const pb::TaskToken& token);
  void Withdraw(const pb::TaskToken& token) { queues_.Withdraw(TaskKey(token)); }

  // Drops the selected offers when the feed from their history service ends. History will offer them again.
  void DropOffers(const Selection& selected);
  // Asks history whether the selected tasks should go on. Call it when their feed has reconnected, because
  // revocations may have been lost meanwhile.
  void CheckAgain(const Selection& selected);

  // A link's first message, each later one, and its end. The registration must be valid.
  void Connect(std::shared_ptr<Link> link, pb::Hello hello);
  void Receive(const Link& link, pb::FromWorker message);
  void Disconnect(const Link& link);

  // Carries out the request's orders, and answers once they are durable.
  void Handle(const pb::QueueStatusRequest& request, Reply<pb::QueueStatus> reply);
  // Returns the status of one queue or, if `task_queue` is empty, of every queue.
  [[nodiscard]] pb::QueueStatus Status(const std::string& space, const std::string& task_queue) const;
  [[nodiscard]] std::size_t Connected() const { return links_.size(); }
  [[nodiscard]] const TaskQueues& Queues() const { return queues_; }

 private:
  Session* OnLink(SessionId id, std::uint64_t link_number);
  void AcceptHello(Session& session, const pb::Hello& hello);
  void DropLink(Session& session, const Error& reason);
  // `goodbye` is the worker's last message, if it has shut down.
  void End(Session& session, std::string_view cause, const pb::FromWorker* goodbye = nullptr);
  void ReportLoss(const std::string& space, SessionId session, const pb::TaskToken& token,
                  const std::string& reason, pb::TaskRequest::Blame blame);
  void AskToStop(const std::string& space, SessionId id);
  void UpdateSettings(const pb::UpdateTaskQueueRequest& update, Reply<pb::QueueStatus> reply);
  void CheckLeases();

  Session::Assignment& Assign(Session& session, const pb::TaskToken& token, bool uses_slot);
  void Release(Session& session, const std::string& task_key);
  void ForgetHolder(const Session& session, const std::string& task_key);
  void TellIfDrained(Session& session);
  void MatchSoon();
  void Deliver(Session& session, Session::Assignment& assignment);
  void OnStartReply(Session& session, const std::string& task_key, std::uint64_t asked_for,
                    pb::TaskReply reply);
  void Check(const Session& session, const pb::TaskToken& token);
  void Stop(Session& session, Session::Assignment& assignment);
  void OnReport(Session& session, pb::Report report);
  pb::ToWorker& Outbox(Session& session, std::size_t bytes);

  // In isolation.cc.
  void Isolate(Session& session, const pb::TaskToken& token, Duration span);
  // Call it when the session has one task fewer.
  void CheckIsolation(Session& session, bool workflow);
  void BeginIsolated(Session& session, bool workflow);
  void EndIsolation(Session& session, bool workflow);
  static pb::TaskRequest::Blame BlameForDeath(Session& session, const pb::TaskToken& token);

  Loop& loop_;
  Histories& source_;
  SessionStore& store_;
  Duration lease_;
  std::map<SessionId, Session> sessions_;
  std::unordered_map<const Link*, SessionId> links_;
  // The sessions that hold each task, by TaskKey. A task that was offered twice has two holders, until
  // history has refused one.
  std::unordered_multimap<std::string, SessionId> holders_;
  TaskQueues queues_;
  bool match_planned_ = false;
  TimePoint leases_checked_at_;

  Alarm lease_alarm_;
  Alarm throttle_alarm_;
};

}  // namespace swarmflow::matching
