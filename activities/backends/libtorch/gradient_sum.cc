#include "activities/backends/libtorch/gradient_sum.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <bit>

namespace swarmflow::training {
namespace {

void AddInto(const Tensors& sums, const Tensors& terms) {
  if (!sums.empty()) at::_foreach_add_(sums, terms);
}

bool AreSiblings(const GradientSum::Piece& left, const GradientSum::Piece& right, std::int64_t lanes) {
  const std::int64_t size = left.end - left.first;
  return left.end == right.first && std::has_single_bit(static_cast<std::uint64_t>(size)) &&
         left.first % (2 * size) == 0 && right.end == std::min(left.first + (2 * size), lanes);
}

}  // namespace

void GradientSum::Add(std::int64_t microbatch, Tensors gradients) {
  const std::int64_t lane = microbatch * LaneCount(batch_) / batch_.microbatches;
  const std::int64_t lane_end = LaneStart(batch_, lane + 1);
  const std::scoped_lock lock(mutex_);
  runs_[microbatch] = {microbatch + 1, std::move(gradients)};
  const auto head = runs_.find(LaneStart(batch_, lane));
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
  const auto siblings = [&](const auto& left, const auto& right) {
    return AreSiblings(left.second, right.second, LaneCount(batch_));
  };
  for (auto left = std::ranges::adjacent_find(pieces_, siblings); left != pieces_.end();
       left = std::ranges::adjacent_find(pieces_, siblings)) {
    const auto right = pieces_.extract(std::next(left));
    AddInto(left->second.sum, right.mapped().sum);
    left->second.end = right.mapped().end;
  }
}

std::vector<GradientSum::Piece> GradientSum::Pieces() {
  const std::scoped_lock lock(mutex_);
  std::vector<Piece> pieces;
  pieces.reserve(pieces_.size());
  for (const auto& [first, piece] : pieces_) pieces.push_back(piece);
  return pieces;
}

Tensors GradientSum::Take() {
  const std::scoped_lock lock(mutex_);
  if (pieces_.size() != 1 || !pieces_.contains(0) || pieces_.at(0).end != LaneCount(batch_))
    throw std::logic_error("the step's gradient is not complete");
  return std::move(pieces_.extract(0).mapped().sum);
}

}  // namespace swarmflow::training
