#pragma once

#include <deque>
#include <memory>

#include "swarmflow/workflow.h"

namespace swarmflow {

// Limits how many of a workflow's tasks do something at once. With one permit it is a mutex. Permits go
// out in the order in which they were asked for. Copies share them.
class Semaphore {
  struct State;
  struct Release {
    void operator()(State* state) const;
    std::shared_ptr<State> keep_alive;
  };

 public:
  // A permit returns to the semaphore when it is destroyed or reset.
  using Permit = std::unique_ptr<State, Release>;

  // Throws std::invalid_argument for no permits.
  Semaphore(WorkflowContext& context, std::size_t permits);

  // Throws CanceledError if its scope is canceled while it waits.
  Task<Permit> Acquire() const { return AcquireFrom(state_); }

 private:
  static Task<Permit> AcquireFrom(std::shared_ptr<State> state);

  std::shared_ptr<State> state_;
};

}  // namespace swarmflow
