#include "history/cache/workflows.h"

#include "common/metrics.h"
#include "history/machine/lifecycle.h"

namespace swarmflow::history {
namespace {

const Counter kLoads("swarmflow_run_loads_total", "Runs rebuilt from their stored history", {Labels()});

}  // namespace

Workflows::Workflows(Loop& loop, Store& store, Committer& committer, Requests& requests, Outbox& outbox,
                     Dispatcher& dispatcher, RandomSource random, std::optional<CacheLimits> limits)
    : loop_(loop),
      store_(store),
      committer_(committer),
      requests_(requests),
      outbox_(outbox),
      dispatcher_(dispatcher),
      random_(std::move(random)),
      limits_(limits),
      scan_(loop) {}

void Workflows::OfferAgain(const std::function<bool(const std::string&, const std::string&)>& lost) {
  for (auto& [key, workflow] : cached_) {
    if (!workflow.run || workflow.run->parked) continue;
    Transition change(*workflow.run, loop_.Now());
    history::OfferAgain(change, [&](const std::string& queue) { return lost(key.space, queue); });
    Dispatch(std::move(change).Finish());
    SetAlarm(workflow);
  }
}

void Workflows::With(const WorkflowKey& key, Callback<Workflow&> use) {
  const auto [entry, added] = cached_.try_emplace(key, key, loop_, committer_);
  Workflow& workflow = entry->second;
  if (workflow.loaded) {
    Pin(workflow);
    Unpark(workflow);
    use(workflow);
    Unpin(workflow);
    return;
  }
  workflow.awaiting_load.push_back(std::move(use));
  if (!added) return;
  store_.Load({.key = key}, [this, &workflow](Loaded loaded) { OnLoaded(workflow, std::move(loaded)); });
}

void Workflows::OnLoaded(Workflow& workflow, Loaded loaded) {
  Pin(workflow);
  workflow.loaded = true;
  workflow.run = std::move(loaded.run);
  workflow.never_called = !workflow.run && !loaded.has_requests && !requests_.HasUncommitted(workflow.key);
  if (workflow.run) {
    workflow.generation = workflow.run->generation;
    workflow.run->task.serial = random_();
    kLoads.Add();
    Activate(workflow);
  }
  for (Callback<Workflow&>& use : std::exchange(workflow.awaiting_load, {})) use(workflow);
  Unpin(workflow);
}

void Workflows::Activate(Workflow& workflow) {
  Run& run = workflow.run.value();
  const bool was_parked = std::exchange(run.parked, false);
  Transition change(run, loop_.Now());
  Resume(change);
  Dispatch(std::move(change).Finish());
  SetAlarm(workflow);
  if (!was_parked) return;
  committer_.StageBacklog(run, {});
  PinUntilCommit(workflow);
}

void Workflows::Change(Workflow& workflow, Callback<Transition&> decide) {
  Unpark(workflow);
  Run& run = workflow.run.value();
  const bool is_new = run.last_event_id == 0;
  const bool was_open = run.Open();
  const bool was_stuck = run.Stuck();
  const TimePoint old_wake_time = run.WakeTime();

  Transition change(run, loop_.Now());
  decide(change);
  NoteUpdates(workflow, change.updates);
  // Queries and updates that a closed run leaves unanswered wait for the next run of the chain.
  run.task.callers_wait = run.Open() ? !workflow.queries.Empty() || workflow.updates.NeedTask()
                                     : !workflow.queries.Empty() && run.ChainEnded();
  Effects effects = std::move(change).Finish();

  const bool closed = was_open && !run.Open();
  const auto is_indexed = [](const pb::Event& event) {
    return event.has_attribute_updated() || event.has_build_pinned();
  };
  committer_.Stage(run, effects,
                   is_new || closed || run.WakeTime() != old_wake_time ||
                       std::ranges::any_of(effects.events, is_indexed) ||
                       ((was_stuck || run.Stuck()) && !effects.attempts.empty()));
  Dispatch(std::move(effects));
  SetAlarm(workflow);
  // If the workflow were evicted before the commit, a load would read the state from before this change.
  PinUntilCommit(workflow);
  if (closed) OnClosed(workflow);
}

void Workflows::NoteUpdates(Workflow& workflow, const std::vector<UpdateStatusChange>& updates) {
  for (const UpdateStatusChange& news : updates) {
    workflow.updates.Apply(news);
    // An update without an outcome needs no record here: the run itself shows that it was accepted.
    if (!news.outcome) continue;
    pb::Answer answer;
    *answer.mutable_outcome() = *news.outcome;
    requests_.Record(UpdateKey(workflow.key, news.id), std::move(answer));
  }
}

void Workflows::Begin(Workflow& workflow, Callback<Transition&> start) {
  Run run{.key = workflow.key, .run_id = MakeUuid(loop_.Now(), random_), .generation = ++workflow.generation};
  run.task.serial = random_();
  if (workflow.run) run.last_event_at = workflow.run->last_event_at;
  DropRun(workflow);
  workflow.never_called = false;
  workflow.run = std::move(run);
  Change(workflow, std::move(start));
}

void Workflows::Delete(Workflow& workflow) {
  committer_.StageDeletion(workflow.run.value());
  DropRun(workflow);
  workflow.queries.RefuseAll({Code::kNotFound, "the workflow has been deleted"});
  PinUntilCommit(workflow);
}

void Workflows::Discard(const RunFilter& run) {
  committer_.StageDiscard(run.key, run.run_id);
  // After the commit, any load that could still see the run has called back.
  committer_.AfterCommit([this, run] {
    const auto cached = cached_.find(run.key);
    if (cached == cached_.end() || !cached->second.run || cached->second.run->run_id != run.run_id) return;
    Workflow& workflow = cached->second;
    DropRun(workflow);
    workflow.queries.RefuseAll({Code::kNotFound, "the workflow has been deleted"});
    PinUntilCommit(workflow);
  });
}

void Workflows::DropRun(Workflow& workflow) {
  if (workflow.run && workflow.run->task.phase != WorkflowTask::Phase::kNone) {
    dispatcher_.Revoke(workflow.run->Token(kWorkflowTaskSeq, workflow.run->task.serial));
  }
  workflow.run.reset();
}

void Workflows::Dispatch(Effects effects) {
  // An offer need not wait for the commit. It reaches a worker only through StartTask, which does; and
  // where a worker has room, that start joins the very commit that schedules the task.
  for (const pb::TaskToken& token : effects.withdrawals) dispatcher_.Withdraw(token);
  for (pb::TaskOffer& offer : effects.offers) dispatcher_.Offer(std::move(offer));
  for (pb::Message& message : effects.messages) outbox_.Send(std::move(message));
  if (effects.revocations.empty()) return;
  committer_.AfterCommit([this, tokens = std::move(effects.revocations)] {
    for (const pb::TaskToken& token : tokens) dispatcher_.Revoke(token);
  });
}

void Workflows::OnClosed(Workflow& workflow) {
  Run& run = workflow.run.value();
  if (run.Continues()) {
    if (run.closing_event.workflow_continued_as_new().discard_history())
      committer_.StageDiscard(run.key, run.run_id);
    Begin(workflow, [previous = run](Transition& change) { ContinueRun(change, previous); });
    return;
  }
  if (!run.ChainEnded()) return;
  workflow.updates.Close(CheckOpen(run).error());
  pb::AwaitWorkflowResponse response;
  *response.mutable_closing_event() = run.closing_event;
  for (Workflow::Watcher& watcher : std::exchange(workflow.watchers, {})) {
    committer_.AnswerAfterCommit(std::move(watcher.reply), response);
  }
}

void Workflows::SetAlarm(Workflow& workflow) {
  // An alarm that fires early finds nothing due, which is cheaper than moving the alarm at every change.
  const TimePoint next = workflow.run.value().deadlines.Next();
  if (next >= workflow.alarm_time) return;
  workflow.alarm_time = next;
  workflow.alarm.Set(next, [this, &workflow] {
    // While the store is slow, tasks are not handed out, and so must not time out.
    Pin(workflow);
    committer_.AfterCommit([this, &workflow] {
      workflow.alarm_time = kNever;
      if (workflow.run) {
        Change(workflow, [this](Transition& change) {
          if (!dispatcher_.ReachesAllQueues()) RestartTimeouts(change);
          HandleDeadlines(change);
        });
      }
      Unpin(workflow);
    });
  });
}

}  // namespace swarmflow::history
