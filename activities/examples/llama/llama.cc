// A worker with a Llama-style model: RMSNorm, rotary positions, grouped keys and values, and a gated MLP.
//
//   swarmctl train local --data book.txt --worker ./llama-worker --set model.type=custom:llama
//
// model.options takes kv_heads (default: model.heads) and rope_base (default 10000).

#include <ATen/ATen.h>

#include <cmath>

#include "swarmflow/model.h"

namespace {

using at::Tensor;
using swarmflow::models::Layer;
using swarmflow::models::ModelConfig;
using swarmflow::models::Parameters;
using swarmflow::models::Pass;
using swarmflow::models::Start;

constexpr Start kNoise{.deviation = 0.02};
constexpr Start kOnes{.mean = 1};

double Option(const ModelConfig& config, const std::string& name, double otherwise) {
  return config.options.contains(name) ? config.options.at(name) : otherwise;
}

Tensor RmsNorm(const Tensor& x, const Tensor& weight) {
  return x * (x.square().mean(-1, /*keepdim=*/true) + 1e-5).rsqrt() * weight;
}

// Turns each pair of a head's channels by an angle that grows with the token's position.
Tensor Rotate(const Tensor& x, double base) {
  const auto options = at::dtype(at::kFloat).device(x.device());
  const std::int64_t half = x.size(3) / 2;
  const Tensor speeds = at::pow(base, -at::arange(half, options) / half);
  const Tensor angles = at::outer(at::arange(x.size(2), options), speeds);
  const std::vector<Tensor> parts = x.chunk(2, -1);
  const Tensor first = (parts[0] * angles.cos()) - (parts[1] * angles.sin());
  const Tensor second = (parts[1] * angles.cos()) + (parts[0] * angles.sin());
  return at::cat({first, second}, -1);
}

class Embed final : public Layer {
 public:
  Embed(const ModelConfig& config, Parameters& parameters)
      : token_(parameters.Add("token", {config.vocab, config.width}, kNoise)) {}

  Tensor Forward(const Tensor& tokens, Pass& /*pass*/) const override {
    return at::embedding(token_, tokens);
  }

 private:
  Tensor token_;
};

class Block final : public Layer {
 public:
  Block(const ModelConfig& config, Parameters& parameters)
      : size_(config.HeadSize()), rope_base_(Option(config, "rope_base", 10'000)) {
    const auto kv_heads = std::llround(Option(config, "kv_heads", static_cast<double>(config.heads)));
    if (kv_heads < 1 || config.heads % kv_heads != 0)
      throw std::invalid_argument("model.options.kv_heads must divide model.heads");
    if (size_ % 2 != 0) throw std::invalid_argument("model.head_size must be even, for rotary positions");
    group_ = config.heads / kv_heads;
    // Three matrices of this size have the parameters that a plain MLP's two would.
    const std::int64_t hidden = config.widening * config.width * 2 / 3;
    const Start small{.deviation = kNoise.deviation / std::sqrt(2 * config.layers)};

    attention_norm_ = parameters.Add("attn.norm", {config.width}, kOnes);
    query_ = parameters.Add("attn.query", {config.heads * size_, config.width}, kNoise);
    key_ = parameters.Add("attn.key", {kv_heads * size_, config.width}, kNoise);
    value_ = parameters.Add("attn.value", {kv_heads * size_, config.width}, kNoise);
    out_ = parameters.Add("attn.out", {config.width, config.heads * size_}, small);
    mlp_norm_ = parameters.Add("mlp.norm", {config.width}, kOnes);
    gate_ = parameters.Add("mlp.gate", {hidden, config.width}, kNoise);
    up_ = parameters.Add("mlp.up", {hidden, config.width}, kNoise);
    down_ = parameters.Add("mlp.down", {config.width, hidden}, small);
  }

  Tensor Forward(const Tensor& x, Pass& pass) const override {
    const Tensor y = x + pass.Dropout(Attend(RmsNorm(x, attention_norm_), pass));
    const Tensor normal = RmsNorm(y, mlp_norm_);
    const Tensor gate = at::silu(pass.Linear(normal, gate_));
    return y + pass.Dropout(pass.Linear(gate * pass.Linear(normal, up_), down_));
  }

 private:
  Tensor Attend(const Tensor& x, Pass& pass) const {
    const auto by_head = [&](const Tensor& weight) {
      return pass.Linear(x, weight).unflatten(-1, {-1, size_}).transpose(1, 2);
    };
    const Tensor query = Rotate(by_head(query_), rope_base_);
    const Tensor key = Rotate(by_head(key_), rope_base_).repeat_interleave(group_, 1);
    const Tensor value = by_head(value_).repeat_interleave(group_, 1);
    return pass.Linear(pass.Attend(query, key, value).transpose(1, 2).flatten(2), out_);
  }

  std::int64_t size_;
  double rope_base_;
  std::int64_t group_ = 1;
  Tensor attention_norm_, query_, key_, value_, out_, mlp_norm_, gate_, up_, down_;
};

class Head final : public Layer {
 public:
  Head(const ModelConfig& config, Parameters& parameters)
      : norm_(parameters.Add("norm", {config.width}, kOnes)) {
    if (!config.Tied()) out_ = parameters.Add("out", {config.vocab, config.width}, kNoise);
  }

  Tensor Forward(const Tensor& x, Pass& pass) const override {
    return pass.Linear(RmsNorm(x, norm_), out_.defined() ? out_ : pass.TiedWeight());
  }

 private:
  Tensor norm_;
  Tensor out_;
};

template <class Kind>
std::unique_ptr<Layer> Make(const ModelConfig& config, Parameters& parameters, int /*block*/) {
  return std::make_unique<Kind>(config, parameters);
}

}  // namespace

int main(int argc, char** argv) {
  return swarmflow::models::RunWorker(
      argc, argv, {{"llama", {.embed = Make<Embed>, .block = Make<Block>, .head = Make<Head>}}});
}
