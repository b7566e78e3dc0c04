#include "activities/arithmetic/gradient_sum.h"

#include <ATen/ATen.h>

#include <ranges>

namespace swarmflow::training {
namespace {

void AddInto(const Tensors& sums, const Tensors& terms) {
  for (const auto& [sum, term] : std::views::zip(sums, terms)) sum.add_(term);
}

}  // namespace

void GradientSum::Add(Tensors gradients) {
  if (Complete()) throw std::logic_error("a step got more gradients than it has microbatches");
  const std::int64_t lane = LaneOf(added_);
  if (added_ == 0 || LaneOf(added_ - 1) != lane) {
    partial_.push_back({std::move(gradients)});
  } else {
    AddInto(partial_.back().sum, gradients);
  }
  if (LaneOf(++added_) == lane) return;

  while (partial_.size() > 1) {
    Partial& left = partial_[partial_.size() - 2];
    if (left.lanes != partial_.back().lanes && !Complete()) break;
    AddInto(left.sum, partial_.back().sum);
    left.lanes += partial_.back().lanes;
    partial_.pop_back();
  }
}

void GradientSum::Clear() {
  added_ = 0;
  partial_.clear();
}

}  // namespace swarmflow::training
