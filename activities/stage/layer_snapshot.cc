#include "activities/stage/layer_snapshot.h"

#include <ranges>

#include "activities/stage/failures.h"
#include "activities/stage/islands/outer_files.h"

namespace swarmflow::training {

LayerSnapshot::LayerSnapshot(std::shared_ptr<const LayerState> state, OuterState outer, bool in_place)
    : shapes_(state->Shapes()),
      outer_(std::move(outer)),
      tensors_(StoredTensors(shapes_)),
      in_place_(in_place),
      state_(std::move(state)),
      bytes_(state_->InMemory()) {
  if (outer_.gradient && !outer_.gradient->empty())
    tensors_.append_range(TensorsLike(shapes_, kOuterGradient));
}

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
  for (std::size_t tensor = 0; tensor < 3 * shapes_.size(); ++tensor) {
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
  if (outer_.gradient) write(*outer_.gradient);
}

}  // namespace swarmflow::training
