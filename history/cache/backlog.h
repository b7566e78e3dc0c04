#pragma once

#include "history/cache/workflows.h"

namespace swarmflow::history {

// Brings parked runs back into memory, the oldest first, as fast as workers take their tasks. Each class of
// tasks is fetched apart, so that matching has some of every type, build, priority and fairness key to choose
// from. The backlog of a queue that nobody polls costs no memory at all.
class Backlog {
 public:
  Backlog(Loop& loop, Store& store, Committer& committer, Workflows& workflows);

  void SetPolled(const QueueKey& key, bool polled);

 private:
  // A run that is pinned in memory until workers have started the tasks that it was fetched for.
  struct Fetched {
    Workflow* workflow = nullptr;
    int tasks = 0;
    TimePoint time;
  };
  struct Line {
    bool may_have_parked = true;
    int awaited = 0;  // Reads and loads that are under way.
    std::vector<Fetched> fetched;
  };
  struct Queue {
    Queue(QueueKey queue_key, Loop& loop) : key(std::move(queue_key)), next_look(loop) {}

    const QueueKey key;
    std::map<TaskClass, Line> lines;
    bool may_have_other_classes = true;
    bool looking = false;
    Alarm next_look;
  };
  // Callbacks hold a weak pointer, since the queue may lose its last poller meanwhile.
  using QueuePointer = std::shared_ptr<Queue>;

  void AddClass(const QueuePointer& queue, const TaskClass& task_class);
  void LookSoon(const QueuePointer& queue);
  void Look(const QueuePointer& queue);
  void ReleaseServed(const TaskClass& task_class, Line& line);
  void FindClasses(const QueuePointer& queue);
  void Fetch(const QueuePointer& queue, const TaskClass& task_class, std::uint32_t count);
  void Load(const QueuePointer& queue, const TaskClass& task_class, const ParkedRun& run);

  Loop& loop_;
  Store& store_;
  Committer& committer_;
  Workflows& workflows_;
  std::map<QueueKey, QueuePointer> polled_;
};

}  // namespace swarmflow::history
