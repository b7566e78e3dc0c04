#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <string>
#include <vector>

#include "activities/backends/cpu/initial_values.h"
#include "activities/backends/libtorch/models/pass.h"
#include "activities/backends/libtorch/operations/parameter_gradients.h"
#include "training_sdk/manifest.h"
#include "training_sdk/model_layout.h"

namespace swarmflow::training {

using Tensor = at::Tensor;
using Tensors = std::vector<Tensor>;

// The standard deviation of a unit normal that is restricted to [-2, 2].
inline constexpr double kTruncatedDeviation = 0.87962566103423978;

using cpu::Initializer;

// What going backward through one layer gives.
struct LayerGradients {
  Tensor input;           // The layer's input, as far as it is known. Not for tokens.
  Tensor input_gradient;  // Not for tokens.
  ParameterGradients parameters;
  std::optional<ParameterGradients> tied;
};

// One of a model's layers. It keeps its weights and nothing else between calls.
class Layer {
 public:
  Layer(const Layer&) = delete;
  Layer& operator=(const Layer&) = delete;
  virtual ~Layer() = default;

  // Takes [batch, time, width], or tokens as [batch, time], and gives [batch, time, width] or logits.
  [[nodiscard]] virtual Tensor Forward(const Tensor& input, LayerPass& pass) const = 0;
  // For the head: the loss of the pass's batch.
  [[nodiscard]] virtual Tensor Loss(const Tensor& input, LayerPass& pass) const {
    return pass.LossOfLogits(Forward(input, pass));
  }
  // Whether it takes its positions and its attention from the pass, so that it can go on from a
  // KeyValueCache.
  [[nodiscard]] virtual bool Continues() const { return false; }

  // A layer that can rebuild its input from its output overrides these two.
  [[nodiscard]] virtual bool Invertible() const { return false; }
  [[nodiscard]] virtual LayerGradients BackwardByInversion(const Tensor& output,
                                                           const Tensor& output_gradient,
                                                           LayerPass& pass) const;

  // Goes backward through the graph that was recorded from `input`, and a tied weight if any, to `output`.
  [[nodiscard]] LayerGradients Backward(const Tensor& input, const Tensor& output,
                                        const Tensor& output_gradient, const Tensor& tied_weight = {}) const;

  // The layer's entry in the manifest. It needs no values, so the layer may be on the meta device.
  [[nodiscard]] virtual LayerManifest Describe() const = 0;

  void Initialize(std::int64_t seed);

  [[nodiscard]] const std::vector<ParameterShape>& Shapes() const { return shapes_; }
  [[nodiscard]] const Tensors& Parameters() const { return parameters_; }
  [[nodiscard]] const std::vector<ParameterShape>& FrozenShapes() const { return frozen_shapes_; }
  [[nodiscard]] const Tensors& Frozen() const { return frozen_; }
  [[nodiscard]] at::Device Device() const { return device_; }

 protected:
  Layer(Config config, int index, at::Device device)
      : config_(std::move(config)), name_(LayerName(model_, index)), device_(device) {}

  [[nodiscard]] const Config& GetConfig() const { return config_; }
  [[nodiscard]] const ModelConfig& Model() const { return model_; }
  [[nodiscard]] const std::string& Name() const { return name_; }

  // These add parameters, in the order of the calls. A name is one within the layer, and the values are left
  // unset. A bias is added only with model.bias. With LoRA they are frozen, and a linear map may get an
  // adapter.
  Tensor AddParameter(const std::string& name, const std::vector<std::int64_t>& sizes,
                      Initializer initializer);
  Affine AddLinear(const std::string& name, std::int64_t in, std::int64_t out, double spread,
                   std::optional<bool> bias = std::nullopt);
  // The head's output map. It is undefined if the head uses the embedding's weight.
  Tensor AddOutputMap(double spread);
  Affine AddNorm(const std::string& name, std::int64_t width);

  // What a block keeps of each token for going backward.
  struct KeptValues {
    std::int64_t wide = 0;    // Values in float32.
    std::int64_t narrow = 0;  // Values that a GPU holds in the run's precision.
    // What only the one or the other keeps.
    std::int64_t cpu_bytes = 0;
    std::int64_t gpu_bytes = 0;
  };
  [[nodiscard]] std::int64_t NarrowBytes() const { return config_.precision == Precision::kBfloat16 ? 2 : 4; }

  // Manifests for the usual kinds of layer. A block gives how many passes' worth of work it does for a
  // microbatch.
  [[nodiscard]] LayerManifest DescribeEmbedding() const;
  [[nodiscard]] LayerManifest DescribeBlock(int passes, KeptValues kept) const;
  [[nodiscard]] LayerManifest DescribeHead(bool keeps_logits) const;

 private:
  Tensor AddTrained(const std::string& name, const std::vector<std::int64_t>& sizes, Initializer initializer);

  const Config config_;
  const ModelConfig& model_ = config_.model;
  const LoraConfig& lora_ = config_.lora;
  const std::string name_;
  const at::Device device_;
  std::vector<ParameterShape> shapes_;
  std::vector<Initializer> initializers_;
  Tensors parameters_;
  std::vector<ParameterShape> frozen_shapes_;
  Tensors frozen_;
};

// This waits for the device.
bool AllFinite(const Tensors& tensors);

// The weights are left unset. MakeLayer chooses among the others by model.type, and throws
// std::invalid_argument for one that is not known here.
std::unique_ptr<Layer> MakeLayer(const Config& config, int index, at::Device device = at::kCPU);
std::unique_ptr<Layer> MakeReversibleLayer(const Config& config, int index, at::Device device);
std::unique_ptr<Layer> MakeGpt2Layer(const Config& config, int index, at::Device device);
std::unique_ptr<Layer> MakeLlamaLayer(const Config& config, int index, at::Device device);
std::unique_ptr<Layer> MakeCustomLayer(const Config& config, int index, at::Device device);

// Call it before any layer is made.
void SetCustomModels(std::map<std::string, models::Model> by_name);
// The values of model.type that MakeLayer takes.
std::vector<std::string> KnownModels();

}  // namespace swarmflow::training
