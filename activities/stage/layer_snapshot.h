#pragma once

#include <mutex>

#include "activities/backends/backend.h"
#include "activities/stage/islands/outer_optimizer.h"

namespace swarmflow::training {

// One version of a layer's weights and moments, on its way into a checkpoint. The next update is a whole step
// away, so it reads the layer itself, and is copied only if that update comes first. Safe on any thread.
class LayerSnapshot {
 public:
  // With `in_place` there is no room for that copy.
  LayerSnapshot(std::shared_ptr<const LayerState> state, OuterState outer, bool in_place);

  // Call it before the layer changes. It does not wait for the store.
  void Detach();

  // The tensors' names and sizes, without their bytes.
  [[nodiscard]] const std::vector<TensorView>& Tensors() const { return tensors_; }
  // Hands `write` those bytes, in pieces. Throws if the layer has changed, and there was no room to copy it.
  void Stream(const std::function<void(std::string_view)>& write);

  [[nodiscard]] const std::vector<ParameterShape>& Shapes() const { return shapes_; }
  [[nodiscard]] const OuterState& Outer() const { return outer_; }

 private:
  void Copy();

  const std::vector<ParameterShape> shapes_;
  const OuterState outer_;
  std::vector<TensorView> tensors_;
  const bool in_place_;
  std::mutex mutex_;
  std::shared_ptr<const LayerState> state_;  // Null once it has been copied or given up.
  std::string copy_;
  std::vector<std::string_view> bytes_;  // By tensor, within either of the two.
};

}  // namespace swarmflow::training
