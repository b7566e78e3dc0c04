#include "matching/service.h"

#include <algorithm>

#include "common/contracts/limits.h"
#include "common/log.h"
#include "common/metrics.h"

namespace swarmflow::matching {
namespace {

// The grace is long enough for a live worker to reconnect, and short because a dead worker holds up its runs.
constexpr Duration kReconnectGrace{1000};
constexpr Duration kLeaseCheckInterval{100};

const Counter kSessionsEnded("swarmflow_sessions_ended_total", "Worker sessions that have ended, by cause");

pb::TaskRequest RequestAbout(const std::string& space, SessionId session, const pb::TaskToken& token) {
  pb::TaskRequest request;
  request.set_namespace_(space);
  request.set_session(session);
  *request.mutable_token() = token;
  return request;
}

pb::TaskRequest RequestAbout(const Session& session, const pb::TaskToken& token) {
  return RequestAbout(session.Space(), session.Id(), token);
}

}  // namespace

Service::Service(Loop& loop, Histories& source, SessionStore& store, Duration lease, const Stored& stored)
    : loop_(loop),
      source_(source),
      store_(store),
      lease_(lease),
      queues_(sessions_, [this](const QueueKey& queue, bool polled) { source_.SetPolled(queue, polled); }),
      lease_alarm_(loop),
      throttle_alarm_(loop) {
  for (const pb::Registration& registration : stored.sessions)
    sessions_.try_emplace(registration.session(), loop_, registration);
  for (const pb::TaskQueueSettings& settings : stored.settings) queues_.Configure(settings);
}

Service::~Service() {
  for (auto& [id, session] : sessions_) {
    if (session.link) session.link->Close({Code::kUnavailable, "the task queue is moving to another server"});
  }
}

void Service::Open() { CheckLeases(); }

void Service::Expire(SessionId id) {
  if (const auto found = sessions_.find(id); found != sessions_.end())
    End(found->second, "lost its connection");
}

void Service::CheckLeases() {
  const TimePoint now = loop_.Now();
  // If this server was down or frozen, the workers are not to blame for the silence.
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
  const auto known = sessions_.find(id);
  const auto same_queue = [&](const Session& session) {
    return session.Space() == hello.registration().namespace_() &&
           session.Registration().task_queue() == hello.registration().task_queue();
  };
  if (known != sessions_.end() ? !same_queue(known->second) : hello.resume()) {
    link->Close({Code::kAborted, "the session has ended"});
    return;
  }
  Session& session = sessions_.try_emplace(id, loop_, hello.registration()).first->second;
  DropLink(session, {Code::kUnavailable, "the session has a newer connection"});
  links_[link.get()] = id;
  session.SetLink(std::move(link));
  session.expires_at = loop_.Now() + lease_;
  store_.Save(session.Registration(), [this, id, number = session.link_number, hello = std::move(hello)] {
    if (Session* same = OnLink(id, number)) AcceptHello(*same, hello);
  });
}

void Service::AcceptHello(Session& session, const pb::Hello& hello) {
  source_.Forget(session.Id());
  Log({{"worker", session.Registration().name()}})
      .info("worker {} {}", session.Registration().name(), hello.resume() ? "reconnected" : "connected");
  session.welcomed = session.has_reported_in = true;
  session.expires_after = {};
  Outbox(session, 0).mutable_welcome()->set_lease_ms(lease_.count());
  for (const pb::TaskToken& token : hello.held()) {
    // A task that history has given up on takes a slot until the worker has stopped it.
    Session::Assignment& assignment = Assign(session, token, /*uses_slot=*/true);
    assignment.delivered = true;
    if (assignment.revoked) {
      Stop(session, assignment);
    } else {
      Check(session, token);
    }
  }
  for (auto& [key, assignment] : session.Assignments()) Deliver(session, assignment);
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
    pb::TaskRequest request = RequestAbout(session, heartbeat.token());
    *request.mutable_heartbeat() = std::move(heartbeat);
    source_.Ask(std::move(request), nullptr);
  }
  for (pb::Report& report : *message.mutable_reports()) OnReport(session, std::move(report));
  if (message.draining()) TellIfDrained(session);
  if (message.goodbye()) End(session, "shut down", &message);
}

