#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "activities/arithmetic/values.h"
#include "swarmflow/training/config.h"

namespace swarmflow::training {

// Layers [first, end) of a model, with their optimizer. For one thread at a time.
//
// However a model is cut into stages, each layer sees the same bits: the wire format is applied at
// every boundary, and a layer is always inverted from the reconstruction that the layer above made.
class Stage {
 public:
  struct Summary {
    std::vector<std::vector<double>> squared_norms;  // By layer and parameter.
    std::vector<double> losses;                      // In the last stage, by microbatch.
    std::optional<double> reconstruction_error;      // In the first stage, when layers are inverted.
  };

  struct Evaluation {
    Packed output;
    double loss_sum = 0;  // In the last stage.
  };

  // It starts with the seed's initial weights if `initialize`, and otherwise must be given weights.
  Stage(const Config& config, int first, int end, bool initialize);
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;
  ~Stage();

  // Copies in a layer's weights, and its moments if `with_moments`. `find` gives the bytes for a name,
  // having checked the sizes.
  using Finder =
      std::function<std::string_view(const std::string& name, const std::vector<std::int64_t>& sizes)>;
  void Restore(int layer, bool with_moments, const Finder& find);

  // A layer's weights and moments, valid until the next call of another method.
  [[nodiscard]] std::vector<TensorView> State(int layer) const;

  // Microbatches go forward in order, and backward in order. Only the first and last stages read
  // `windows.tokens`. Neither end of the model takes or gives anything packed.
  Packed Forward(const Windows& windows, const Packed& input);
  Packed Backward(const Packed& input);

  // These two need every microbatch to have gone backward. `clip_factors` is for the whole model.
  [[nodiscard]] Summary Summarize() const;
  void Update(std::int64_t step, double learning_rate, std::span<const double> clip_factors);

  [[nodiscard]] bool HasGradient() const;
  // Forgets the step in progress.
  void ClearStep();

  [[nodiscard]] Evaluation Evaluate(const Windows& windows, const Packed& input) const;

  // For a stage that is the whole model: the logits of the token after `tokens`.
  [[nodiscard]] std::vector<float> Predict(const std::vector<std::int64_t>& tokens) const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace swarmflow::training
