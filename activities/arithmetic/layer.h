#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <string>
#include <vector>

#include "workflows/model_shape.h"

namespace swarmflow::training {

using Tensor = at::Tensor;
using Tensors = std::vector<Tensor>;

struct Gradient {
  Tensors parameters;
};

// What going backward through one layer gives.
struct LayerGradients {
  Tensor input;           // The layer's input, as far as it is known. Not for tokens.
  Tensor input_gradient;  // Not for tokens.
  Tensors parameters;     // In the layer's order.
};

// One of a model's layers. It keeps its weights and nothing else between calls.
class Layer {
 public:
  // The weights are left uninitialized.
  Layer(const Config& config, int index, at::Device device);
  Layer(const Layer&) = delete;
  Layer& operator=(const Layer&) = delete;
  virtual ~Layer() = default;

  // Takes [batch, time, width], or tokens as [batch, time], and gives [batch, time, width] or logits.
  [[nodiscard]] virtual Tensor Forward(const Tensor& input) const = 0;

  // A layer that can rebuild its input from its output overrides these two.
  [[nodiscard]] virtual bool Invertible() const { return false; }
  [[nodiscard]] virtual LayerGradients BackwardByInversion(const Tensor& output,
                                                           const Tensor& output_gradient) const;

  // Goes backward through the graph that was recorded from `input` to `output`.
  [[nodiscard]] LayerGradients Backward(const Tensor& input, const Tensor& output,
                                        const Tensor& output_gradient) const;

  void Initialize(std::int64_t seed);

  [[nodiscard]] const std::vector<ParameterShape>& Shapes() const { return shapes_; }
  [[nodiscard]] const Tensors& Parameters() const { return parameters_; }

 protected:
  // The one parameter whose name ends so, or an undefined tensor.
  [[nodiscard]] Tensor Find(std::string_view ending) const;
  // Rounds an operand or a result of a matrix product to the run's precision. All else stays in float32.
  [[nodiscard]] Tensor Narrow(const Tensor& x) const;

 private:
  std::vector<ParameterShape> shapes_;
  Tensors parameters_;
  Precision precision_;
};

// It waits for the device.
bool AllFinite(const Tensors& tensors);

std::unique_ptr<Layer> MakeLayer(const Config& config, int index, at::Device device = at::kCPU);

}  // namespace swarmflow::training