void Service::OnReport(Session& session, pb::Report report) {
  Release(session, TaskKey(report.token()));
  auto acknowledge = [this, id = session.Id(), number = session.link_number,
                      token = report.token()](const pb::TaskReply& reply) {
    Session* same = OnLink(id, number);
    if (same == nullptr) return;
    pb::Acknowledgement& acknowledgement = *Outbox(*same, token.ByteSizeLong()).add_acknowledgements();
    *acknowledgement.mutable_token() = token;
    acknowledgement.set_accepted(reply.yes());
  };
  pb::TaskRequest request = RequestAbout(session, report.token());
  *request.mutable_report() = std::move(report);
  source_.Ask(std::move(request), std::move(acknowledge));
}

void Service::Disconnect(const Link& link) {
  const auto found = links_.find(&link);
  if (found == links_.end()) return;
  Session& session = sessions_.at(found->second);
  DropLink(session, {Code::kUnavailable, "the connection closed"});
  session.expires_at = std::min(session.expires_at, loop_.Now() + kReconnectGrace);
  // Doing a workflow task twice does no harm, so those go to other workers without waiting for the grace.
  std::vector<std::string> lost;
  for (const auto& [key, assignment] : session.Assignments()) {
    if (!IsWorkflowTask(assignment.token)) continue;
    ReportLoss(session.Space(), session.Id(), assignment.token,
               std::format("the connection of worker {} closed", session.Registration().name()),
               BlameForDeath(session, assignment.token));
    lost.push_back(key);
  }
  for (const std::string& key : lost) Release(session, key);
}

void Service::DropLink(Session& session, const Error& reason) {
  if (!session.link) return;
  queues_.RemovePoller(session);
  links_.erase(session.link.get());
  session.link->Close(reason);
  session.SetLink(nullptr);
}

void Service::End(Session& session, std::string_view cause, const pb::FromWorker* goodbye) {
  const std::string reason = std::format("worker {} {}", session.Registration().name(), cause);
  Log({{"worker", session.Registration().name()}}).info("{}", reason);
  kSessionsEnded.Add({{"cause", std::string(cause)}});
  DropLink(session, {Code::kAborted, "the session has ended"});
  store_.Delete(session.Id());
  std::set<std::string> begun;
  if (goodbye != nullptr) begun.insert_range(goodbye->begun().tokens() | std::views::transform(TaskKey));
  auto ended = sessions_.extract(session.Id());
  for (const auto& [key, assignment] : session.Assignments()) {
    ForgetHolder(session, key);
    ReportLoss(session.Space(), session.Id(), assignment.token, reason,
               goodbye == nullptr                             ? BlameForDeath(session, assignment.token)
               : goodbye->has_begun() && !begun.contains(key) ? pb::TaskRequest::UNSTARTED
                                                              : pb::TaskRequest::INNOCENT);
  }
  // Its activities no longer count against the queue's limit.
  queues_.NoteRoom(session);
  MatchSoon();
}

void Service::ReportLoss(const std::string& space, SessionId session, const pb::TaskToken& token,
                         const std::string& reason, pb::TaskRequest::Blame blame) {
  pb::TaskRequest request = RequestAbout(space, session, token);
  request.set_loss(reason);
  request.set_blame(blame);
  source_.Ask(std::move(request), [](const pb::TaskReply&) {});
}

void Service::Offer(pb::TaskOffer offer) {
  const SessionId bound_to = offer.running_session() != 0 ? offer.running_session() : offer.pinned_session();
  if (bound_to == 0) {
    queues_.Push(std::move(offer));
    MatchSoon();
    return;
  }
  const auto found = sessions_.find(bound_to);
  if (found == sessions_.end() || found->second.Space() != offer.namespace_() ||
      found->second.Registration().task_queue() != offer.task_queue()) {
    ReportLoss(offer.namespace_(), bound_to, offer.token(),
               std::format("its worker is gone from task queue '{}'", offer.task_queue()),
               pb::TaskRequest::SUSPECT);
    return;
  }
  // Pinned tasks do not count against the slots, because no other worker could take them.
  Deliver(found->second, Assign(found->second, offer.token(), /*uses_slot=*/offer.pinned_session() == 0));
}

