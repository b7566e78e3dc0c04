#include "activities/stage/held_layers.h"

#include "activities/stage/failures.h"
#include "activities/stage/fault_point.h"

namespace swarmflow::training {
namespace {

// A follower that is further behind gets a whole copy, which is as large as three updates.
constexpr int kLoggedUpdates = 3;

ApplicationError NotHeld(int layer, const v1::WeightsId& weights) {
  return StageFailure(kNotHeld,
                      std::format("it does not hold layer {} at step {}", layer, weights.version()));
}

bool Merges(const v1::Decision& decision, int layer) {
  return std::ranges::contains(decision.merged_layers(), layer);
}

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

void HeldLayers::Put(std::uint32_t placement, int layer, const v1::WeightsId& weights, LoadedLayer loaded) {
  const auto lock = LockFor(placement, layer);
  Replace(slots_[layer], {std::move(loaded.state), weights, std::move(loaded.outer)});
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

void HeldLayers::KeepMean(std::uint32_t placement, int layer, std::int64_t step, std::string mean) {
  const auto lock = LockFor(placement, layer);
  slots_[layer].copy.means[step] = std::move(mean);
}

void HeldLayers::DetachSnapshots(Copy& copy) {
  for (const std::weak_ptr<LayerSnapshot>& each : std::exchange(copy.snapshots, {})) {
    if (const auto snapshot = each.lock()) snapshot->Detach();
  }
}

void HeldLayers::ShowOwnWeights(Copy& copy) {
  if (copy.own_weights) copy.state->SetWeights(*copy.own_weights);
  copy.own_weights.reset();
}

void HeldLayers::ShowWeights(std::uint32_t placement, int layer, bool shared) {
  const auto lock = LockFor(placement, layer);
  Copy& copy = slots_[layer].copy;
  if (!shared) ShowOwnWeights(copy);
  if (!shared || copy.own_weights || !copy.state) return;
  DetachSnapshots(copy);
  copy.own_weights = copy.state->Weights();
  copy.state->SetWeights(*copy.outer.shared);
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
  if (Merges(decision, layer) && !copy.means.contains(decision.merged_step())) return;
  DetachSnapshots(copy);
  try {
    ShowOwnWeights(copy);
    const double factor = decision.clip_factors(layer) / decision.loss_scale();
    if (!decision.skip() && decision.portable()) {
      copy.state->UpdatePortably(optimizer_, decision.step(), decision.learning_rate(), *update.gradient,
                                 factor);
    } else if (!decision.skip()) {
      copy.state->Update(decision.step(), decision.learning_rate(), *update.gradient, factor);
    }
    Synchronize(layer, decision);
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

void HeldLayers::Synchronize(int layer, const v1::Decision& decision) {
  const bool sends = std::ranges::contains(decision.sent_layers(), layer);
  if (!sends && !Merges(decision, layer)) return;
  Copy& copy = slots_[layer].copy;
  if (!islands_.On()) throw std::invalid_argument("the run has no islands");
  std::string weights = copy.state->Weights();
  if (Merges(decision, layer)) {
    copy.outer.Merge(islands_, copy.means.at(decision.merged_step()), decision.averages(), weights);
    copy.state->SetWeights(weights);
    copy.means.clear();
  }
  if (sends) copy.outer.FormGradient(weights);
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

std::unique_lock<std::mutex> HeldLayers::LockAtOrAfter(int layer, const v1::WeightsId& weights,
                                                       const std::stop_token& stop) {
  Slot& slot = slots_.at(layer);
  const Copy& copy = slot.copy;
  const auto held = [&] { return copy.state && copy.weights.lineage() == weights.lineage(); };
  std::unique_lock lock(slot.mutex);
  if (!slot.changed.wait(lock, stop, [&] { return !held() || copy.weights.version() >= weights.version(); }))
    throw CanceledError();
  if (!held()) throw NotHeld(layer, weights);
  return lock;
}

void HeldLayers::Read(int layer, const v1::WeightsId& weights, const std::stop_token& stop,
                      const std::function<void(const LayerState&)>& read) {
  const auto lock = LockAtOrAfter(layer, weights, stop);
  Copy& copy = slots_[layer].copy;
  if (copy.weights.version() != weights.version()) throw NotHeld(layer, weights);
  ShowOwnWeights(copy);
  read(*copy.state);
}

OuterState HeldLayers::AwaitOuter(int layer, const v1::WeightsId& weights, const std::stop_token& stop) {
  if (!islands_.On()) throw std::invalid_argument("the run has no islands");
  const auto lock = LockAtOrAfter(layer, weights, stop);
  return slots_[layer].copy.outer;
}

std::shared_ptr<LayerSnapshot> HeldLayers::Snapshot(int layer, const v1::WeightsId& weights, bool in_place,
                                                    const std::stop_token& stop) {
  std::shared_ptr<LayerSnapshot> snapshot;
  Read(layer, weights, stop, [&](const LayerState& state) {
    if (!state.Finite()) return;
    Copy& copy = slots_[layer].copy;
    copy.snapshots.push_back(snapshot = std::make_shared<LayerSnapshot>(copy.state, copy.outer, in_place));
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
  // Another kind of arithmetic would get other bits from an update that is not portable. A follower has not
  // collected the outer gradients.
  const auto repeats = [&](const Update& update) {
    return (same_kind || update.decision.portable()) &&
           !Merges(update.decision, static_cast<int>(request.layer()));
  };
  if (!request.has_version() || behind < 0 || behind > std::ssize(copy.log) ||
      !std::all_of(copy.log.end() - behind, copy.log.end(), repeats)) {
    messages.push_back(MessageOf(v1::TensorHeader::STATE, copy.weights.version(), copy.state->Serialize()));
    Packed& tensors = messages.back().tensors;
    if (copy.own_weights) copy.own_weights->copy(tensors.front().data(), copy.own_weights->size());
    if (!islands_.On()) return messages;
    for (const OuterState::Values& values : {copy.outer.shared, copy.outer.momentum, copy.outer.gradient})
      tensors.push_back(*values);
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
