#include "swarmflow/future.h"

#include <algorithm>
#include <utility>

namespace swarmflow::internal {
namespace {

bool SettledEarlier(const std::shared_ptr<Slot>& left, const std::shared_ptr<Slot>& right) {
  return left->order < right->order;
}

// Only a WhenAll of nothing has none, and nobody ever waits for that.
RunQueue* QueueOf(const Slots& slots) {
  const auto found = std::ranges::find_if(slots, [](const auto& slot) { return slot->queue != nullptr; });
  return found == slots.end() ? nullptr : (*found)->queue;
}

template <class T>
struct Combination : ValueSlot<T> {
  explicit Combination(Slots slots) : ValueSlot<T>(QueueOf(slots)), inputs(std::move(slots)) {
    this->on_cancel = [this] {
      for (const std::shared_ptr<Slot>& input : inputs) input->Cancel();
    };
  }

  Slots inputs;
};

struct All final : Combination<void> {
  using Combination::Combination;

  void OnInputSettled(const Slot& input) override {
    if (input.error || ++done == inputs.size()) Settle(input.error);
  }

  std::size_t done = 0;
};

struct Any final : Combination<std::size_t> {
  using Combination::Combination;

  void OnInputSettled(const Slot& input) override {
    if (Settled()) return;
    value = std::ranges::find(inputs, &input, &std::shared_ptr<Slot>::get) - inputs.begin();
    Settle();
  }
};

// Inputs that have settled already are told of in the order in which they did.
template <class Kind>
std::shared_ptr<Kind> Combine(Slots inputs) {
  auto combined = std::make_shared<Kind>(std::move(inputs));
  Slots settled;
  for (const std::shared_ptr<Slot>& input : combined->inputs) {
    if (input->Settled()) {
      settled.push_back(input);
    } else {
      input->Notify(combined);
    }
  }
  std::ranges::sort(settled, SettledEarlier);
  for (const std::shared_ptr<Slot>& input : settled) combined->OnInputSettled(*input);
  return combined;
}

}  // namespace

void Slot::Settle(std::exception_ptr failure) {
  if (Settled()) return;
  error = std::move(failure);
  order = queue == nullptr ? 1 : ++queue->settled_count;
  for (const std::coroutine_handle<> waiter : std::exchange(waiters, {})) queue->ready.push_back(waiter);
  for (const std::weak_ptr<Slot>& dependent : std::exchange(dependents_, {})) {
    if (const std::shared_ptr<Slot> alive = dependent.lock()) alive->OnInputSettled(*this);
  }
}

void Slot::Cancel() {
  if (!Settled() && on_cancel) std::exchange(on_cancel, nullptr)();
}

void Slot::Notify(const std::shared_ptr<Slot>& dependent) {
  // A long wait may be raced again and again.
  if (dependents_.size() == dependents_.capacity())
    std::erase_if(dependents_, std::mem_fn(&std::weak_ptr<Slot>::expired));
  dependents_.push_back(dependent);
}

std::shared_ptr<ValueSlot<void>> AllOf(Slots inputs) {
  const std::shared_ptr<All> all = Combine<All>(std::move(inputs));
  if (all->inputs.empty()) all->Settle();
  return all;
}

std::shared_ptr<ValueSlot<std::size_t>> AnyOf(Slots inputs) {
  if (inputs.empty()) throw std::invalid_argument("WhenAny of no futures would wait for ever");
  return Combine<Any>(std::move(inputs));
}

}  // namespace swarmflow::internal
