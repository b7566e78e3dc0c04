// GPT-2. A bias that the model lacks is an undefined tensor, which every operation here takes.

#include <ATen/ATen.h>

#include <cmath>

#include "activities/backends/libtorch/models/layer.h"
#include "activities/backends/libtorch/operations/operations.h"

namespace swarmflow::training {
namespace {

constexpr double kGpt2Spread = 0.02 / kTruncatedDeviation;

Tensor Normalized(const Affine& norm, const Tensor& x) { return LayerNorm(x, norm.weight, norm.bias); }

class Gpt2Embed final : public Layer {
 public:
  Gpt2Embed(const Config& config, int index, at::Device device) : Layer(config, index, device) {}

  [[nodiscard]] bool Continues() const override { return true; }

  [[nodiscard]] Tensor Forward(const Tensor& tokens, LayerPass& pass) const override {
    const Tensor places = Lookup(position_, pass.Positions(tokens).expand_as(tokens));
    return pass.Dropout(Lookup(token_, tokens) + places);
  }

  [[nodiscard]] LayerManifest Describe() const override { return DescribeEmbedding(); }

 private:
  Tensor token_ = AddParameter("token", {Model().vocab, Model().width}, {kGpt2Spread});
  Tensor position_ = AddParameter("position", {Model().context, Model().width}, {kGpt2Spread});
};

class Gpt2Block final : public Layer {
 public:
  Gpt2Block(const Config& config, int index, at::Device device) : Layer(config, index, device) {}

  [[nodiscard]] bool Continues() const override { return true; }

  [[nodiscard]] Tensor Forward(const Tensor& x, LayerPass& pass) const override {
    const Tensors qkv =
        pass.Project(qkv_, Normalized(attention_norm_, x)).unflatten(-1, {3, Model().heads, -1}).unbind(2);
    const Tensor query = qkv[0].transpose(1, 2);
    const Tensor key = qkv[1].transpose(1, 2);
    const Tensor value = qkv[2].transpose(1, 2);
    const Tensor mixed = pass.AttendCompactly(query, key, value).transpose(1, 2).flatten(2);
    const Tensor y = x + pass.Dropout(pass.Project(out_, mixed));

    const Tensor hidden = Gelu(pass.Project(up_, Normalized(mlp_norm_, y)));
    return y + pass.Dropout(pass.Project(down_, hidden));
  }

  [[nodiscard]] LayerManifest Describe() const override {
    return DescribeBlock(3, {.wide = 2 * width_,
                             .narrow = (2 * width_) + (4 * inner_) + (2 * wide_),
                             .gpu_bytes = Model().dropout > 0 ? 2 * width_ : 0});
  }

 private:
  const std::int64_t width_ = Model().width;
  const std::int64_t inner_ = Model().heads * Model().HeadSize();
  const std::int64_t wide_ = Model().widening * width_;
  // What is added to the residual stream starts smaller in a deeper model.
  const double residual_spread_ = kGpt2Spread / std::sqrt(2 * static_cast<double>(Model().layers));

  Affine attention_norm_ = AddNorm("attn.norm", width_);
  Affine qkv_ = AddLinear("attn.qkv", width_, 3 * inner_, kGpt2Spread);
  Affine out_ = AddLinear("attn.out", inner_, width_, residual_spread_);
  Affine mlp_norm_ = AddNorm("mlp.norm", width_);
  Affine up_ = AddLinear("mlp.up", width_, wide_, kGpt2Spread);
  Affine down_ = AddLinear("mlp.down", wide_, width_, residual_spread_);
};

class Gpt2Head final : public Layer {
 public:
  Gpt2Head(const Config& config, int index, at::Device device) : Layer(config, index, device) {}

  [[nodiscard]] bool Continues() const override { return true; }

  [[nodiscard]] Tensor Forward(const Tensor& x, LayerPass& pass) const override {
    return pass.Linear(Normalized(norm_, x), out_.defined() ? out_ : pass.TiedWeight(), {});
  }

  [[nodiscard]] Tensor Loss(const Tensor& x, LayerPass& pass) const override {
    return pass.LossOfProjection(Normalized(norm_, x), out_.defined() ? out_ : pass.TiedWeight());
  }

  [[nodiscard]] LayerManifest Describe() const override { return DescribeHead(/*keeps_logits=*/false); }

 private:
  Affine norm_ = AddNorm("norm", Model().width);
  Tensor out_ = AddOutputMap(kGpt2Spread);
};

}  // namespace

std::unique_ptr<Layer> MakeGpt2Layer(const Config& config, int index, at::Device device) {
  if (index == 0) return std::make_unique<Gpt2Embed>(config, index, device);
  if (index > config.model.layers) return std::make_unique<Gpt2Head>(config, index, device);
  return std::make_unique<Gpt2Block>(config, index, device);
}

}  // namespace swarmflow::training
