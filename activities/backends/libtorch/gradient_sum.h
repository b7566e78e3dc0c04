#pragma once

#include <map>
#include <mutex>

#include "activities/backends/libtorch/models/layer.h"

namespace swarmflow::training {

// Adds one layer's gradients over a step's microbatches, in the tree that LaneCount describes. The order in
// which they come, and which replica computed them, leave no trace in the sum. Safe on any thread.
class GradientSum {
 public:
  // The sum over lanes [first, end), which are a whole subtree.
  struct Piece {
    std::int64_t first = 0;
    std::int64_t end = 0;
    Tensors sum;
  };

  explicit GradientSum(const BatchConfig& batch) : batch_(batch) {}

  // Where its turn has come, a microbatch's gradient goes straight into a sum, and takes no memory of its
  // own.
  void Add(std::int64_t microbatch, ParameterGradients gradients);
  // It may overwrite the tensors.
  void Add(Piece piece);

  // Gives away the largest subtrees that are complete.
  [[nodiscard]] std::vector<Piece> TakePieces();
  [[nodiscard]] bool Empty();
  // Gives the whole sum, and starts again. Throws std::logic_error if a lane is missing.
  Tensors Take();

 private:
  struct Run {
    std::int64_t end = 0;
    Tensors sum;
  };

  void Join(Piece piece);

  const BatchConfig batch_;
  std::mutex mutex_;
  // By first microbatch: each unfinished lane's sum so far, and the microbatches that have come early.
  std::map<std::int64_t, Run> runs_;
  std::map<std::int64_t, Piece> pieces_;  // By first lane.
};

}  // namespace swarmflow::training
