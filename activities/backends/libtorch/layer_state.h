#pragma once

#include <functional>
#include <memory>

#include "activities/backends/libtorch/models/model_shape.h"
#include "activities/backends/values.h"

namespace swarmflow::training {

class Adam;
class Layer;

// One layer's gradient for a whole step. It never changes.
struct Gradient;

// Its parameters' values in order, as little-endian float32.
std::string Serialize(const Gradient& gradient);

// One layer's weights and moments. Several threads may read it while none changes it.
class LayerState {
 public:
  // Gives the bytes for a name, having checked the sizes.
  using Finder =
      std::function<std::string_view(const std::string& name, const std::vector<std::int64_t>& sizes)>;

  // The moments start at zero, and the weights are yet to be set by one of the next three.
  LayerState(const Config& config, int index, const std::string& device = "cpu");
  LayerState(const LayerState&) = delete;
  LayerState& operator=(const LayerState&) = delete;
  ~LayerState();

  void Initialize(std::int64_t seed);
  void Restore(bool with_moments, const Finder& find);
  // Throws std::invalid_argument if the size is wrong.
  void Deserialize(std::string_view bytes);

  // The weights, the first moments and the second moments, each as a gradient is serialized.
  [[nodiscard]] std::string Serialize() const;
  [[nodiscard]] std::shared_ptr<const Gradient> ParseGradient(std::string_view bytes) const;

  // Makes update number `step` + 1, from `gradient` times `factor`.
  void Update(std::int64_t step, double learning_rate, const Gradient& gradient, double factor);

  // Of the weights. It is quick, and tells accidents apart; it is no defence against a forger.
  [[nodiscard]] std::uint64_t Digest() const;
  [[nodiscard]] bool Finite() const;

  [[nodiscard]] const Layer& GetLayer() const { return *layer_; }

 private:
  std::unique_ptr<Layer> layer_;
  std::unique_ptr<Adam> optimizer_;
};

// The values of model.type that this process can run, with commas between.
std::string KnownModels();
// ParametersOf, and the true ones of a custom model. Throws std::invalid_argument if that is not known here,
// or refuses the configuration.
std::vector<ParameterShape> ShapesOf(const ModelConfig& model, int layer);

// The tensors in what LayerState::Serialize gave, named as a checkpoint names them.
std::vector<TensorView> ViewsOf(const ModelConfig& model, int layer, std::string_view serialized);

}  // namespace swarmflow::training