void Service::Revoke(const pb::TaskToken& token) {
  const std::string key = TaskKey(token);
  queues_.Withdraw(key);
  for (auto [holder, end] = holders_.equal_range(key); holder != end; ++holder) {
    Session& session = sessions_.at(holder->second);
    Stop(session, session.Assignments().at(key));
  }
}

void Service::Stop(Session& session, Session::Assignment& assignment) {
  assignment.revoked = true;
  if (assignment.delivered)
    *Outbox(session, assignment.token.ByteSizeLong()).add_cancellations() = assignment.token;
}

void Service::DropOffers(const Selection& selected) {
  queues_.WithdrawIf([&](const pb::TaskOffer& offer) { return selected(offer.namespace_(), offer.token()); });
}

void Service::CheckAgain(const Selection& selected) {
  for (auto& [id, session] : sessions_) {
    for (const auto& [key, assignment] : session.Assignments()) {
      if (assignment.delivered && !assignment.revoked && selected(session.Space(), assignment.token))
        Check(session, assignment.token);
    }
  }
}

void Service::Check(const Session& session, const pb::TaskToken& token) {
  pb::TaskRequest request = RequestAbout(session, token);
  request.mutable_check();
  source_.Ask(std::move(request), [this, id = session.Id(), number = session.link_number,
                                   key = TaskKey(token)](const pb::TaskReply& reply) {
    Session* same = OnLink(id, number);
    if (!reply.yes() && same != nullptr && same->Assignments().contains(key))
      Stop(*same, same->Assignments().at(key));
  });
}

Session::Assignment& Service::Assign(Session& session, const pb::TaskToken& token, bool uses_slot) {
  if (std::string key = TaskKey(token); !session.Assignments().contains(key))
    holders_.emplace(std::move(key), session.Id());
  return session.Assign(token, uses_slot);
}

void Service::Release(Session& session, const std::string& task_key) {
  ForgetHolder(session, task_key);
  session.Release(task_key);
  for (const bool workflow : {true, false}) CheckIsolation(session, workflow);
  queues_.NoteRoom(session);
  TellIfDrained(session);
  MatchSoon();
}

void Service::TellIfDrained(Session& session) {
  if (session.draining && session.Assignments().empty()) Outbox(session, 0).set_drained(true);
}

void Service::ForgetHolder(const Session& session, const std::string& task_key) {
  const auto [first, end] = holders_.equal_range(task_key);
  const auto holder =
      std::find_if(first, end, [&](const auto& entry) { return entry.second == session.Id(); });
  if (holder != end) holders_.erase(holder);
}

void Service::MatchSoon() {
  if (std::exchange(match_planned_, true)) return;
  loop_.Defer([this] {
    match_planned_ = false;
    const TimePoint was_throttled_until = queues_.ThrottledUntil();
    while (std::optional<TaskQueues::Match> match = queues_.NextMatch(loop_.Now())) {
      Session::Assignment& assignment = Assign(*match->session, match->token, /*uses_slot=*/true);
      assignment.type = std::move(match->type);
      if (match->isolation > Duration(0)) {
        Isolate(*match->session, match->token, match->isolation);
      } else {
        Deliver(*match->session, assignment);
      }
    }
    if (was_throttled_until != kNever || queues_.ThrottledUntil() != kNever)
      throttle_alarm_.Set(queues_.ThrottledUntil(), [this] { MatchSoon(); });
  });
}

void Service::Deliver(Session& session, Session::Assignment& assignment) {
  // Starting a workflow task again would void its first copy. An activity is asked for again, because the
  // reply that is on its way may be about an offer that was never committed.
  if (!session.welcomed || assignment.delivered ||
      (IsWorkflowTask(assignment.token) && assignment.starts > 0))
    return;
  if (const Session::Isolation& isolation = session.IsolationOf(IsWorkflowTask(assignment.token));
      !isolation.task_key.empty() && !isolation.begun && isolation.task_key == TaskKey(assignment.token))
    return;
  ++assignment.starts;
  pb::TaskRequest request = RequestAbout(session, assignment.token);
  request.set_start(session.Registration().task_queue());
  request.set_type(assignment.type);
  request.set_build_id(session.Registration().build_id());
  auto on_reply = [this, id = session.Id(), number = session.link_number, key = TaskKey(assignment.token),
                   asked_for = assignment.number](pb::TaskReply reply) {
    if (Session* same = OnLink(id, number)) OnStartReply(*same, key, asked_for, std::move(reply));
  };
  source_.Ask(std::move(request), std::move(on_reply));
}

