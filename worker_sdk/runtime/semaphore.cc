#include "swarmflow/semaphore.h"

namespace swarmflow {

struct Semaphore::State {
  WorkflowContext& context;
  std::size_t free;
  std::deque<Future<void>> waiting;
};

Semaphore::Semaphore(WorkflowContext& context, std::size_t permits)
    : state_(std::make_shared<State>(context, permits)) {
  if (permits == 0) throw std::invalid_argument("a semaphore without permits would wait for ever");
}

Task<Semaphore::Permit> Semaphore::AcquireFrom(std::shared_ptr<State> state) {
  if (state->free > 0) {
    --state->free;
  } else {
    co_await state->waiting.emplace_back(state->context.NewWait("a semaphore's permit"));
  }
  co_return Permit(state.get(), {state});
}

void Semaphore::Release::operator()(State* state) const {
  // A waiter whose future is already ready has been canceled.
  while (!state->waiting.empty() && state->waiting.front().Ready()) state->waiting.pop_front();
  if (state->waiting.empty()) {
    ++state->free;
  } else {
    state->waiting.front().SharedSlot()->Settle();
  }
}

}  // namespace swarmflow
