#include "history/workflows.h"

#include <memory>

#include "history/machine/lifecycle.h"

namespace swarmflow::history {
namespace {

constexpr Duration kScanInterval{1000};
// A scan loads what wakes this soon, so that its timers fire on time.
constexpr Duration kScanHorizon = 2 * kScanInterval;

}  // namespace

Workflows::Workflows(Loop& loop, Store& store, Committer& committer, Requests& requests, Outbox& outbox,
                     RandomSource random, std::optional<std::size_t> idle_capacity)
    : loop_(loop),
      store_(store),
      committer_(committer),
      requests_(requests),
      outbox_(outbox),
      random_(std::move(random)),
      idle_capacity_(idle_capacity),
      scan_(loop) {}

void Workflows::Recover(Dispatcher& dispatcher, Callback<> done) {
  dispatcher_ = &dispatcher;
  LoadWaking(TimePoint(), std::move(done));
}

void Workflows::LoadWaking(TimePoint from, Callback<> done) {
  auto on_found = [this, done = std::move(done)](const std::vector<WorkflowKey>& keys) mutable {
    struct Progress {
      std::size_t left;
      Callback<> done;
    };
    const auto progress = std::make_shared<Progress>(keys.size() + 1, std::move(done));
    const auto count = [progress] {
      if (--progress->left == 0) progress->done();
    };
    for (const WorkflowKey& key : keys) With(key, [count](Workflow&) { count(); });
    count();
    // Those with tasks, which wake at the epoch, are in memory from now on.
    if (idle_capacity_) scan_.Set(loop_.Now() + kScanInterval, [this] { LoadWaking(FromMillis(1), [] {}); });
  };
  store_.FindWaking(from, idle_capacity_ ? loop_.Now() + kScanHorizon : kNever, std::move(on_found));
}

void Workflows::With(const WorkflowKey& key, Callback<Workflow&> use) {
  const auto [entry, added] = cached_.try_emplace(key, key, loop_, committer_);
  Workflow& workflow = entry->second;
  if (workflow.loaded) {
    Pin(workflow);
    use(workflow);
    Unpin(workflow);
    return;
  }
  workflow.awaiting_load.push_back(std::move(use));
  if (!added) return;
  store_.Load({.key = key},
              [this, &workflow](std::optional<Run> run) { OnLoaded(workflow, std::move(run)); });
}

void Workflows::OnLoaded(Workflow& workflow, std::optional<Run> run) {
  Pin(workflow);
  workflow.loaded = true;
  workflow.run = std::move(run);
  if (workflow.run) {
    workflow.generation = workflow.run->generation;
    workflow.run->task.serial = random_();
    Transition change(*workflow.run, loop_.Now());
    Resume(change);
    Dispatch(std::move(change).Finish());
    SetAlarm(workflow);
  }
  for (Callback<Workflow&>& use : std::exchange(workflow.awaiting_load, {})) use(workflow);
  Unpin(workflow);
}

void Workflows::Change(Workflow& workflow, Callback<Transition&> decide) {
  Run& run = workflow.run.value();
  const bool is_new = run.last_event_id == 0;
  const bool was_open = run.Open();
  const TimePoint old_wake_time = run.WakeTime();

  Transition change(run, loop_.Now());
  decide(change);
  NoteUpdates(workflow, change.updates);
  // Callers that a run leaves are for the run that follows it.
  run.task.callers_wait = run.Open() ? !workflow.queries.Empty() || workflow.updates.NeedTask()
                                     : !workflow.queries.Empty() && run.ChainEnded();
  Effects effects = std::move(change).Finish();

  const bool closed = was_open && !run.Open();
  committer_.Stage(run, effects,
                   is_new || closed || run.WakeTime() != old_wake_time ||
                       std::ranges::any_of(effects.events, &pb::Event::has_attribute_updated));
  Dispatch(std::move(effects));
  SetAlarm(workflow);
  // Were it evicted before the commit, a load would read the state from before this change.
  PinUntilCommit(workflow);
  if (closed) OnClosed(workflow);
}

void Workflows::NoteUpdates(Workflow& workflow, const std::vector<UpdateNews>& updates) {
  for (const UpdateNews& news : updates) {
    workflow.updates.Apply(news);
    // Until it has an outcome, the run itself shows that it was accepted.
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
  // By then, a load that could still see the run has called back.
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
    dispatcher_->Revoke(workflow.run->Token(kWorkflowTaskSeq, workflow.run->task.serial));
  }
  workflow.run.reset();
}

void Workflows::Dispatch(Effects effects) {
  // An offer need not wait for the commit. It reaches a worker only through StartTask, which does; and
  // where a worker has room, that start joins the very commit that schedules the task.
  for (pb::TaskOffer& offer : effects.offers) dispatcher_->Offer(std::move(offer));
  for (pb::Message& message : effects.messages) outbox_.Send(std::move(message));
  if (effects.revocations.empty()) return;
  committer_.AfterCommit([this, tokens = std::move(effects.revocations)] {
    for (const pb::TaskToken& token : tokens) dispatcher_->Revoke(token);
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
  // An alarm that rings early finds nothing due, which is cheaper than moving it at every change.
  const TimePoint next = workflow.run.value().deadlines.Next();
  if (next >= workflow.alarm_time) return;
  workflow.alarm_time = next;
  workflow.alarm.Set(next, [this, &workflow] {
    // While the store is slow, tasks are not handed out, and so must not time out.
    Pin(workflow);
    committer_.AfterCommit([this, &workflow] {
      workflow.alarm_time = kNever;
      if (workflow.run) Change(workflow, HandleDeadlines);
      Unpin(workflow);
    });
  });
}

void Workflows::PinUntilCommit(Workflow& workflow) {
  Pin(workflow);
  committer_.AfterCommit([this, &workflow] { Unpin(workflow); });
}

void Workflows::Pin(Workflow& workflow) {
  ++workflow.pins;
  if (const auto position = std::exchange(workflow.idle_position, std::nullopt)) idle_.erase(*position);
}

void Workflows::Unpin(Workflow& workflow) {
  if (--workflow.pins > 0 || !workflow.watchers.empty() || !workflow.queries.Empty() ||
      workflow.updates.Size() > 0)
    return;
  if (workflow.run && (workflow.run->task.phase != WorkflowTask::Phase::kNone ||
                       workflow.run->WakeTime() <= loop_.Now() + 2 * kScanHorizon)) {
    return;
  }
  workflow.idle_position = idle_.insert(idle_.end(), &workflow);
  if (!idle_capacity_ || idle_.size() <= *idle_capacity_) return;
  cached_.erase(cached_.find(idle_.front()->key));
  idle_.pop_front();
}

}  // namespace swarmflow::history
