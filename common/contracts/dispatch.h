#pragma once

// The interfaces between the history and matching services. No method calls back before it returns.

#include <string>

#include "common/contracts/protocol.h"
#include "common/result.h"
#include "swarmflow/v1/internal.pb.h"

namespace swarmflow {

// A task queue's workflow tasks, or its activities.
struct QueueKey {
  std::string space;
  std::string name;
  bool workflow = false;

  auto operator<=>(const QueueKey&) const = default;
};

// Tasks that the same workers can take, and that wait in one line.
struct TaskClass {
  QueueKey queue;
  std::string type;
  std::string build_id;  // Empty unless the tasks are pinned.
  std::uint32_t priority = kDefaultPriority;
  std::string fairness_key;

  auto operator<=>(const TaskClass&) const = default;
};

// The matching service, as history sees it. Matching stores no tasks: history offers a run's tasks again
// whenever it loads the run, and whenever matching may have lost them.
class Dispatcher {
 public:
  virtual ~Dispatcher() = default;

  // A task may be offered more than once. Only one session can start it.
  virtual void Offer(pb::TaskOffer offer) = 0;

  // Takes a task off its queue, or tells the worker that has it to stop. Ignores an unknown token.
  virtual void Revoke(const pb::TaskToken& token) = 0;

  // Takes a task off its queue, and tells no worker. A start that is already requested may still succeed.
  virtual void Withdraw(const pb::TaskToken& token) = 0;

  // False while some queue's matching service is unreachable, so that its workers' heartbeats cannot arrive.
  [[nodiscard]] virtual bool ReachesAllQueues() const = 0;
};

// History, as matching sees it.
class TaskSource {
 public:
  virtual ~TaskSource() = default;

  // `done` runs only when all that led to the reply is durable. Requests about one workflow keep their
  // order, and each is safe to repeat.
  virtual void Ask(pb::TaskRequest request, Callback<pb::TaskReply> done) = 0;

  // Tells history whether any worker polls the queue. History fetches parked runs only for polled queues.
  virtual void SetPolled(const QueueKey& queue, bool polled) = 0;
};

}  // namespace swarmflow
