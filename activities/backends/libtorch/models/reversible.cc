// The reversible transformer. tests/golden/README.md gives its maths.

#include <ATen/ATen.h>

#include "activities/backends/libtorch/models/kernels.h"
#include "activities/backends/libtorch/models/layer.h"
#include "activities/backends/libtorch/models/pass.h"

namespace swarmflow::training {
namespace {

constexpr double kNormEpsilon = 1e-5;

// The weight and bias of a linear map or a LayerNorm.
struct Affine {
  Tensor weight;
  Tensor bias;

  // Without a weight, the model has no norm here.
  [[nodiscard]] Tensor Normalize(const Tensor& x) const {
    return weight.defined() ? at::layer_norm(x, weight.sizes(), weight, bias, kNormEpsilon) : x;
  }
};

class AffineLayer : public Layer {
 public:
  AffineLayer(const Config& config, int index, at::Device device)
      : Layer(ParametersOf(config.model, index), device), precision_(config.precision) {}

 protected:
  [[nodiscard]] Tensor Narrow(const Tensor& x) const { return RoundTo(precision_, x); }

  [[nodiscard]] Affine FindAffine(const std::string& name) const {
    return {Find(name + ".weight"), Find(name + ".bias")};
  }

  // `x` has been narrowed, and so is the result.
  [[nodiscard]] Tensor Linear(const Affine& map, const Tensor& x) const {
    return Narrow(FastLinear(x, Narrow(map.weight), Narrow(map.bias)));
  }

 private:
  Precision precision_;
};

class Embed final : public AffineLayer {
 public:
  using AffineLayer::AffineLayer;

  [[nodiscard]] Tensor Forward(const Tensor& tokens, models::Pass& /*pass*/) const override {
    return at::embedding(token_, tokens) + position_.narrow(0, 0, tokens.size(1));
  }

 private:
  Tensor token_ = Find(".token");
  Tensor position_ = Find(".position");
};

class Head final : public AffineLayer {
 public:
  using AffineLayer::AffineLayer;

  [[nodiscard]] Tensor Forward(const Tensor& x, models::Pass& /*pass*/) const override {
    return Linear(out_, Narrow(norm_.Normalize(x))).to(at::kFloat);
  }

 private:
  Affine norm_ = FindAffine(".norm");
  Affine out_ = FindAffine(".out");
};

//   y1 = x1 + f(x2)        x2 = y2 - g(y1)
//   y2 = x2 + g(y1)        x1 = y1 - f(x2)
class ReversibleBlock final : public AffineLayer {
 public:
  ReversibleBlock(const Config& config, int index, at::Device device)
      : AffineLayer(config, index, device), heads_(config.model.heads), f_attends_((index - 1) % 2 == 1) {}

  [[nodiscard]] Tensor Forward(const Tensor& x, models::Pass& /*pass*/) const override {
    const Tensors halves = x.chunk(2, -1);
    const Tensor y1 = halves[0] + Branch(f_attends_, halves[1]);
    return at::cat({y1, halves[1] + Branch(!f_attends_, y1)}, -1);
  }

  [[nodiscard]] bool Invertible() const override { return true; }

  // Inverting evaluates g and f anyway, so the gradients come from those same evaluations.
  [[nodiscard]] LayerGradients BackwardByInversion(const Tensor& y, const Tensor& dy) const override {
    const Tensors ys = y.chunk(2, -1);
    const Tensors dys = dy.chunk(2, -1);
    ParameterGradients gradients(Parameters());

    const auto [g_out, g_pull] = PullBack(!f_attends_, ys[0], dys[1], gradients);
    const Tensor x2 = ys[1] - g_out;
    const Tensor dx1 = dys[0] + g_pull;
    const auto [f_out, f_pull] = PullBack(f_attends_, x2, dx1, gradients);
    return {.input = at::cat({ys[0] - f_out, x2}, -1),
            .input_gradient = at::cat({dx1, dys[1] + f_pull}, -1),
            .parameters = std::move(gradients)};
  }

 private:
  [[nodiscard]] Tensor Branch(bool attends, const Tensor& x) const {
    // One copy here spares each operation that reads this half of the channels its own.
    const Tensor normal = Narrow((attends ? attention_norm_ : mlp_norm_).Normalize(x.contiguous()));
    return (attends ? Attend(normal) : Mlp(normal)).to(at::kFloat);
  }

  [[nodiscard]] Tensor Mlp(const Tensor& x) const { return Linear(down_, Narrow(FastGelu(Linear(up_, x)))); }

  [[nodiscard]] Tensor Attend(const Tensor& x) const {
    const auto by_head = [&](const Affine& map) {
      return Linear(map, x).unflatten(-1, {heads_, -1}).transpose(1, 2);
    };
    // Named, because the order in which arguments are evaluated would decide the order of a sum.
    const Tensor query = by_head(query_);
    const Tensor key = by_head(key_);
    const Tensor value = by_head(value_);
    const Tensor mixed = at::scaled_dot_product_attention(query, key, value, {}, 0, /*is_causal=*/true);
    return Linear(out_, Narrow(mixed.transpose(1, 2).flatten(2)));
  }

  // Gives a branch's value at `x`, and the gradient at `x`.
  std::pair<Tensor, Tensor> PullBack(bool attends, const Tensor& x, const Tensor& gradient,
                                     ParameterGradients& gradients) const {
    const Tensor input = x.contiguous().detach().requires_grad_();
    const Tensor value = Branch(attends, input);
    return {value.detach(), gradients.Differentiate(value, gradient.contiguous(), {input}).front()};
  }

  std::int64_t heads_;
  bool f_attends_;
  Affine attention_norm_ = FindAffine(".attn.norm");
  Affine query_ = FindAffine(".query");
  Affine key_ = FindAffine(".key");
  Affine value_ = FindAffine(".value");
  Affine out_ = FindAffine(".out");
  Affine mlp_norm_ = FindAffine(".mlp.norm");
  Affine up_ = FindAffine(".up");
  Affine down_ = FindAffine(".down");
};

}  // namespace

std::unique_ptr<Layer> MakeReversibleLayer(const Config& config, int index, at::Device device) {
  if (index == 0) return std::make_unique<Embed>(config, index, device);
  if (index > config.model.layers) return std::make_unique<Head>(config, index, device);
  return std::make_unique<ReversibleBlock>(config, index, device);
}

}  // namespace swarmflow::training
