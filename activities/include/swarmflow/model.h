// Models of your own. Link swarmflow::worker, and hand them to RunWorker. docs/models.md is the guide.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "swarmflow/training/config.h"

namespace swarmflow::models {

using training::ModelConfig;

// A parameter starts as `mean`, plus noise with this standard deviation from a truncated normal.
struct Start {
  double mean = 0;
  double deviation = 0;
};

// Where a layer gets its weights. Swarmflow initializes, updates, moves and saves them.
class Parameters {
 public:
  // A float32 tensor for the layer to keep, whose values are not yet set. `name` is unique within the layer,
  // as in "mlp.up.weight". Weight decay applies if it has two or more dimensions.
  virtual at::Tensor Add(const std::string& name, const std::vector<std::int64_t>& sizes, Start start) = 0;

 protected:
  ~Parameters() = default;
};

// The operations that depend on the run's configuration, for one microbatch in one layer. They take and give
// float32.
class Pass {
 public:
  // x times the transposed weight, plus the bias if that is defined, in the run's precision.
  virtual at::Tensor Linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias = {}) = 0;
  // Causal attention over [batch, heads, time, size], with dropout on its weights. It stays within each
  // example.
  virtual at::Tensor Attend(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value) = 0;
  // Applies model.dropout while training. The first dimension is the batch. A recomputed step gets the same
  // masks.
  virtual at::Tensor Dropout(const at::Tensor& x) = 0;
  // For the head, with model.tie_embeddings: the embedding's first parameter, which is [vocab, width].
  virtual at::Tensor TiedWeight() = 0;
  // Each token's place in its example, for the layer's input x: int64 [batch, time], or [1, time] for all
  // rows.
  virtual at::Tensor Positions(const at::Tensor& x) = 0;

 protected:
  ~Pass() = default;
};

class Layer {
 public:
  virtual ~Layer() = default;

  // Runs on several threads at once. The result must depend only on the arguments and the weights: keep
  // nothing between calls, set no hooks, change no input in place, and draw random numbers only through
  // `pass`.
  [[nodiscard]] virtual at::Tensor Forward(const at::Tensor& input, Pass& pass) const = 0;
};

// Makes a layer, which adds at least one parameter. It is also called to describe the model: once with
// tensors that have no values, and once with zeros on the CPU, after which Forward runs on a few tokens.
// `block` counts the blocks from 0, and is 0 for the two ends. Throw std::invalid_argument to refuse a
// configuration.
using MakeLayer =
    std::function<std::unique_ptr<Layer>(const ModelConfig& config, Parameters& parameters, int block)>;

// Between layers, a tensor is float32 [batch, time, width], where time is at most model.context.
struct Model {
  MakeLayer embed;  // Takes token ids, as int64 [batch, time].
  MakeLayer block;  // There are model.layers of them.
  MakeLayer head;   // Gives logits, as [batch, time, vocab].
};

// All of swarmflow-worker, with these models too: model.type "custom:NAME" picks one. Call it first in main,
// and return its result.
int RunWorker(int argc, char** argv, std::map<std::string, Model> models = {});

}  // namespace swarmflow::models
