// GPT-2. A bias that the model lacks is an undefined tensor, which every operation here takes.

#include <ATen/ATen.h>

#include "activities/backends/libtorch/models/kernels.h"
#include "activities/backends/libtorch/models/layer.h"

namespace swarmflow::training {
namespace {

class Gpt2Layer : public Layer {
 public:
  Gpt2Layer(const ModelConfig& model, int index, at::Device device)
      : Layer(ParametersOf(model, index), device), heads_(model.heads) {}

 protected:
  [[nodiscard]] Tensor Norm(const std::string& name, const Tensor& x) const {
    return at::layer_norm(x, x.size(-1), Find(name + ".weight"), Find(name + ".bias"), 1e-5);
  }

  [[nodiscard]] Tensor Linear(const std::string& name, const Tensor& x, models::Pass& pass) const {
    return pass.Linear(x, Find(name + ".weight"), Find(name + ".bias"));
  }

  [[nodiscard]] std::int64_t Heads() const { return heads_; }

 private:
  std::int64_t heads_;
};

class Gpt2Embed final : public Gpt2Layer {
 public:
  using Gpt2Layer::Gpt2Layer;

  [[nodiscard]] Tensor Forward(const Tensor& tokens, models::Pass& pass) const override {
    return pass.Dropout(at::embedding(Find(".token"), tokens) +
                        Find(".position").narrow(0, 0, tokens.size(1)));
  }
};

class Gpt2Block final : public Gpt2Layer {
 public:
  using Gpt2Layer::Gpt2Layer;

  [[nodiscard]] Tensor Forward(const Tensor& x, models::Pass& pass) const override {
    const Tensors qkv = Linear(".qkv", Norm(".attn.norm", x), pass).unflatten(-1, {3, Heads(), -1}).unbind(2);
    const Tensor query = qkv[0].transpose(1, 2);
    const Tensor key = qkv[1].transpose(1, 2);
    const Tensor value = qkv[2].transpose(1, 2);
    const Tensor mixed = pass.Attend(query, key, value).transpose(1, 2).flatten(2);
    const Tensor y = x + pass.Dropout(Linear(".attn.out", mixed, pass));

    const Tensor hidden = FastGelu(Linear(".up", Norm(".mlp.norm", y), pass));
    return y + pass.Dropout(Linear(".down", hidden, pass));
  }
};

class Gpt2Head final : public Gpt2Layer {
 public:
  using Gpt2Layer::Gpt2Layer;

  [[nodiscard]] Tensor Forward(const Tensor& x, models::Pass& pass) const override {
    const Tensor own = Find(".out.weight");
    return pass.Linear(Norm(".norm", x), own.defined() ? own : pass.TiedWeight());
  }
};

}  // namespace

std::unique_ptr<Layer> MakeGpt2Layer(const ModelConfig& model, int index, at::Device device) {
  if (index == 0) return std::make_unique<Gpt2Embed>(model, index, device);
  if (index > model.layers) return std::make_unique<Gpt2Head>(model, index, device);
  return std::make_unique<Gpt2Block>(model, index, device);
}

}  // namespace swarmflow::training
