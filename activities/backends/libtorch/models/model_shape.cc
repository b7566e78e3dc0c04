#include "activities/backends/libtorch/models/model_shape.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>

namespace swarmflow::training {
namespace {

using Shapes = std::vector<ParameterShape>;

void AddLinear(Shapes& shapes, const std::string& name, std::int64_t in, std::int64_t out, double spread) {
  shapes.push_back({name + ".weight", {out, in}, spread});
  shapes.push_back({name + ".bias", {out}});
}

void AddNorm(Shapes& shapes, const std::string& name, std::int64_t width) {
  shapes.push_back({.name = name + ".weight", .sizes = {width}, .mean = 1});
  shapes.push_back({name + ".bias", {width}});
}

Shapes ReversibleBlockShapes(const ModelConfig& model, const std::string& name) {
  const std::int64_t half = model.width / 2;
  const std::int64_t inner = model.heads * model.HeadSize();
  Shapes shapes;
  const auto add_linear = [&](const char* part, std::int64_t in, std::int64_t out) {
    AddLinear(shapes, name + part, in, out,
              std::sqrt(2 / static_cast<double>(model.layers * in)) / kTruncatedDeviation);
  };
  if (model.norm == Norm::kPre) AddNorm(shapes, name + ".attn.norm", half);
  for (const char* part : {".attn.query", ".attn.key", ".attn.value"}) add_linear(part, half, inner);
  add_linear(".attn.out", inner, half);
  if (model.norm == Norm::kPre) AddNorm(shapes, name + ".mlp.norm", half);
  add_linear(".mlp.up", half, model.widening * half);
  add_linear(".mlp.down", model.widening * half, half);
  return shapes;
}

Shapes Gpt2Shapes(const ModelConfig& model, int layer) {
  constexpr double kSpread = 0.02 / kTruncatedDeviation;
  if (layer == 0) {
    return {{"embed.token", {model.vocab, model.width}, kSpread},
            {"embed.position", {model.context, model.width}, kSpread}};
  }
  const std::string name = LayerName(model, layer);
  const std::int64_t inner = model.heads * model.HeadSize();
  // What is added to the residual stream starts smaller in a deeper model.
  const double residual_spread = kSpread / std::sqrt(2 * static_cast<double>(model.layers));
  Shapes shapes;
  if (layer <= model.layers) {
    AddNorm(shapes, name + ".attn.norm", model.width);
    AddLinear(shapes, name + ".attn.qkv", model.width, 3 * inner, kSpread);
    AddLinear(shapes, name + ".attn.out", inner, model.width, residual_spread);
    AddNorm(shapes, name + ".mlp.norm", model.width);
    AddLinear(shapes, name + ".mlp.up", model.width, model.widening * model.width, kSpread);
    AddLinear(shapes, name + ".mlp.down", model.widening * model.width, model.width, residual_spread);
  } else {
    AddNorm(shapes, "head.norm", model.width);
    if (!model.Tied()) shapes.push_back({"head.out.weight", {model.vocab, model.width}, kSpread});
  }
  if (!model.bias)
    std::erase_if(shapes, [](const ParameterShape& shape) { return shape.name.ends_with(".bias"); });
  return shapes;
}

// What the layer uses of another's weights.
std::int64_t BorrowedCount(const ModelConfig& model, int layer) {
  return layer > model.layers && model.Tied() ? model.vocab * model.width : 0;
}

}  // namespace

std::int64_t ParameterShape::Count() const {
  return std::accumulate(sizes.begin(), sizes.end(), std::int64_t{1}, std::multiplies());
}

std::string LayerName(const ModelConfig& model, int layer) {
  if (layer == 0) return "embed";
  return layer > model.layers ? "head" : "layers." + std::to_string(layer - 1);
}

std::string LayerNames(const ModelConfig& model, int first, int end) {
  return LayerName(model, first) + (end > first + 1 ? ".." + LayerName(model, end - 1) : "");
}

Shapes ParametersOf(const ModelConfig& model, int layer) {
  if (!model.IsReversible()) return Gpt2Shapes(model, layer);
  if (layer == 0) {
    return {{"embed.token", {model.vocab, model.width}, 0.02},
            {"embed.position", {model.context, model.width}, 0.02}};
  }
  if (layer <= model.layers) return ReversibleBlockShapes(model, LayerName(model, layer));
  Shapes shapes;
  AddNorm(shapes, "head.norm", model.width);
  AddLinear(shapes, "head.out", model.width, model.vocab, 1 / std::sqrt(static_cast<double>(model.width)));
  return shapes;
}

std::int64_t ParameterCount(const ModelConfig& model, int layer) {
  std::int64_t count = 0;
  for (const ParameterShape& shape : ParametersOf(model, layer)) count += shape.Count();
  return count;
}

std::int64_t ParameterCount(const ModelConfig& model) {
  std::int64_t count = 0;
  for (int layer = 0; layer < LayerCount(model); ++layer) count += ParameterCount(model, layer);
  return count;
}

double LayerCost(const Config& config, int layer) {
  const ModelConfig& model = config.model;
  // Starting a parameter's operations takes the same time whatever their size, which is most of a tiny
  // layer's.
  const double overhead = 1e6 * static_cast<double>(ParametersOf(model, layer).size()) /
                          static_cast<double>(config.batch.microbatch_size * model.context);
  if (layer == 0)
    return overhead + (32 * static_cast<double>(model.width));  // It moves memory, which is slower.
  const auto weights = static_cast<double>(ParameterCount(model, layer) + BorrowedCount(model, layer));
  if (layer > model.layers) return overhead + (3 * weights);
  const auto attention = static_cast<double>(model.context * model.heads * model.HeadSize());
  // Going backward costs two forward passes, and inverting a third.
  return overhead + ((model.Inverts() ? 4 : 3) * (weights + attention));
}

// Weights and two moments, a snapshot of them, the gradient tree's partial sums and one microbatch's
// gradient.
std::uint64_t StateBytes(const Config& config, int layer) {
  const int partial_sums = std::bit_width(static_cast<std::uint64_t>(LaneCount(config.batch)));
  return sizeof(float) * ((ParameterCount(config.model, layer) * (7 + partial_sums)) +
                          (BorrowedCount(config.model, layer) * (4 + partial_sums)));
}

std::uint64_t ActivationBytes(const Config& config, int layer) {
  const ModelConfig& model = config.model;
  std::int64_t per_token =
      (4 * model.width) + (4 * model.heads * model.HeadSize()) + (model.widening * model.width);
  // The other models' branches are twice as wide, and dropout keeps the attention's weights.
  if (!model.IsReversible()) per_token += (2 + model.widening) * model.width;
  if (model.dropout > 0) per_token += 3 * model.heads * model.context;
  if (layer == 0) per_token = model.width;
  if (layer > model.layers) per_token = 2 * (model.width + model.vocab);
  return sizeof(float) * per_token * config.batch.microbatch_size * model.context;
}

}  // namespace swarmflow::training
