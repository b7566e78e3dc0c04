#include "tests/simulation/checker.h"

namespace swarmflow::simulation {

namespace {

// Whether a run may end so. No id is used twice, so any other run comes from a start that took effect again.
bool IsExpectedEnd(const pb::RunSummary& run, bool is_last) {
  const pb::RunStatus status = run.status();
  if (run.workflow_id().starts_with("idle") || run.workflow_type() == kPoison.name)
    return is_last && status == pb::RUN_STATUS_TERMINATED;
  if (is_last || run.workflow_type() == kTick.name) return status == pb::RUN_STATUS_COMPLETED;
  if (run.workflow_type() == kParent.name)
    return status == pb::RUN_STATUS_COMPLETED || status == pb::RUN_STATUS_TERMINATED;
  return status == pb::RUN_STATUS_CONTINUED_AS_NEW;
}

}  // namespace

void Checker::OnTask(const pb::Task& task, const pb::Registration& worker) {
  const pb::TaskToken& token = task.token();
  world_.Trace(TaskKey(token));
  const auto stored = tables_.runs.find(token.run_id());
  if (stored == tables_.runs.end()) {
    world_.Violate(
        std::format("a task of {} was handed out before its run was durable", token.workflow_id()));
    return;
  }
  if (task.has_activity()) {
    world_.Expect(std::ranges::contains(worker.activity_types(), task.activity().activity_type()),
                  "{} got a type that it lacks", worker.name());
    CheckActivityTask(stored->second, task, worker.session());
    return;
  }
  const std::vector<pb::Event>& events = stored->second.events;
  const auto durable = [&](const pb::Event& event) {
    return event.id() <= std::ssize(events) &&
           events[event.id() - 1].SerializeAsString() == event.SerializeAsString();
  };
  world_.Expect(task.workflow().through_event_id() <= std::ssize(events) &&
                    std::ranges::all_of(task.workflow().events(), durable),
                "a workflow task of {} was handed out before its events were durable", token.workflow_id());
  std::string pin = worker.build_id();
  for (const pb::Event& event : events | std::views::take(task.workflow().through_event_id())) {
    if (event.has_build_pinned()) pin = event.build_pinned().build_id();
  }
  world_.Expect(pin == worker.build_id(), "{} is pinned to {}, and went to {}", token.workflow_id(), pin,
                worker.name());
}

void Checker::OnAttemptBegun(const ActivityContext& attempt, bool may_be_local) {
  const ActivityInfo& info = attempt.Info();
  // If its workflow task is lost, the next one may give its number to the same call or to another.
  if (may_be_local && info.attempt == 1) {
    local_attempts_run_.emplace(info.run_id, info.activity_number);
    return;
  }
  const bool is_new = attempts_run_.emplace(info.run_id, info.activity_number, info.attempt).second;
  world_.Expect(is_new, "attempt {} at activity {} of {} ran twice", info.attempt, info.activity_number,
                info.workflow_id);
  const std::pair activity(info.run_id, info.activity_number);
  world_.Expect(keyed_.try_emplace(attempt.IdempotencyKey(), activity).first->second == activity,
                "activity {} of {} has another's idempotency key", info.activity_number, info.workflow_id);
}

std::vector<std::span<const pb::Event>> Checker::RunsOf(const std::string& id) const {
  std::vector<std::span<const pb::Event>> runs;
  if (const auto found = tables_.generations.find({"default", id}); found != tables_.generations.end()) {
    for (const std::string& run_id : found->second | std::views::values)
      runs.emplace_back(tables_.runs.at(run_id).events);
  }
  return runs;
}

void Checker::CheckActivityTask(const StoredRun& run, const pb::Task& task, SessionId session) {
  const pb::TaskToken& token = task.token();
  const std::string name =
      std::format("attempt {} at activity {} of {}", token.attempt(), token.seq(), token.workflow_id());
  bool scheduled = false;
  bool started = false;
  bool closed = run.row.summary.status() != pb::RUN_STATUS_RUNNING;
  for (const pb::Event& event : run.events) {
    if (const pb::ActivityScheduled& request = event.activity_scheduled(); request.seq() == token.seq()) {
      scheduled = request.input().data() == task.activity().input().data();
      const std::uint32_t allowed = request.retry().maximum_attempts();
      world_.Expect(allowed == 0 || token.attempt() <= allowed, "{} is one too many", name);
    }
    started |= event.activity_started().seq() == token.seq() && event.activity_started().session() == session;
    closed |= event.activity_completed().seq() == token.seq() || event.activity_failed().seq() == token.seq();
  }
  if (token.attempt() > 1) {
    // It may have been written off on its way here.
    const auto latest = run.attempts.find(token.seq());
    started =
        closed || (latest != run.attempts.end() &&
                   (latest->second.number() > token.attempt() ||
                    (latest->second.number() == token.attempt() && latest->second.session() == session)));
  }
  world_.Expect(scheduled && started, "{} was handed out before its start was durable", name);
}

void Checker::OnAcknowledged(const history::RequestKey& request) {
  world_.Expect(tables_.requests.contains(request), "{} was acknowledged before it was durable", request.id);
}

void Checker::OnEntry(const std::string& ledger, const std::string& entry,
                      std::optional<std::size_t> position) {
  ledgers_[ledger].acknowledged.push_back(entry);
  if (position) ledgers_[ledger].positions[entry] = *position;
}

void Checker::OnQuery(const std::string& ledger, std::size_t known, Entries answer) {
  for (const std::string& entry : ledgers_[ledger].acknowledged | std::views::take(known)) {
    world_.Expect(std::ranges::contains(answer, entry), "a query of {} missed {}, which was acknowledged",
                  ledger, entry);
  }
  ledgers_[ledger].views.push_back(std::move(answer));
}

bool Checker::JobsDone() const {
  return tables_.messages.empty() && std::ranges::none_of(tables_.runs, [](const auto& entry) {
           const pb::RunSummary& run = entry.second.row.summary;
           return run.workflow_type() == kJob.name && run.status() == pb::RUN_STATUS_RUNNING;
         });
}

std::vector<std::string> Checker::Leftovers() const {
  std::vector<std::string> left;
  for (const auto& [run_id, run] : tables_.runs) {
    if (run.row.summary.status() == pb::RUN_STATUS_RUNNING) {
      left.push_back(std::format("{} is open after {}", run.key.id, run.events.back().ShortDebugString()));
    } else if (run.row.wake_time != kNever) {
      left.push_back(std::format("{} has closed and is to be woken", run.key.id));
    }
    if (!run.attempts.empty()) left.push_back(std::format("{} has attempts", run.key.id));
    if (!run.backlog.empty()) left.push_back(std::format("{} is in a backlog", run.key.id));
  }
  for (const pb::Message& message : tables_.messages)
    left.push_back(std::format("{} has a message for {}", message.sender_id(), message.workflow_id()));
  return left;
}

void Checker::CheckHistories() {
  for (const auto& [key, run_ids] : tables_.generations) {
    for (const auto& [generation, run_id] : run_ids) {
      const StoredRun& run = tables_.runs.at(run_id);
      world_.Expect(IsExpectedEnd(run.row.summary, generation == run_ids.rbegin()->first),
                    "run {} of {} ended with {}", generation, key.id, run.events.back().ShortDebugString());
      CheckRun(run);
      if (run.row.summary.workflow_type() == kJob.name) CheckActivities(run);
    }
  }
  for (const auto& [id, ledger] : ledgers_) CheckLedger(id, ledger);
}

void Checker::CheckRun(const StoredRun& run) {
  std::map<std::uint32_t, TimePoint> timers;
  std::set<std::pair<pb::Event::KindCase, std::uint32_t>> answers;
  const auto once = [&](const pb::Event& event, std::uint32_t seq) {
    world_.Expect(seq == 0 || answers.emplace(event.kind_case(), seq).second, "event {} of {} is a repeat",
                  event.id(), run.key.id);
  };
  for (const pb::Event& event : run.events) {
    for (const std::uint32_t seq : {event.timer_fired().seq(), event.child_started().seq(),
                                    event.child_closed().seq(), event.message_delivered().seq()})
      once(event, seq);
    const TimePoint time = FromMillis(event.time_ms());
    if (event.has_timer_started()) {
      timers[event.timer_started().seq()] = time + Duration(event.timer_started().duration_ms());
    } else if (event.has_timer_fired()) {
      world_.Expect(time >= timers.at(event.timer_fired().seq()), "a timer of {} fired early", run.key.id);
    } else if (event.has_signal_sent()) {
      const pb::SignalSent& sent = event.signal_sent();
      ledgers_[sent.workflow_id()].from_jobs[run.key.id].push_back(
          FromJson<std::string>(sent.signal().input()));
    } else if (event.has_child_requested()) {
      world_.Expect(tables_.Find({{run.key.space, event.child_requested().workflow_id()}}) != nullptr,
                    "a child of {} was never started", run.key.id);
    } else if (event.has_message_refused()) {
      world_.Violate(std::format("a message of {} was refused: {}", run.key.id,
                                 event.message_refused().failure().message()));
    } else if (event.has_workflow_task_failed()) {
      const pb::Failure& failure = event.workflow_task_failed().failure();
      world_.Expect(failure.kind() != pb::Failure::APPLICATION, "a task of {} failed: {}", run.key.id,
                    failure.message());
    } else if (event.has_workflow_continued_as_new()) {
      world_.Count(kRunContinued);
    }
  }
}

void Checker::CheckActivities(const StoredRun& run) {
  std::map<std::uint32_t, int> outcomes;
  std::set<std::uint32_t> started;
  for (const pb::Event& event : run.events) {
    if (event.has_activity_scheduled()) {
      outcomes.try_emplace(event.activity_scheduled().seq());
    } else if (event.has_activity_started()) {
      if (!started.insert(event.activity_started().seq()).second) world_.Count(kAttemptReturned);
    } else if (const pb::ActivityFailed& failed = event.activity_failed(); event.has_activity_failed()) {
      world_.Expect(!failed.failure().message().ends_with("shut down") ||
                        attempts_run_.contains({run.row.summary.run_id(), failed.seq(), failed.attempt()}),
                    "a shutdown used up an attempt at activity {} of {} that never began", failed.seq(),
                    run.key.id);
      ++outcomes[event.activity_failed().seq()];
      if (event.activity_failed().retry_state() == pb::RETRY_STATE_MAXIMUM_ATTEMPTS)
        world_.Count(kOnlyAttemptLost);
    } else if (event.has_activity_completed()) {
      const pb::ActivityCompleted& completed = event.activity_completed();
      ++outcomes[completed.seq()];
      if (completed.by_operator()) continue;
      world_.Expect(
          FromJson<std::uint32_t>(completed.result()) == completed.attempt() &&
              (attempts_run_.contains({run.row.summary.run_id(), completed.seq(), completed.attempt()}) ||
               (completed.attempt() == 1 &&
                local_attempts_run_.contains({run.row.summary.run_id(), completed.seq()}))),
          "activity {} of {} has another attempt's result", completed.seq(), run.key.id);
    } else if (event.has_workflow_completed()) {
      const int seen = FromJson<int>(event.workflow_completed().result());
      world_.Expect(seen == std::ssize(outcomes), "{} saw {} outcomes of {} activities", run.key.id, seen,
                    outcomes.size());
    }
  }
  for (const auto& [seq, count] : outcomes)
    world_.Expect(count == 1, "activity {} of {} has {} outcomes", seq, run.key.id, count);
}

void Checker::CheckLedger(const std::string& id, const LedgerRecord& ledger) {
  const Entries& result = ledger.result;
  const auto position_of = [&](const std::string& entry) -> std::size_t {
    return std::ranges::find(result, entry) - result.begin();
  };
  Entries sent = ledger.acknowledged;
  for (const auto& [sender, entries] : ledger.from_jobs) {
    sent.append_range(entries);
    world_.Expect(std::ranges::is_sorted(entries, {}, position_of), "{} has the entries of {} out of order",
                  id, sender);
  }
  for (const std::string& entry : sent) {
    const auto count = std::ranges::count(result, entry);
    world_.Expect(count == 1, "{} has entry {} {} times", id, entry, count);
  }
  world_.Expect(result.size() == sent.size(), "{} has {} entries of {}", id, result.size(), sent.size());
  for (const auto& [entry, position] : ledger.positions)
    world_.Expect(position_of(entry) == position, "update {} had a result that {} did not keep", entry, id);
  for (const Entries& view : ledger.views) {
    world_.Expect(std::ranges::mismatch(view, result).in1 == view.end(),
                  "a query saw a state that {} did not keep", id);
  }
}

}  // namespace swarmflow::simulation
