#pragma once

// A model as a backend describes it. The workflow, the planner and the stage host know models only this way.
// This header needs the standard library alone, because backends build on it.

#include <cstdint>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

namespace swarmflow::training {

// A tensor of weights.
struct ParameterShape {
  std::string name;  // In full, such as "layers.0.mlp.up.weight".
  std::vector<std::int64_t> sizes;
  bool bfloat16 = false;  // Only a frozen one may be. All others are float32.

  // Weight decay applies to matrices, and not to biases or norms.
  [[nodiscard]] bool Decays() const { return sizes.size() > 1; }
  [[nodiscard]] std::int64_t Bytes() const { return Count() * (bfloat16 ? 2 : 4); }
  [[nodiscard]] std::int64_t Count() const {
    return std::accumulate(sizes.begin(), sizes.end(), std::int64_t{1}, std::multiplies());
  }
  bool operator==(const ParameterShape&) const = default;
};

struct LayerManifest {
  // In the order in which they are stored and sent, and in which their gradients' norms are added.
  std::vector<ParameterShape> parameters;
  // How many values the layer uses of another layer's weights, as a tied head does.
  std::int64_t borrowed_count = 0;
  // Estimates for one token: the time forward and backward, in multiplications, and the memory that is held
  // in between.
  double cost = 0;
  std::uint64_t activation_bytes = 0;
  // For a custom model, a digest of the operations that the layer performs.
  std::string code;
  // Weights that are not trained. They have no gradient, moments or checkpoint, and come from the base model.
  std::vector<ParameterShape> frozen;
  // What a whole microbatch needs besides its activations, while its pass is at this layer.
  std::uint64_t scratch_bytes = 0;
  // How many values of weights are also held rounded to bfloat16 during a step.
  std::int64_t narrowed_count = 0;
  // The activations and the scratch memory on an accelerator, or 0 if they are as on a CPU.
  std::uint64_t accelerator_activation_bytes = 0;
  std::uint64_t accelerator_scratch_bytes = 0;
  // What a backend that cannot work in place holds during a step, besides the weights, moments and sums.
  std::uint64_t overhead_bytes = 0;

  [[nodiscard]] std::int64_t FrozenCount() const {
    std::int64_t count = 0;
    for (const ParameterShape& shape : frozen) count += shape.Count();
    return count;
  }
  [[nodiscard]] std::int64_t ParameterCount() const {
    std::int64_t count = 0;
    for (const ParameterShape& shape : parameters) count += shape.Count();
    return count;
  }
};

struct Manifest {
  std::vector<LayerManifest> layers;

  [[nodiscard]] std::int64_t ParameterCount() const {
    std::int64_t count = 0;
    for (const LayerManifest& layer : layers) count += layer.ParameterCount();
    return count;
  }

  [[nodiscard]] std::vector<ParameterShape> Parameters() const {
    std::vector<ParameterShape> all;
    for (const LayerManifest& layer : layers)
      all.insert(all.end(), layer.parameters.begin(), layer.parameters.end());
    return all;
  }
};

}  // namespace swarmflow::training
