// How a task that may crash workers gets one to itself. history/machine/operations/crashes.h has the other
// half.
#include "matching/service.h"

namespace swarmflow::matching {
namespace {

// The session's other tasks may be long, and the queue must not stand still for them.
constexpr Duration kLongestWaitToBeAlone = std::chrono::seconds(10);
constexpr Duration kRivalCheckInterval{100};

}  // namespace

void Service::Isolate(Session& session, const pb::TaskToken& token, Duration span) {
  const bool workflow = IsWorkflowTask(token);
  Session::Isolation& isolation = session.IsolationOf(workflow);
  isolation.task_key = TaskKey(token);
  isolation.span = span;
  isolation.begun = false;
  isolation.end.Set(loop_.Now() + std::min(span, kLongestWaitToBeAlone),
                    [this, &session, workflow] { BeginIsolated(session, workflow); });
  CheckIsolation(session, workflow);
}

void Service::CheckIsolation(Session& session, bool workflow) {
  const Session::Isolation& isolation = session.IsolationOf(workflow);
  if (isolation.task_key.empty()) return;
  if (!session.Assignments().contains(isolation.task_key)) {
    EndIsolation(session, workflow);
  } else if (!isolation.begun && session.SlotsInUse(workflow) <= 1) {
    BeginIsolated(session, workflow);
  }
}

void Service::BeginIsolated(Session& session, bool workflow) {
  Session::Isolation& isolation = session.IsolationOf(workflow);
  // If a suspect of each kind ran at once, a crash would point to neither.
  if (session.IsolationOf(!workflow).begun || !session.link) {
    isolation.end.Set(loop_.Now() + kRivalCheckInterval,
                      [this, &session, workflow] { BeginIsolated(session, workflow); });
    return;
  }
  isolation.begun = true;
  isolation.end.Set(loop_.Now() + isolation.span,
                    [this, &session, workflow] { EndIsolation(session, workflow); });
  Deliver(session, session.Assignments().at(isolation.task_key));
}

void Service::EndIsolation(Session& session, bool workflow) {
  Session::Isolation& isolation = session.IsolationOf(workflow);
  isolation.task_key.clear();
  isolation.begun = false;
  isolation.end.Set(kNever, nullptr);
  queues_.NoteRoom(session);
  MatchSoon();
}

pb::TaskRequest::Blame Service::BlameForDeath(Session& session, const pb::TaskToken& token) {
  const Session::Isolation& isolation = session.IsolationOf(IsWorkflowTask(token));
  return isolation.begun && isolation.task_key == TaskKey(token) ? pb::TaskRequest::CULPRIT
                                                                 : pb::TaskRequest::SUSPECT;
}

}  // namespace swarmflow::matching
