#include "swarmflow/future.h"

#include <algorithm>
#include <utility>

#include "worker_sdk/runtime/scope.h"

namespace swarmflow::internal {
namespace {

bool SettledEarlier(const std::shared_ptr<Slot>& left, const std::shared_ptr<Slot>& right) {
  return left->order < right->order;
}

// Appends `slot`, pruning expired entries first. Without pruning the list could grow without bound: a long
// wait may be in any number of WhenAny calls, and a scope may see any number of operations.
void AddPruning(std::vector<std::weak_ptr<Slot>>& slots, const std::shared_ptr<Slot>& slot) {
  if (slots.size() == slots.capacity()) {
    std::erase_if(slots, std::mem_fn(&std::weak_ptr<Slot>::expired));
    slots.reserve(2 * slots.size());
  }
  slots.push_back(slot);
}

// Only a WhenAll of no futures has no run queue, and nobody ever waits for it.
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

// The combination is notified of the inputs that have already settled, in the order in which they settled.
template <class Kind>
std::shared_ptr<Kind> Combine(Slots inputs) {
  auto combined = std::make_shared<Kind>(std::move(inputs));
  Slots settled;
  for (const std::shared_ptr<Slot>& input : combined->inputs) {
    input->Observe();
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
  for (Waiter& waiter : std::exchange(waiters, {})) queue->ready.push_back(std::move(waiter));
  for (const std::weak_ptr<Slot>& dependent : std::exchange(dependents_, {})) {
    if (const std::shared_ptr<Slot> alive = dependent.lock()) alive->OnInputSettled(*this);
  }
}

void Slot::Cancel() {
  if (!Settled() && on_cancel) std::exchange(on_cancel, nullptr)();
}

void Slot::Notify(const std::shared_ptr<Slot>& dependent) { AddPruning(dependents_, dependent); }

Scope::Scope(RunQueue* run_queue) : Slot(run_queue) {
  on_cancel = [this] {
    Settle();
    for (const std::weak_ptr<Slot>& member : std::exchange(members_, {})) {
      if (const std::shared_ptr<Slot> alive = member.lock()) alive->Cancel();
    }
  };
}

void Scope::Add(const std::shared_ptr<Slot>& member) {
  member->scope = shared_from_this();
  if (Settled()) {
    member->Cancel();
  } else {
    AddPruning(members_, member);
  }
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
