#pragma once

// What the stage host needs of an arithmetic library. A backend computes, and moves bytes in and out.
// Scheduling, transport, checkpoints and data are the host's. docs/internals/backends.md says what the bits
// must be.

#include <functional>
#include <memory>
#include <optional>

#include "activities/backends/values.h"
#include "training_sdk/manifest.h"
#include "training_sdk/model_layout.h"

namespace swarmflow::training {

struct Device {
  std::string name = "cpu";  // Such as "cuda:0".
  // All that decides the bits of a result there: the device's model, the library and our own maths.
  std::string arithmetic;
  std::uint64_t memory_bytes = 0;  // 0 for the CPU.

  [[nodiscard]] bool IsCpu() const { return name == "cpu"; }
};

// One layer's gradient for a whole step. It never changes.
class Gradient {
 public:
  virtual ~Gradient() = default;

  // The parameters' values in order, as little-endian float32.
  [[nodiscard]] virtual std::string Serialize() const = 0;
};

// One layer's weights and Adam moments. Several threads may read it while none changes it.
class LayerState {
 public:
  // Gives the bytes of the tensor with a stored name, having checked its sizes.
  using Finder =
      std::function<std::string_view(const std::string& name, const std::vector<std::int64_t>& sizes)>;

  LayerState() = default;
  LayerState(const LayerState&) = delete;
  LayerState& operator=(const LayerState&) = delete;
  virtual ~LayerState() = default;

  // The weights that are trained, which may be none. All else here is about them, but for SetFrozen.
  [[nodiscard]] virtual const std::vector<ParameterShape>& Shapes() const = 0;
  [[nodiscard]] virtual const std::vector<ParameterShape>& FrozenShapes() const = 0;
  virtual void SetFrozen(std::size_t index, std::string_view bytes) = 0;

  // Gives the weights their first values, which depend only on the run's seed and on their names.
  virtual void Initialize() = 0;
  // Sets one tensor. The index counts through the weights, then the first moments, and then the second.
  virtual void SetTensor(std::size_t index, std::string_view bytes) = 0;
  // All those tensors, one after another.
  [[nodiscard]] virtual std::string Serialize() const = 0;
  // Their bytes where they lie, for as long as the layer lives. It gives nothing if they are not in this
  // process's memory.
  [[nodiscard]] virtual std::vector<std::string_view> InMemory() const { return {}; }

  // Throws std::invalid_argument if the size is wrong.
  [[nodiscard]] virtual std::shared_ptr<const Gradient> ParseGradient(std::string_view bytes) const = 0;
  // Makes update number `step` + 1, from `gradient` times `factor`.
  virtual void Update(std::int64_t step, double learning_rate, const Gradient& gradient, double factor) = 0;

  // A quick digest of the weights, which tells accidents apart. It is no defence against a forger.
  [[nodiscard]] virtual std::uint64_t Digest() const = 0;
  // Whether the weights and the moments are all finite.
  [[nodiscard]] virtual bool Finite() const = 0;

  // These set the tensors from a file, or from what Serialize gave.
  void Restore(bool with_moments, const Finder& find);
  void Deserialize(std::string_view bytes);
  // The weights without the moments, one after another.
  [[nodiscard]] std::string Weights() const;
  void SetWeights(std::string_view bytes);

