#include "matching/service.h"

#include <algorithm>

#include "common/log.h"

namespace swarmflow::matching {
namespace {

// Long enough for a live worker to connect again, and short because a dead one holds up its runs.
constexpr Duration kReconnectGrace{1000};
constexpr Duration kLeaseCheckInterval{100};

}  // namespace

Service::Service(Loop& loop, TaskSource& source, SessionStore& store, Duration lease,
                 const std::vector<pb::Registration>& stored)
    : loop_(loop), source_(source), store_(store), lease_(lease), lease_alarm_(loop) {
  for (const pb::Registration& registration : stored)
    sessions_.try_emplace(registration.session(), registration);
}

Service::~Service() {
  for (auto& [id, session] : sessions_) DropLink(session, {Code::kUnavailable, "the server was interrupted"});
}

void Service::Open() { CheckLeases(); }

void Service::CheckLeases() {
  const TimePoint now = loop_.Now();
  // If we were down or frozen, the silence was ours.
  const bool outage = now - std::exchange(leases_checked_at_, now) > kReconnectGrace / 2;
  for (auto next = sessions_.begin(); next != sessions_.end();) {
    Session& session = (next++)->second;
    if (outage) session.expires_after = now + lease_;
    // A worker says nothing while it waits for its welcome, which waits for the store.
    if (session.link && !session.welcomed) session.expires_at = now + lease_;
    if (std::max(session.expires_at, session.expires_after) <= now)
      End(session, session.link ? "went silent" : "lost its connection");
  }
  lease_alarm_.Set(now + kLeaseCheckInterval, [this] { CheckLeases(); });
}

void Service::Connect(std::shared_ptr<Link> link, pb::Hello hello) {
  const SessionId id = hello.registration().session();
  const Session* known = Find(id);
  if (known != nullptr ? known->Space() != hello.registration().namespace_() : hello.resume()) {
    link->Close({Code::kAborted, "the session has ended"});
    return;
  }
  Session& session = sessions_.try_emplace(id, hello.registration()).first->second;
  DropLink(session, {Code::kUnavailable, "the session has a newer connection"});
  links_[link.get()] = id;
  session.SetLink(std::move(link));
  session.expires_at = loop_.Now() + lease_;
  store_.Save(session.Registration(), [this, id, number = session.link_number, hello = std::move(hello)] {
    if (Session* same = OnLink(id, number)) Welcome(*same, hello);
  });
}

void Service::Welcome(Session& session, const pb::Hello& hello) {
  Log().info("worker {} {}", session.Registration().name(), hello.resume() ? "reconnected" : "connected");
  session.welcomed = true;
  session.expires_after = {};
  Outbox(session, 0).mutable_welcome()->set_lease_ms(lease_.count());
  for (const pb::TaskToken& token : hello.held()) {
    // A task that history has written off takes a slot until the worker has stopped it.
    const bool known = session.Assignments().contains(TaskKey(token));
    Session::Assignment& assignment = session.Assign(token, /*uses_slot=*/true);
    assignment.delivered = true;
    assignment.revoked = assignment.revoked || !known;
    if (assignment.revoked) *Outbox(session, token.ByteSizeLong()).add_cancellations() = token;
  }
  for (const auto& [key, assignment] : session.Assignments()) {
    if (!assignment.delivered) Deliver(session, assignment.token);
  }
  if (!session.draining) queues_.AddPoller(session);
  MatchSoon();
}

void Service::Receive(const Link& link, pb::FromWorker message) {
  const auto found = links_.find(&link);
  if (found == links_.end()) return;
  Session& session = sessions_.at(found->second);
  session.expires_at = loop_.Now() + lease_;
  if (!session.welcomed) return;
  if (message.draining() && !std::exchange(session.draining, true)) queues_.RemovePoller(session);
  for (pb::Heartbeat& heartbeat : *message.mutable_heartbeats()) {
    source_.HeartbeatTask(session.Space(), session.Id(), std::move(heartbeat));
  }
  for (pb::Report& report : *message.mutable_reports()) OnReport(session, std::move(report));
  if (message.draining()) TellIfDrained(session);
  if (message.goodbye()) End(session, "shut down");
}

void Service::OnReport(Session& session, pb::Report report) {
  Release(session, TaskKey(report.token()));
  auto acknowledge = [this, id = session.Id(), number = session.link_number,
                      token = report.token()](bool accepted) {
    Session* same = OnLink(id, number);
    if (same == nullptr) return;
    pb::Acknowledgement& acknowledgement = *Outbox(*same, token.ByteSizeLong()).add_acknowledgements();
    *acknowledgement.mutable_token() = token;
    acknowledgement.set_accepted(accepted);
  };
  source_.ReportTask(session.Space(), session.Id(), std::move(report), std::move(acknowledge));
}

void Service::Disconnect(const Link& link) {
  const auto found = links_.find(&link);
  if (found == links_.end()) return;
  Session& session = sessions_.at(found->second);
  DropLink(session, {Code::kUnavailable, "the connection closed"});
  session.expires_at = std::min(session.expires_at, loop_.Now() + kReconnectGrace);
}

void Service::DropLink(Session& session, const Error& reason) {
  if (!session.link) return;
  queues_.RemovePoller(session);
  links_.erase(session.link.get());
  session.link->Close(reason);
  session.SetLink(nullptr);
}

void Service::End(Session& session, std::string_view cause) {
  const std::string reason = std::format("worker {} {}", session.Registration().name(), cause);
  Log().info("{}", reason);
  DropLink(session, {Code::kAborted, "the session has ended"});
  store_.Delete(session.Id());
  auto ended = sessions_.extract(session.Id());
  for (const auto& [key, assignment] : ended.mapped().Assignments()) {
    if (ForgetHolder(ended.mapped(), key)) source_.LoseTask(ended.mapped().Space(), assignment.token, reason);
  }
}

void Service::Offer(pb::TaskOffer offer) {
  const SessionId bound_to = offer.running_session() != 0 ? offer.running_session() : offer.pinned_session();
  if (bound_to == 0) {
    queues_.Push(std::move(offer));
    MatchSoon();
    return;
  }
  const auto found = sessions_.find(bound_to);
  if (found == sessions_.end() || found->second.Space() != offer.namespace_()) {
    loop_.Defer([this, offer = std::move(offer)] {
      source_.LoseTask(offer.namespace_(), offer.token(), "its worker is gone");
    });
    return;
  }
  // A private queue is not held to the slots: there is no other worker to give its tasks to.
  Assign(found->second, offer.token(), /*uses_slot=*/offer.pinned_session() == 0);
  if (found->second.welcomed) Deliver(found->second, offer.token());
}

void Service::Revoke(const pb::TaskToken& token) {
  const std::string key = TaskKey(token);
  const auto holder = holders_.find(key);
  if (queues_.Withdraw(key) || holder == holders_.end()) return;
  Session& session = sessions_.at(holder->second);
  Session::Assignment& assignment = session.Assignments().at(key);
  assignment.revoked = true;
  if (assignment.delivered) *Outbox(session, token.ByteSizeLong()).add_cancellations() = token;
}

void Service::Assign(Session& session, const pb::TaskToken& token, bool uses_slot) {
  holders_[TaskKey(token)] = session.Id();
  session.Assign(token, uses_slot);
}

void Service::Release(Session& session, const std::string& task_key) {
  ForgetHolder(session, task_key);
  session.Release(task_key);
  queues_.NoteRoom(session);
  TellIfDrained(session);
  MatchSoon();
}

void Service::TellIfDrained(Session& session) {
  if (session.draining && session.Assignments().empty()) Outbox(session, 0).set_drained(true);
}

bool Service::ForgetHolder(const Session& session, const std::string& task_key) {
  const auto holder = holders_.find(task_key);
  if (holder == holders_.end() || holder->second != session.Id()) return false;
  holders_.erase(holder);
  return true;
}

void Service::MatchSoon() {
  if (std::exchange(match_planned_, true)) return;
  loop_.Defer([this] {
    match_planned_ = false;
    while (const std::optional<TaskQueues::Match> match = queues_.NextMatch()) {
      Assign(*match->session, match->token, /*uses_slot=*/true);
      Deliver(*match->session, match->token);
    }
  });
}

void Service::Deliver(Session& session, const pb::TaskToken& token) {
  auto send = [this, id = session.Id(), number = session.link_number,
               key = TaskKey(token)](std::optional<pb::Task> task) {
    Session* same = OnLink(id, number);
    if (same == nullptr || !same->Assignments().contains(key)) return;
    if (!task) {
      Release(*same, key);
      return;
    }
    Session::Assignment& assignment = same->Assignments().at(key);
    assignment.delivered = true;
    pb::ToWorker& message = Outbox(*same, task->ByteSizeLong());
    *message.add_tasks() = std::move(*task);
    if (assignment.revoked) *message.add_cancellations() = assignment.token;
  };
  loop_.Defer([this, id = session.Id(), number = session.link_number, token, send = std::move(send)] mutable {
    if (const Session* same = OnLink(id, number))
      source_.StartTask(same->Space(), token, id, std::move(send));
  });
}

pb::ToWorker& Service::Outbox(Session& session, std::size_t bytes) {
  if (!session.HasMail()) {
    loop_.AtEndOfTurn([this, id = session.Id(), number = session.link_number] {
      if (Session* same = OnLink(id, number)) same->Flush();
    });
  }
  return session.Outbox(bytes);
}

Session* Service::OnLink(SessionId id, std::uint64_t link_number) {
  const auto found = sessions_.find(id);
  return found != sessions_.end() && found->second.link_number == link_number ? &found->second : nullptr;
}

const Session* Service::Find(SessionId id) const {
  const auto found = sessions_.find(id);
  return found == sessions_.end() ? nullptr : &found->second;
}

std::vector<pb::WorkerStatus> Service::Workers(const std::string& space,
                                               const std::string& task_queue) const {
  std::vector<pb::WorkerStatus> workers;
  for (const auto& [id, session] : sessions_) {
    const bool polls = task_queue.empty() || session.Registration().task_queue() == task_queue;
    if (!session.welcomed || session.Space() != space || !polls) continue;
    pb::WorkerStatus& worker = workers.emplace_back();
    *worker.mutable_registration() = session.Registration();
    worker.set_workflow_tasks(session.SlotsInUse(/*workflow=*/true));
    worker.set_activities(session.SlotsInUse(/*workflow=*/false));
    worker.set_draining(session.draining);
  }
  return workers;
}

}  // namespace swarmflow::matching
