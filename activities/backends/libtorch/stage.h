#pragma once

#include <optional>

#include "activities/backends/libtorch/layer_state.h"

namespace swarmflow::training {

// Takes microbatches through neighbouring layers, and sums their gradients, one step after another. Passes
// of different microbatches may run at once, on any threads.
//
// However a model is cut into stages, each layer sees the same bits: the wire format is applied at
// every boundary, and a layer is always inverted from the reconstruction that the layer above made.
//
// A tied weight belongs to the embedding. The head borrows it for each version, and sums its own gradient of
// it apart, as if for a layer after the last. The embedding adds that sum to its own.
class Stage {
 public:
  // A layer's gradient over lanes [first_lane, end_lane), for the layer's other holders.
  struct Piece {
    int layer = 0;
    std::int64_t first_lane = 0;
    std::int64_t end_lane = 0;
    std::string bytes;
  };

  struct Summary {
    std::vector<std::shared_ptr<const Gradient>> gradients;  // By layer.
    std::vector<std::vector<double>> squared_norms;          // By layer and parameter.
    std::vector<double> losses;                              // In the last stage, by microbatch.
    std::optional<double> reconstruction_error;              // In the first stage, when layers are inverted.
    // Whether all that this stage's own passes gave was finite.
    bool forward_finite = true;
    bool backward_finite = true;
  };

  struct Evaluation {
    Packed output;
    double loss_sum = 0;  // In the last stage.
  };

  // `layers` are the model's from `first` on.
  Stage(const Config& config, int first, const std::vector<std::shared_ptr<LayerState>>& layers);
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;
  ~Stage();

  // Only the first and last stages read `batch.tokens`. Neither end of the model takes or gives anything
  // packed.
  Packed Forward(std::int64_t microbatch, const TokenBatch& batch, const Packed& input, const Draw& draw);
  // With `defer`, it computes little more than its result needs, and CompleteBackward must do the rest before
  // the step ends. The bits are the same either way.
  Packed Backward(std::int64_t microbatch, double loss_scale, const Packed& input, bool defer = false);
  void CompleteBackward(std::int64_t microbatch);

  // From a stage with the embedding, for one with the head alone. No pass may run while the head takes it.
  [[nodiscard]] std::string LendTiedWeight() const;
  void BorrowTiedWeight(std::string_view bytes);

  // Once its own microbatches have gone backward, a stage shares the sums that others need, and takes theirs.
  std::vector<Piece> Share(bool has_replicas);
  void Take(const Piece& piece);
  // Ends the step, which must have every lane's gradient by now.
  Summary Finish(double loss_scale);

  [[nodiscard]] Evaluation Evaluate(const TokenBatch& batch, const Packed& input) const;

  // For a stage that is the whole model: the logits of the token after `tokens`.
  [[nodiscard]] std::vector<float> Predict(const std::vector<std::int64_t>& tokens) const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace swarmflow::training
