// A worker with a model of its own: a transformer whose attention and MLP work side by side, on one norm.
//
//   swarmctl train local --data book.txt --worker ./parallel-worker --set model.type=custom:parallel
//
// model.options takes mlp_scale (default 1), by which the MLP's result is multiplied.

#include <ATen/ATen.h>

#include "swarmflow/model.h"

namespace {

using at::Tensor;
using swarmflow::models::Layer;
using swarmflow::models::ModelConfig;
using swarmflow::models::Parameters;
using swarmflow::models::Pass;

constexpr swarmflow::models::Start kNoise{.deviation = 0.02};

Tensor Normalize(const Tensor& x) { return x * (x.square().mean(-1, /*keepdim=*/true) + 1e-5).rsqrt(); }

class Embed final : public Layer {
 public:
  Embed(const ModelConfig& config, Parameters& parameters)
      : token_(parameters.Add("token", {config.vocab, config.width}, kNoise)),
        position_(parameters.Add("position", {config.context, config.width}, kNoise)) {}

  Tensor Forward(const Tensor& tokens, Pass& pass) const override {
    const Tensor places = at::embedding(position_, pass.Positions(tokens));
    return at::embedding(token_, tokens) + places;
  }

 private:
  Tensor token_, position_;
};

class Block final : public Layer {
 public:
  Block(const ModelConfig& config, Parameters& parameters)
      : heads_(config.heads),
        mlp_scale_(config.options.contains("mlp_scale") ? config.options.at("mlp_scale") : 1),
        qkv_(parameters.Add("attn.qkv", {3 * heads_ * config.HeadSize(), config.width}, kNoise)),
        out_(parameters.Add("attn.out", {config.width, heads_ * config.HeadSize()}, kNoise)),
        up_(parameters.Add("mlp.up", {config.MlpWidth(), config.width}, kNoise)),
        down_(parameters.Add("mlp.down", {config.width, config.MlpWidth()}, kNoise)) {
    if (mlp_scale_ <= 0) throw std::invalid_argument("model.options.mlp_scale must be above 0");
  }

  Tensor Forward(const Tensor& x, Pass& pass) const override {
    const Tensor normal = Normalize(x);
    const auto qkv = pass.Linear(normal, qkv_).unflatten(-1, {3, heads_, -1}).transpose(1, 3).unbind(2);
    const Tensor attention =
        pass.Linear(pass.Attend(qkv[0], qkv[1], qkv[2]).transpose(1, 2).flatten(2), out_);
    const Tensor mlp = pass.Linear(at::relu(pass.Linear(normal, up_)), down_);
    return x + pass.Dropout(attention + (mlp_scale_ * mlp));
  }

 private:
  std::int64_t heads_;
  double mlp_scale_;
  Tensor qkv_, out_, up_, down_;
};

class Head final : public Layer {
 public:
  Head(const ModelConfig& config, Parameters& parameters)
      : gain_(parameters.Add("gain", {config.width}, {.mean = 1})) {
    if (!config.Tied()) out_ = parameters.Add("out", {config.vocab, config.width}, kNoise);
  }

  Tensor Forward(const Tensor& x, Pass& pass) const override {
    return pass.Linear(Normalize(x) * gain_, out_.defined() ? out_ : pass.TiedWeight());
  }

 private:
  Tensor gain_, out_;
};

template <class Kind>
std::unique_ptr<Layer> Make(const ModelConfig& config, Parameters& parameters, int /*block*/) {
  return std::make_unique<Kind>(config, parameters);
}

}  // namespace

int main(int argc, char** argv) {
  return swarmflow::models::RunWorker(
      argc, argv, {{"parallel", {.embed = Make<Embed>, .block = Make<Block>, .head = Make<Head>}}});
}
