#include "activities/backends/libtorch/gradient_sum.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <bit>

#include "activities/backends/cpu/threads.h"

namespace swarmflow::training {

void GradientSum::Add(std::int64_t microbatch, ParameterGradients gradients) {
  const std::int64_t lane = microbatch * LaneCount(batch_) / batch_.microbatches;
  const std::int64_t lane_first = LaneStart(batch_, lane);
  const std::int64_t lane_end = LaneStart(batch_, lane + 1);
  // Computing without the lock would take room for one more gradient on each thread.
  std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) cpu::WhileIdle([&] { lock.lock(); });

  // An addition's operands can change places, so it does not matter which of a pair of lanes has come first.
  const auto sibling = pieces_.find(lane ^ 1);
  if (lane_end - lane_first == 1 && sibling != pieces_.end() && sibling->second.end == sibling->first + 1) {
    Tensors sum = std::move(pieces_.extract(sibling).mapped().sum);
    std::move(gradients).AddTo(sum);
    Join({lane & ~1, (lane | 1) + 1, std::move(sum)});
    return;
  }
  if (runs_.contains(lane_first) && runs_.at(lane_first).end == microbatch) {
    std::move(gradients).AddTo(runs_.at(lane_first).sum);
    ++runs_.at(lane_first).end;
  } else {
    runs_[microbatch] = {microbatch + 1, std::move(gradients).Complete()};
  }
  const auto head = runs_.find(lane_first);
  if (head == runs_.end()) return;
  for (Run& run = head->second; run.end < lane_end; ++run.end) {
    const auto next = runs_.extract(run.end);
    if (!next) return;
    AddInto(run.sum, next.mapped().sum);
  }
  Join({lane, lane + 1, std::move(runs_.extract(head).mapped().sum)});
}

void GradientSum::Add(Piece piece) {
  const std::scoped_lock lock(mutex_);
  Join(std::move(piece));
}

void GradientSum::Join(Piece piece) {
  const std::int64_t first = piece.first;
  pieces_[first] = std::move(piece);
  JoinSiblings(pieces_, LaneCount(batch_),
               [](Piece& left, const Piece& right) { AddInto(left.sum, right.sum); });
}

std::vector<GradientSum::Piece> GradientSum::TakePieces() {
  const std::scoped_lock lock(mutex_);
  std::vector<Piece> pieces;
  pieces.reserve(pieces_.size());
  for (auto& [first, piece] : std::exchange(pieces_, {})) pieces.push_back(std::move(piece));
  return pieces;
}

bool GradientSum::Empty() {
  const std::scoped_lock lock(mutex_);
  return pieces_.empty();
}

Tensors GradientSum::Take() {
  const std::scoped_lock lock(mutex_);
  if (pieces_.size() != 1 || !pieces_.contains(0) || pieces_.at(0).end != LaneCount(batch_))
    throw std::logic_error("the step's gradient is not complete");
  return std::move(pieces_.extract(0).mapped().sum);
}

}  // namespace swarmflow::training
