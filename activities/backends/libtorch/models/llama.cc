// The Llama family: RMSNorm, rotary positions, grouped keys and values, and a gated MLP. Qwen2 adds biases,
// Qwen3 a norm on each head, and Mistral a sliding window, which the pass applies.

#include <ATen/ATen.h>

#include <cmath>
#include <mutex>

#include "activities/backends/libtorch/models/layer.h"
#include "activities/backends/libtorch/operations/operations.h"

namespace swarmflow::training {
namespace {

constexpr double kLlamaSpread = 0.02 / kTruncatedDeviation;

class LlamaLayer : public Layer {
 public:
  LlamaLayer(const Config& config, int index, at::Device device) : Layer(config, index, device) {}

  [[nodiscard]] bool Continues() const override { return true; }

 protected:
  Tensor AddRmsNorm(const std::string& name, std::int64_t width) {
    return AddParameter(name + ".weight", {width}, {.mean = 1});
  }
  [[nodiscard]] Tensor Normalize(const Tensor& weight, const Tensor& x) const {
    return RmsNorm(x, weight, Model().norm_eps);
  }
};

class LlamaEmbed final : public LlamaLayer {
 public:
  using LlamaLayer::LlamaLayer;

  [[nodiscard]] Tensor Forward(const Tensor& tokens, LayerPass& /*pass*/) const override {
    return Lookup(token_, tokens);
  }

  [[nodiscard]] LayerManifest Describe() const override { return DescribeEmbedding(); }

 private:
  Tensor token_ = AddParameter("token", {Model().vocab, Model().width}, {kLlamaSpread});
};

class LlamaBlock final : public LlamaLayer {
 public:
  using LlamaLayer::LlamaLayer;

  [[nodiscard]] Tensor Forward(const Tensor& x, LayerPass& pass) const override {
    const Tensor y = x + Attend(pass.Compact(Normalize(attention_norm_, x)), pass);
    const Tensor normal = pass.Compact(Normalize(mlp_norm_, y));
    const Tensor gate = pass.Project(gate_, normal);
    return y + pass.Project(down_, GatedSilu(gate, pass.Project(up_, normal)));
  }

  [[nodiscard]] LayerManifest Describe() const override {
    const std::int64_t normalized = (2 * width_) + (Model().qk_norm ? inner_ + shared_ : 0);
    // Products that share an input may each keep a copy of it: after dropout, or rounded on a CPU.
    const bool drops = GetConfig().lora.dropout > 0;
    const bool rounds = GetConfig().precision == Precision::kBfloat16;
    // A GPU keeps the gate's activation and the norms' unscaled results, and in float32 repeats shared heads.
    return DescribeBlock(
        3, {.wide = normalized + size_,
            .narrow = ((drops ? 5 : 2) * width_) + (2 * (inner_ + shared_)) + (3 * wide_),
            .cpu_bytes = rounds && !drops ? 12 * width_ : 0,
            .gpu_bytes = (NarrowBytes() * wide_) + (4 * normalized) + (rounds ? 0 : 8 * (inner_ - shared_))});
  }

 private:
  [[nodiscard]] Tensor Attend(const Tensor& x, LayerPass& pass) const {
    const auto by_head = [&](const Affine& map, const Tensor& norm) {
      const Tensor heads = pass.Project(map, x).unflatten(-1, {-1, size_});
      return norm.defined() ? Normalize(norm, heads) : heads;
    };
    const Tensor angles = Lookup(SharedAngles(), pass.Positions(x).expand({x.size(0), -1}));
    const Tensor query = Rotate(by_head(query_, query_norm_), angles).transpose(1, 2);
    const Tensor key = Rotate(by_head(key_, key_norm_), angles).transpose(1, 2);
    const Tensor value = by_head(value_, {}).transpose(1, 2);
    return pass.Project(out_, pass.AttendCompactly(query, key, value).transpose(1, 2).flatten(2));
  }

  // All blocks with the same settings use one table, for as long as any of them lives.
  [[nodiscard]] const Tensor& SharedAngles() const {
    static std::mutex mutex;
    static std::map<std::pair<std::vector<double>, std::string>, std::weak_ptr<const Tensor>> tables;
    const std::scoped_lock lock(mutex);
    if (angles_) return *angles_;
    const RopeConfig& rope = Model().rope;
    auto& table =
        tables[{{rope.base, rope.factor, static_cast<double>(rope.context), rope.low_factor, rope.high_factor,
                 static_cast<double>(Model().context), static_cast<double>(size_)},
                Device().str()}];
    angles_ = table.lock();
    if (!angles_)
      table = angles_ = std::make_shared<Tensor>(RotaryAngles(rope, Model().context, size_).to(Device()));
    return *angles_;
  }

  mutable std::shared_ptr<const Tensor> angles_;
  const std::int64_t width_ = Model().width;
  const std::int64_t size_ = Model().HeadSize();
  const std::int64_t inner_ = Model().heads * size_;
  const std::int64_t shared_ = Model().KeyValueHeads() * size_;
  const std::int64_t wide_ = Model().MlpWidth();
  const double residual_spread_ = kLlamaSpread / std::sqrt(2 * static_cast<double>(Model().layers));

  Tensor attention_norm_ = AddRmsNorm("attn.norm", width_);
  Affine query_ = AddLinear("attn.query", width_, inner_, kLlamaSpread, Model().qkv_bias);
  Affine key_ = AddLinear("attn.key", width_, shared_, kLlamaSpread, Model().qkv_bias);
  Affine value_ = AddLinear("attn.value", width_, shared_, kLlamaSpread, Model().qkv_bias);
  Tensor query_norm_ = Model().qk_norm ? AddRmsNorm("attn.query_norm", size_) : Tensor();
  Tensor key_norm_ = Model().qk_norm ? AddRmsNorm("attn.key_norm", size_) : Tensor();
  Affine out_ = AddLinear("attn.out", inner_, width_, residual_spread_, /*bias=*/false);
  Tensor mlp_norm_ = AddRmsNorm("mlp.norm", width_);
  Affine gate_ = AddLinear("mlp.gate", width_, wide_, kLlamaSpread, /*bias=*/false);
  Affine up_ = AddLinear("mlp.up", width_, wide_, kLlamaSpread, /*bias=*/false);
  Affine down_ = AddLinear("mlp.down", wide_, width_, residual_spread_, /*bias=*/false);
};

class LlamaHead final : public LlamaLayer {
 public:
  using LlamaLayer::LlamaLayer;

  [[nodiscard]] Tensor Forward(const Tensor& x, LayerPass& pass) const override {
    return pass.Linear(Normalize(norm_, x), out_.defined() ? out_ : pass.TiedWeight(), {});
  }

  [[nodiscard]] Tensor Loss(const Tensor& x, LayerPass& pass) const override {
    return pass.LossOfProjection(Normalize(norm_, x), out_.defined() ? out_ : pass.TiedWeight());
  }

  [[nodiscard]] LayerManifest Describe() const override { return DescribeHead(/*keeps_logits=*/false); }

 private:
  Tensor norm_ = AddRmsNorm("norm", Model().width);
  Tensor out_ = AddOutputMap(kLlamaSpread);
};

}  // namespace

std::unique_ptr<Layer> MakeLlamaLayer(const Config& config, int index, at::Device device) {
  if (index == 0) return std::make_unique<LlamaEmbed>(config, index, device);
  if (index > config.model.layers) return std::make_unique<LlamaHead>(config, index, device);
  return std::make_unique<LlamaBlock>(config, index, device);
}

}  // namespace swarmflow::training