void Service::OnStartReply(Session& session, const std::string& task_key, std::uint64_t asked_for,
                           pb::TaskReply reply) {
  const auto found = session.Assignments().find(task_key);
  if (found == session.Assignments().end()) return;
  Session::Assignment& assignment = found->second;
  // If the assignment's number differs, the task has been reported and offered again, and this reply is
  // stale. The worker would not report the task twice.
  if (assignment.delivered || assignment.number != asked_for) return;
  if (!reply.has_task()) {
    if (--assignment.starts <= 0) Release(session, task_key);
    return;
  }
  assignment.delivered = true;
  const std::size_t bytes = reply.ByteSizeLong();
  *Outbox(session, bytes).add_tasks() = std::move(*reply.mutable_task());
  if (assignment.revoked) Stop(session, assignment);
}

pb::ToWorker& Service::Outbox(Session& session, std::size_t bytes) {
  if (!session.HasUnsentMessages()) {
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

void Service::AskToStop(const std::string& space, SessionId id) {
  const auto found = sessions_.find(id);
  if (found != sessions_.end() && found->second.welcomed && found->second.Space() == space)
    Outbox(found->second, 0).set_stop(true);
}

void Service::Handle(const pb::QueueStatusRequest& request, Reply<pb::QueueStatus> reply) {
  if (request.has_update()) {
    UpdateSettings(request.update(), std::move(reply));
    return;
  }
  AskToStop(request.namespace_(), request.stop_session());
  pb::QueueStatus status = Status(request.namespace_(), request.task_queue());
  if (request.with_unserved()) queues_.AddUnserved(request.namespace_(), status);
  reply(std::move(status));
}

void Service::UpdateSettings(const pb::UpdateTaskQueueRequest& update, Reply<pb::QueueStatus> reply) {
  pb::TaskQueueSettings settings = queues_.SettingsOf(update.namespace_(), update.task_queue());
  if (IsDefault(settings) && queues_.ConfiguredCount() >= kMaxQueuesWithSettings) {
    reply(Refuse(Code::kFailedPrecondition, "a server may have {} task queues with settings; clear some",
                 kMaxQueuesWithSettings));
    return;
  }
  if (update.has_builds()) {
    const pb::BuildRouting before = std::exchange(*settings.mutable_builds(), update.builds());
    const std::string& current = update.builds().current();
    settings.mutable_builds()->set_previous(current.empty()               ? ""
                                            : current == before.current() ? before.previous()
                                                                          : before.current());
  }
  if (update.has_limits()) *settings.mutable_limits() = update.limits();
  queues_.Configure(settings);
  MatchSoon();
  store_.SaveSettings(std::move(settings), [reply = std::move(reply)] mutable { reply({}); });
}

pb::QueueStatus Service::Status(const std::string& space, const std::string& task_queue) const {
  pb::QueueStatus status;
  for (const std::string& name : task_queue.empty() ? queues_.Names(space) : std::set{task_queue}) {
    pb::DescribeTaskQueueResponse& queue =
        task_queue.empty() ? *status.add_queues() : *status.mutable_backlog();
    *queue.mutable_workflows() = queues_.Describe({space, name, /*workflow=*/true});
    *queue.mutable_activities() = queues_.Describe({space, name, /*workflow=*/false});
    *queue.mutable_settings() = queues_.SettingsOf(space, name);
  }
  for (const auto& [id, session] : sessions_) {
    const bool polls = task_queue.empty() || session.Registration().task_queue() == task_queue;
    if (session.Space() != space || !polls) continue;
    if (!session.welcomed) {
      *status.add_absent() = session.Registration();
      continue;
    }
    pb::WorkerStatus& worker = *status.add_workers();
    *worker.mutable_registration() = session.Registration();
    worker.set_workflow_tasks(session.SlotsInUse(/*workflow=*/true));
    worker.set_activities(session.SlotsInUse(/*workflow=*/false));
    worker.set_draining(session.draining);
  }
  return status;
}

}  // namespace swarmflow::matching
