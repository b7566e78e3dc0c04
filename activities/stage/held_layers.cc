#include "activities/stage/held_layers.h"

#include "activities/stage/failures.h"
#include "activities/stage/fault_point.h"

namespace swarmflow::training {
namespace {

// A follower that is further behind gets a whole copy, which is as large as three updates.
constexpr int kLoggedUpdates = 3;

TensorMessage MessageOf(v1::TensorHeader::Kind kind, std::int64_t step, std::string bytes) {
  TensorMessage message;
  message.header.set_kind(kind);
  message.header.set_step(step);
  message.tensors.push_back(std::move(bytes));
  return message;
}

}  // namespace

void HeldLayers::Fence(std::uint32_t placement) {
  for (std::uint32_t seen = fence_; seen < placement && !fence_.compare_exchange_weak(seen, placement);) {
  }
}

std::unique_lock<std::mutex> HeldLayers::LockFor(std::uint32_t placement, int layer) {
  std::unique_lock lock(slots_.at(layer).mutex);
  if (placement < fence_) throw StalePlacement(placement);
  return lock;
}

void HeldLayers::Replace(Slot& slot, Copy copy) {
  slot.copy = std::move(copy);
  slot.changed.notify_all();
}

void HeldLayers::Put(std::uint32_t placement, int layer, const v1::WeightsId& weights,
                     std::shared_ptr<LayerState> state) {
  const auto lock = LockFor(placement, layer);
  Replace(slots_[layer], {std::move(state), weights});
}

void HeldLayers::Trim(std::uint32_t placement, std::uint32_t lineage, int first, int end) {
  for (int layer = 0; layer < std::ssize(slots_); ++layer) {
    const auto lock = LockFor(placement, layer);
    if (layer < first || layer >= end || slots_[layer].copy.weights.lineage() != lineage)
      Replace(slots_[layer], {});
  }
}

void HeldLayers::KeepGradient(std::uint32_t placement, int layer, std::shared_ptr<const Gradient> gradient) {
  const auto lock = LockFor(placement, layer);
  slots_[layer].copy.gradient = std::move(gradient);
  slots_[layer].copy.gradient_placement = placement;
}

void HeldLayers::Apply(std::uint32_t placement, int layer, const v1::Decision& decision) {
  const auto lock = LockFor(placement, layer);
  const Copy& copy = slots_[layer].copy;
  if (copy.gradient && copy.gradient_placement == decision.placement())
    Advance(layer, {decision, copy.gradient});
}

void HeldLayers::Replay(std::uint32_t placement, int layer, const v1::Decision& decision,
                        std::string_view gradient) {
  const auto lock = LockFor(placement, layer);
  if (const auto& state = slots_[layer].copy.state)
    Advance(layer, {decision, state->ParseGradient(gradient)});
}

void HeldLayers::Advance(int layer, const Update& update) {
  const v1::Decision& decision = update.decision;
  Slot& slot = slots_[layer];
  Copy& copy = slot.copy;
  if (!copy.state || copy.weights.version() != decision.step()) return;
  if (decision.clip_factors_size() != std::ssize(slots_))
    throw std::invalid_argument("a decision needs one clip factor for each layer");
  for (const std::weak_ptr<LayerSnapshot>& each : copy.snapshots) {
    if (const auto snapshot = each.lock()) snapshot->Detach();
  }
  copy.snapshots.clear();
  try {
    const double factor = decision.clip_factors(layer) / decision.loss_scale();
    if (!decision.skip() && decision.portable()) {
      copy.state->UpdatePortably(optimizer_, decision.step(), decision.learning_rate(), *update.gradient,
                                 factor);
    } else if (!decision.skip()) {
      copy.state->Update(decision.step(), decision.learning_rate(), *update.gradient, factor);
    }
  } catch (const std::exception&) {
    Replace(slot, {});  // The layer is now of neither version.
    throw;
  }
  if (FaultAsked("flip", decision.step() + 1)) {
    std::string bytes = copy.state->Serialize();
    bytes.front() ^= 1;
    copy.state->Deserialize(bytes);
  }
  copy.weights.set_version(decision.step() + 1);
  copy.gradient.reset();
  copy.log.push_back(update);
  const int kept = copy.updates_to_log > 0 ? kLoggedUpdates : 0;
  while (std::ssize(copy.log) > kept) copy.log.pop_front();
  if (kept > 0) --copy.updates_to_log;
  slot.changed.notify_all();
}

std::optional<std::int64_t> HeldLayers::VersionOf(int layer, std::uint32_t lineage) {
  const std::scoped_lock lock(slots_.at(layer).mutex);
  const Copy& copy = slots_[layer].copy;
  return copy.state && copy.weights.lineage() == lineage ? std::optional(copy.weights.version())
                                                         : std::nullopt;
}

std::shared_ptr<LayerState> HeldLayers::Find(int layer, const v1::WeightsId& weights) {
  const std::scoped_lock lock(slots_.at(layer).mutex);
  const Copy& copy = slots_[layer].copy;
  return copy.weights.lineage() == weights.lineage() && copy.weights.version() == weights.version()
             ? copy.state
             : nullptr;
}

void HeldLayers::Read(int layer, const v1::WeightsId& weights, const std::stop_token& stop,
                      const std::function<void(const LayerState&)>& read) {
  Slot& slot = slots_.at(layer);
  const Copy& copy = slot.copy;
  const auto held = [&] { return copy.state && copy.weights.lineage() == weights.lineage(); };
  std::unique_lock lock(slot.mutex);
  if (!slot.changed.wait(lock, stop, [&] { return !held() || copy.weights.version() >= weights.version(); }))
    throw CanceledError();
  if (!held() || copy.weights.version() != weights.version())
    throw StageFailure(kNotHeld,
                       std::format("it does not hold layer {} at step {}", layer, weights.version()));
  read(*copy.state);
}

std::shared_ptr<LayerSnapshot> HeldLayers::Snapshot(int layer, const v1::WeightsId& weights, bool in_place,
                                                    const std::stop_token& stop) {
  std::shared_ptr<LayerSnapshot> snapshot;
  Read(layer, weights, stop, [&](const LayerState& state) {
    if (!state.Finite()) return;
    Copy& copy = slots_[layer].copy;
    copy.snapshots.push_back(snapshot = std::make_shared<LayerSnapshot>(copy.state, in_place));
  });
  return snapshot;
}

std::optional<std::vector<TensorMessage>> HeldLayers::Fetch(const v1::FetchRequest& request, bool same_kind) {
  if (request.layer() >= slots_.size()) return std::nullopt;
  Slot& slot = slots_[request.layer()];
  std::unique_lock lock(slot.mutex);
  Copy& copy = slot.copy;
  if (!copy.state || copy.weights.lineage() != request.lineage()) return std::nullopt;
  if (request.follows()) copy.updates_to_log = kLoggedUpdates;

  std::vector<TensorMessage> messages;
  const std::int64_t behind = copy.weights.version() - request.version();
  // Another kind of arithmetic would get other bits from an update that is not portable.
  const auto repeats = [&](const Update& update) { return same_kind || update.decision.portable(); };
  if (!request.has_version() || behind < 0 || behind > std::ssize(copy.log) ||
      !std::all_of(copy.log.end() - behind, copy.log.end(), repeats)) {
    messages.push_back(MessageOf(v1::TensorHeader::STATE, copy.weights.version(), copy.state->Serialize()));
    return messages;
  }
  const std::vector<Update> updates(copy.log.end() - behind, copy.log.end());
  lock.unlock();
  for (const auto& [decision, gradient] : updates) {
    messages.push_back(MessageOf(v1::TensorHeader::UPDATE, decision.step(), gradient->Serialize()));
    *messages.back().header.mutable_decision() = decision;
  }
  return messages;
}

}  // namespace swarmflow::training
