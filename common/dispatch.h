#pragma once

// How history and matching see each other. Neither calls back before it returns.

#include <optional>
#include <string>

#include "common/protocol.h"
#include "common/result.h"
#include "swarmflow/v1/internal.pb.h"

namespace swarmflow {

// Matching, as history sees it. It remembers nothing durably: history offers a run's tasks again
// whenever it loads the run.
class Dispatcher {
 public:
  virtual ~Dispatcher() = default;

  virtual void Offer(pb::TaskOffer offer) = 0;

  // Takes a task off its queue, or tells the worker that has it to stop. Ignores an unknown token.
  virtual void Revoke(const pb::TaskToken& token) = 0;
};

// History, as matching sees it. A callback runs only when all that led to its answer is durable.
class TaskSource {
 public:
  virtual ~TaskSource() = default;

  // Records that `session` runs the task, and gives what to send it, or nothing if the offer is stale.
  // Asking again for the same session gives the task again.
  virtual void StartTask(const std::string& space, const pb::TaskToken& token, SessionId session,
                         Callback<std::optional<pb::Task>> done) = 0;

  // Tells `done` whether the report counted, now or when it was first made.
  virtual void ReportTask(const std::string& space, SessionId session, pb::Report report,
                          Callback<bool> done) = 0;

  virtual void HeartbeatTask(const std::string& space, SessionId session, pb::Heartbeat heartbeat) = 0;

  // The session that had the task, or that it is pinned to, has ended.
  virtual void LoseTask(const std::string& space, const pb::TaskToken& token, std::string reason) = 0;
};

}  // namespace swarmflow