  // As Update, but with the arithmetic of backends/cpu, so that replicas of different kinds stay equal.
  virtual void UpdatePortably(const OptimizerConfig& config, std::int64_t step, double learning_rate,
                              const Gradient& gradient, double factor);
};

// A layer's weights and moments, named as a checkpoint names them, without their bytes.
std::vector<TensorView> StoredTensors(const std::vector<ParameterShape>& shapes);
// The same, within what LayerState::Serialize gave. Throws std::invalid_argument if the size is wrong.
std::vector<TensorView> ViewsOf(const std::vector<ParameterShape>& shapes, std::string_view serialized);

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
    // The time that other threads have worked for the threads that ran its passes.
    double helper_seconds = 0;
  };

  struct Evaluation {
    Packed output;
    double loss_sum =
        0;  // In the last stage: the batch's loss if it has weights, or else the sum over its targets.
  };

  Stage() = default;
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;
  virtual ~Stage() = default;

  // Neither end of the model takes or gives anything packed.
  virtual Packed Forward(std::int64_t microbatch, const TokenBatch& batch, const Packed& input,
                         const Draw& draw) = 0;
  // With `defer`, a stage may compute no more than its result needs, and leave the rest to CompleteBackward,
  // which comes before the step ends. The bits are the same either way.
  virtual Packed Backward(std::int64_t microbatch, double loss_scale, const Packed& input, bool defer) = 0;
  virtual void CompleteBackward(std::int64_t /*microbatch*/) {}

  // The stage with the embedding lends its weight to a stage with the head alone. No pass runs while that one
  // takes it.
  [[nodiscard]] virtual std::string LendTiedWeight() const = 0;
  virtual void BorrowTiedWeight(std::string_view bytes) = 0;

  // Asks to be told whenever a microbatch's gradient has gone into a layer's sum, on the thread of that pass,
  // so that the layer can be shared before the pass ends. A stage that cannot tell says nothing.
  virtual void OnSummed(const std::function<void(int layer)>& /*summed*/) {}
  // Gives away the largest subtrees of a layer's sum that are complete. Other layers' passes may be running.
  virtual std::vector<Piece> Share(int layer) = 0;
  virtual void Take(const Piece& piece) = 0;
  // Ends the step, which must have every lane's gradient by now. If the tied sum has been given away, the
  // embedding's includes it.
  virtual Summary Finish(double loss_scale) = 0;
  // The first half of Finish, which alone ends a step whose sums have all been given away. It tells of the
  // passes: all but gradients and norms.
  virtual Summary EndPasses() = 0;

  [[nodiscard]] virtual Evaluation Evaluate(const TokenBatch& batch, const Packed& input) const = 0;
  // For a stage that is the whole model: the logits of the token after `tokens`. A stage may keep keys and
  // values, for a next call whose tokens begin with these. Make one call at a time.
  [[nodiscard]] virtual std::vector<float> Predict(const std::vector<std::int64_t>& tokens) = 0;
};

// An arithmetic library on one device. It outlives all that it makes, and its methods are safe on any thread.
class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual const Device& GetDevice() const = 0;
  // The values of model.type that it can run.
  [[nodiscard]] virtual std::vector<std::string> Models() const = 0;
  // Throws std::invalid_argument, saying why, if it cannot run the configuration.
  [[nodiscard]] virtual Manifest Describe(const Config& config) const = 0;
  // The device's kind of arithmetic, and whatever else decides this model's bits there. It may take seconds.
  [[nodiscard]] virtual std::string ArithmeticFor(const Config& /*config*/) const {
    return GetDevice().arithmetic;
  }

  // The moments start at zero, and the weights are yet to be set.
  [[nodiscard]] virtual std::shared_ptr<LayerState> MakeLayerState(const Config& config, int index) const = 0;
  // `layers` are the model's from `first` on, and were made by this backend.
  [[nodiscard]] virtual std::unique_ptr<Stage> MakeStage(
      const Config& config, int first, const std::vector<std::shared_ptr<LayerState>>& layers) const = 0;

  // How many threads of this process may compute at once, the callers' included. The bits must not depend on
  // it.
  virtual void UseCores(int /*cores*/) const {}
  // The host calls it on each thread before that computes for a run.
  virtual void PrepareThread(const Config& /*config*/) const {}
  // Whether the error is the library's way of saying std::bad_alloc.
  [[nodiscard]] virtual bool IsOutOfMemory(const std::exception& /*error*/) const { return false; }
  // The host asks after any other error. A GPU on which a kernel has faulted works again only in a new
  // process.
  [[nodiscard]] virtual bool DeviceWorks() const { return true; }
};

using Backends = std::vector<std::shared_ptr<const Backend>>;

}  // namespace swarmflow::training
