#include "activities/stage/layer_snapshot.h"

#include <ranges>

#include "activities/stage/failures.h"

namespace swarmflow::training {

LayerSnapshot::LayerSnapshot(std::shared_ptr<const LayerState> state, bool in_place)
    : tensors_(StoredTensors(state->Shapes())),
      in_place_(in_place),
      state_(std::move(state)),
      bytes_(state_->InMemory()) {}

void LayerSnapshot::Copy() {
  copy_ = state_->Serialize();
  bytes_ = ViewsOf(state_->Shapes(), copy_) | std::views::transform(&TensorView::bytes) |
           std::ranges::to<std::vector>();
  state_.reset();
}

void LayerSnapshot::Detach() {
  const std::scoped_lock lock(mutex_);
  if (!state_) return;
  if (in_place_) {
    bytes_.clear();
    state_.reset();
  } else {
    Copy();
  }
}

void LayerSnapshot::Stream(const std::function<void(std::string_view)>& write) {
  constexpr std::size_t kPieceBytes = 1 << 20;
  std::string piece;
  for (std::size_t tensor = 0; tensor < tensors_.size(); ++tensor) {
    for (std::size_t done = 0;; done += piece.size()) {
      std::unique_lock lock(mutex_);
      // A device's layers come to the host one at a time.
      if (state_ && bytes_.empty()) Copy();
      if (bytes_.empty()) throw StageFailure(kNotHeld, "a layer has been updated before it was saved");
      piece = bytes_[tensor].substr(done, kPieceBytes);
      lock.unlock();
      if (piece.empty()) break;
      write(piece);
    }
  }
}

}  // namespace swarmflow::training
