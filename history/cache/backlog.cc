#include "history/cache/backlog.h"

namespace swarmflow::history {
namespace {

// A queue's classes share the runs. Each class is fetched again when half of what it has is served.
constexpr std::uint32_t kRunsFetchedAtOnce = 100;
constexpr int kTasksFetchedAtOnce = 2000;
// Further classes wait until half of these have been served.
constexpr std::uint32_t kMaxClasses = 1000;
constexpr Duration kLookInterval{20};

}  // namespace

Backlog::Backlog(Loop& loop, Store& store, Committer& committer, Workflows& workflows)
    : loop_(loop), store_(store), committer_(committer), workflows_(workflows) {
  workflows_.on_parked = [this](const TaskClass& task_class) {
    if (const auto queue = polled_.find(task_class.queue); queue != polled_.end())
      AddClass(queue->second, task_class);
  };
}

void Backlog::SetPolled(const QueueKey& key, bool polled) {
  if (polled) {
    if (!polled_.contains(key)) LookSoon(polled_[key] = std::make_shared<Queue>(key, loop_));
  } else if (const auto queue = polled_.extract(key)) {
    for (const Line& line : queue.mapped()->lines | std::views::values) {
      for (const Fetched& run : line.fetched) workflows_.Unpin(*run.workflow);
    }
  }
}

void Backlog::AddClass(const QueuePointer& queue, const TaskClass& task_class) {
  if (queue->lines.size() < kMaxClasses || queue->lines.contains(task_class)) {
    queue->lines[task_class].may_have_parked = true;
  } else {
    queue->may_have_other_classes = true;
  }
  LookSoon(queue);
}

void Backlog::LookSoon(const QueuePointer& queue) {
  if (std::exchange(queue->looking, true)) return;
  queue->next_look.Set(loop_.Now() + kLookInterval,
                       [this, weak = std::weak_ptr(queue)] { Look(weak.lock()); });
}

void Backlog::Look(const QueuePointer& queue) {
  queue->looking = false;
  for (auto& [task_class, line] : queue->lines) {
    ReleaseServed(task_class, line);
    const auto share = std::max<std::uint32_t>(kRunsFetchedAtOnce / queue->lines.size(), 1);
    const int tasks =
        std::ranges::fold_left(line.fetched | std::views::transform(&Fetched::tasks), 0, std::plus());
    if (line.may_have_parked && line.awaited == 0 && line.fetched.size() <= share / 2 &&
        tasks <= kTasksFetchedAtOnce / 2)
      Fetch(queue, task_class, share);
  }
  std::erase_if(queue->lines, [](const auto& entry) {
    return !entry.second.may_have_parked && entry.second.awaited == 0 && entry.second.fetched.empty();
  });
  if (queue->may_have_other_classes && queue->lines.size() <= kMaxClasses / 2) FindClasses(queue);
  if (!queue->lines.empty()) LookSoon(queue);
}

void Backlog::ReleaseServed(const TaskClass& task_class, Line& line) {
  std::erase_if(line.fetched, [&](const Fetched& each) {
    if (each.workflow->run && WaitsWith(*each.workflow->run, task_class, each.time)) return false;
    workflows_.Unpin(*each.workflow);
    return true;
  });
}

void Backlog::FindClasses(const QueuePointer& queue) {
  queue->may_have_other_classes = false;
  store_.FindParkedClasses(queue->key, kMaxClasses + 1,
                           [this, weak = std::weak_ptr(queue)](const std::vector<TaskClass>& found) {
                             const QueuePointer same = weak.lock();
                             if (!same) return;
                             for (const TaskClass& task_class : found) AddClass(same, task_class);
                           });
}

void Backlog::Fetch(const QueuePointer& queue, const TaskClass& task_class, std::uint32_t count) {
  Line& line = queue->lines.at(task_class);
  line.may_have_parked = false;
  ++line.awaited;
  auto on_found = [this, weak = std::weak_ptr(queue), task_class, &line,
                   count](const std::vector<ParkedRun>& found) {
    const QueuePointer same = weak.lock();
    if (!same) return;
    --line.awaited;
    std::size_t taken = 0;
    for (int tasks = 0; taken < found.size() && tasks < kTasksFetchedAtOnce; tasks += found[taken++].tasks)
      Load(same, task_class, found[taken]);
    if (taken < found.size() || taken == count) line.may_have_parked = true;
  };
  // After the commit, the runs that were fetched earlier are no longer stored as parked.
  committer_.AfterCommit([this, task_class, count, on_found = std::move(on_found)] {
    store_.FindParked(task_class, count, on_found);
  });
}

void Backlog::Load(const QueuePointer& queue, const TaskClass& task_class, const ParkedRun& run) {
  Line& line = queue->lines.at(task_class);
  ++line.awaited;
  workflows_.With(run.key, [this, weak = std::weak_ptr(queue), &line, tasks = run.tasks](Workflow& workflow) {
    if (weak.expired()) return;
    --line.awaited;
    workflows_.Pin(workflow);
    line.fetched.push_back({&workflow, tasks, loop_.Now()});
  });
}

}  // namespace swarmflow::history
