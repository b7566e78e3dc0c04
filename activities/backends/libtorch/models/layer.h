#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <string>
#include <vector>

#include "activities/backends/libtorch/models/model_shape.h"
#include "activities/backends/libtorch/models/parameter_gradients.h"
#include "swarmflow/model.h"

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
  ParameterGradients parameters;
  Tensor tied_gradient;
};

// One of a model's layers. It keeps its weights and nothing else between calls.
class Layer {
 public:
  Layer(const Layer&) = delete;
  Layer& operator=(const Layer&) = delete;
  virtual ~Layer() = default;

  // Takes [batch, time, width], or tokens as [batch, time], and gives [batch, time, width] or logits.
  [[nodiscard]] virtual Tensor Forward(const Tensor& input, models::Pass& pass) const = 0;

  // A layer that can rebuild its input from its output overrides these two.
  [[nodiscard]] virtual bool Invertible() const { return false; }
  [[nodiscard]] virtual LayerGradients BackwardByInversion(const Tensor& output,
                                                           const Tensor& output_gradient) const;

  // Goes backward through the graph that was recorded from `input`, and a tied weight if any, to `output`.
  [[nodiscard]] LayerGradients Backward(const Tensor& input, const Tensor& output,
                                        const Tensor& output_gradient, const Tensor& tied_weight = {}) const;

  void Initialize(std::int64_t seed);

  [[nodiscard]] const std::vector<ParameterShape>& Shapes() const { return shapes_; }
  [[nodiscard]] const Tensors& Parameters() const { return parameters_; }

 protected:
  // The weights are left uninitialized.
  Layer(const std::vector<ParameterShape>& shapes, at::Device device);

  Tensor AddParameter(ParameterShape shape);
  // The one parameter whose name ends so, or an undefined tensor.
  [[nodiscard]] Tensor Find(std::string_view ending) const;

 private:
  std::vector<ParameterShape> shapes_;
  Tensors parameters_;
  at::Device device_;
};

// It waits for the device.
bool AllFinite(const Tensors& tensors);

// The weights are left uninitialized. The first chooses among the others.
std::unique_ptr<Layer> MakeLayer(const Config& config, int index, at::Device device = at::kCPU);
std::unique_ptr<Layer> MakeReversibleLayer(const Config& config, int index, at::Device device);
std::unique_ptr<Layer> MakeGpt2Layer(const ModelConfig& model, int index, at::Device device);
std::unique_ptr<Layer> MakeCustomLayer(const ModelConfig& model, int index, at::Device device);

// Call it before any layer is made.
void SetCustomModels(std::map<std::string, models::Model> by_name);

}  // namespace swarmflow::training
