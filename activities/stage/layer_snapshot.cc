#include "activities/stage/layer_snapshot.h"

#include <ranges>

namespace swarmflow::training {

LayerSnapshot::LayerSnapshot(std::shared_ptr<const LayerState> state)
    : state_(std::move(state)), bytes_(state_->InMemory()) {
  for (const std::string_view prefix : {std::string_view(), kFirstMoment, kSecondMoment}) {
    for (const ParameterShape& shape : state_->Shapes())
      tensors_.push_back({std::string(prefix) + shape.name, shape.sizes});
  }
  if (bytes_.empty()) Detach();
}

void LayerSnapshot::Detach() {
  const std::scoped_lock lock(mutex_);
  if (!state_) return;
  copy_ = state_->Serialize();
  bytes_ = ViewsOf(state_->Shapes(), copy_) | std::views::transform(&TensorView::bytes) |
           std::ranges::to<std::vector>();
  state_.reset();
}

void LayerSnapshot::Stream(const std::function<void(std::string_view)>& write) {
  constexpr std::size_t kPieceBytes = 1 << 20;
  std::string piece;
  for (std::size_t tensor = 0; tensor < tensors_.size(); ++tensor) {
    for (std::size_t done = 0;; done += piece.size()) {
      std::unique_lock lock(mutex_);
      piece = bytes_[tensor].substr(done, kPieceBytes);
      lock.unlock();
      if (piece.empty()) break;
      write(piece);
    }
  }
}

}  // namespace swarmflow::training
