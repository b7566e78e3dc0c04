// The reversible transformer. tests/golden/README.md gives its maths.

#include <ATen/ATen.h>

#include <cmath>

#include "activities/backends/libtorch/models/layer.h"
#include "activities/backends/libtorch/operations/operations.h"

namespace swarmflow::training {
namespace {

// Without a weight, the model has no norm here.
Tensor Normalize(const Affine& norm, const Tensor& x) {
  return norm.weight.defined() ? LayerNorm(x, norm.weight, norm.bias) : x;
}

class AffineLayer : public Layer {
 public:
  AffineLayer(const Config& config, int index, at::Device device) : Layer(config, index, device) {}

 protected:
  [[nodiscard]] Tensor Narrow(const Tensor& x) const { return RoundTo(GetConfig().precision, x); }

  // `x` has been narrowed, and so is the result.
  [[nodiscard]] Tensor Linear(const Affine& map, const Tensor& x, const LayerPass& pass) const {
    return Narrow(training::Linear(x, pass.Rounded(map.weight), Narrow(map.bias)));
  }
};

class Embed final : public AffineLayer {
 public:
  using AffineLayer::AffineLayer;

  [[nodiscard]] Tensor Forward(const Tensor& tokens, LayerPass& /*pass*/) const override {
    const Tensor places = Lookup(position_, at::arange(tokens.size(1), tokens.options()).expand_as(tokens));
    return Lookup(token_, tokens) + places;
  }

  [[nodiscard]] LayerManifest Describe() const override { return DescribeEmbedding(); }

 private:
  Tensor token_ = AddParameter("token", {Model().vocab, Model().width}, {0.02});
  Tensor position_ = AddParameter("position", {Model().context, Model().width}, {0.02});
};

class Head final : public AffineLayer {
 public:
  using AffineLayer::AffineLayer;

  [[nodiscard]] Tensor Forward(const Tensor& x, LayerPass& pass) const override {
    return Linear(out_, Narrow(Normalize(norm_, x)), pass).to(at::kFloat);
  }

  [[nodiscard]] LayerManifest Describe() const override { return DescribeHead(/*keeps_logits=*/true); }

 private:
  Affine norm_ = AddNorm("norm", Model().width);
  Affine out_ =
      AddLinear("out", Model().width, Model().vocab, 1 / std::sqrt(static_cast<double>(Model().width)));
};

//   y1 = x1 + f(x2)        x2 = y2 - g(y1)
//   y2 = x2 + g(y1)        x1 = y1 - f(x2)
class ReversibleBlock final : public AffineLayer {
 public:
  ReversibleBlock(const Config& config, int index, at::Device device)
      : AffineLayer(config, index, device), heads_(config.model.heads), f_attends_((index - 1) % 2 == 1) {}

  [[nodiscard]] Tensor Forward(const Tensor& x, LayerPass& pass) const override {
    const Tensors halves = x.chunk(2, -1);
    const Tensor y1 = halves[0] + Branch(f_attends_, halves[1], pass);
    return at::cat({y1, halves[1] + Branch(!f_attends_, y1, pass)}, -1);
  }

  // Going backward costs two forward passes, and inverting a third.
  [[nodiscard]] LayerManifest Describe() const override {
    return DescribeBlock(
        Model().Inverts() ? 4 : 3,
        {.wide = 2 * Model().width, .narrow = ((1 + Model().widening) * Model().width) + (4 * inner_)});
  }

  [[nodiscard]] bool Invertible() const override { return true; }

  // Inverting evaluates g and f anyway, so the gradients come from those same evaluations.
  [[nodiscard]] LayerGradients BackwardByInversion(const Tensor& y, const Tensor& dy,
                                                   LayerPass& pass) const override {
    const Tensors ys = y.chunk(2, -1);
    const Tensors dys = dy.chunk(2, -1);
    ParameterGradients gradients(Parameters());

    const auto [g_out, g_pull] = PullBack(!f_attends_, ys[0], dys[1], gradients, pass);
    const Tensor x2 = ys[1] - g_out;
    const Tensor dx1 = dys[0] + g_pull;
    const auto [f_out, f_pull] = PullBack(f_attends_, x2, dx1, gradients, pass);
    return {.input = at::cat({ys[0] - f_out, x2}, -1),
            .input_gradient = at::cat({dx1, dys[1] + f_pull}, -1),
            .parameters = std::move(gradients)};
  }

 private:
  [[nodiscard]] Tensor Branch(bool attends, const Tensor& x, const LayerPass& pass) const {
    // One copy here spares each operation that reads this half of the channels its own.
    const Tensor normal = Narrow(Normalize(attends ? attention_norm_ : mlp_norm_, x.contiguous()));
    return (attends ? Attend(normal, pass) : Mlp(normal, pass)).to(at::kFloat);
  }

  [[nodiscard]] Tensor Mlp(const Tensor& x, const LayerPass& pass) const {
    return Linear(down_, Narrow(Gelu(Linear(up_, x, pass))), pass);
  }

  [[nodiscard]] Tensor Attend(const Tensor& x, const LayerPass& pass) const {
    const auto by_head = [&](const Affine& map) {
      return Linear(map, x, pass).unflatten(-1, {heads_, -1}).transpose(1, 2);
    };
    // Named, because the order in which arguments are evaluated would decide the order of a sum.
    const Tensor query = by_head(query_);
    const Tensor key = by_head(key_);
    const Tensor value = by_head(value_);
    const Tensor mixed = Attention(query, key, value);
    return Linear(out_, Narrow(mixed.transpose(1, 2).flatten(2)), pass);
  }

  // Gives a branch's value at `x`, and the gradient at `x`.
  std::pair<Tensor, Tensor> PullBack(bool attends, const Tensor& x, const Tensor& gradient,
                                     ParameterGradients& gradients, const LayerPass& pass) const {
    const Tensor input = x.contiguous().detach().requires_grad_();
    const Tensor value = Branch(attends, input, pass);
    return {value.detach(), gradients.Differentiate(value, gradient.contiguous(), {input}).front()};
  }

  Affine AddBranchNorm(const std::string& name) {
    return Model().norm == Norm::kPre ? AddNorm(name, half_) : Affine();
  }

  Affine AddMap(const std::string& name, std::int64_t in, std::int64_t out) {
    return AddLinear(name, in, out,
                     std::sqrt(2 / static_cast<double>(Model().layers * in)) / kTruncatedDeviation);
  }

  const std::int64_t heads_;
  const bool f_attends_;
  const std::int64_t half_ = Model().width / 2;
  const std::int64_t inner_ = heads_ * Model().HeadSize();
  Affine attention_norm_ = AddBranchNorm("attn.norm");
  Affine query_ = AddMap("attn.query", half_, inner_);
  Affine key_ = AddMap("attn.key", half_, inner_);
  Affine value_ = AddMap("attn.value", half_, inner_);
  Affine out_ = AddMap("attn.out", inner_, half_);
  Affine mlp_norm_ = AddBranchNorm("mlp.norm");
  Affine up_ = AddMap("mlp.up", half_, Model().widening* half_);
  Affine down_ = AddMap("mlp.down", Model().widening* half_, half_);
};

}  // namespace

std::unique_ptr<Layer> MakeReversibleLayer(const Config& config, int index, at::Device device) {
  if (index == 0) return std::make_unique<Embed>(config, index, device);
  if (index > config.model.layers) return std::make_unique<Head>(config, index, device);
  return std::make_unique<ReversibleBlock>(config, index, device);
}

}  // namespace swarmflow::training
