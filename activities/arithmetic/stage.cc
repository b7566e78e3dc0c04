#include "activities/arithmetic/stage.h"

#include <ATen/ATen.h>

#include <cstring>
#include <deque>
#include <ranges>

#include "activities/arithmetic/adam.h"
#include "activities/arithmetic/gradient_sum.h"
#include "activities/arithmetic/wire.h"

namespace swarmflow::training {
namespace {

struct HeldLayer {
  HeldLayer(const Config& config, int index)
      : layer(MakeLayer(config.model, index)),
        optimizer(config.optimizer, layer->Parameters()),
        gradient(config.batch),
        inverted(config.model.backward == BackwardMode::kInvert && layer->Invertible()) {}

  // The weights, or one of their moments, with what goes before their names in a checkpoint.
  [[nodiscard]] std::vector<std::pair<std::string, const Tensors*>> Groups(bool with_moments) const {
    if (!with_moments) return {{"", &layer->Parameters()}};
    return {{"", &layer->Parameters()},
            {std::string(kFirstMoment), &optimizer.FirstMoments()},
            {std::string(kSecondMoment), &optimizer.SecondMoments()}};
  }

  std::unique_ptr<Layer> layer;
  Adam optimizer;
  GradientSum gradient;
  bool inverted;
};

// What a layer keeps of a microbatch for going backward. An inverted layer keeps nothing.
struct Trace {
  Tensor input;
  Tensor output;  // For the head, the loss.
};

Tensor TokensAt(const Windows& windows, std::int64_t shift) {
  const Tensor all = at::tensor(windows.tokens, at::kLong).view({windows.rows, -1});
  return all.narrow(1, shift, all.size(1) - 1).contiguous();
}

Tensor MeanLoss(const Tensor& logits, const Windows& windows) {
  return at::cross_entropy_loss(logits.flatten(0, 1), TokensAt(windows, 1).flatten());
}

double NormOf(const Tensor& tensor) {
  return at::linalg_vector_norm(tensor, 2, std::nullopt, false, at::kDouble).item<double>();
}

}  // namespace

class Stage::Impl {
 public:
  Impl(Config run_config, int first_layer, int end_layer)
      : config(std::move(run_config)),
        first(first_layer),
        has_embed(first == 0),
        has_head(end_layer == LayerCount(config.model)) {
    for (int index = first; index < end_layer; ++index) layers.emplace_back(config, index);
  }

  [[nodiscard]] Tensor UnpackAt(const Packed& input, std::size_t index, WireFormat format,
                                std::int64_t rows) const {
    if (index >= input.size()) throw std::invalid_argument("a parcel from another worker lacks a tensor");
    return Unpack(input[index], format, {rows, config.model.context, config.model.width});
  }

  [[nodiscard]] Tensor InputOf(const Windows& windows, const Packed& input) const {
    return has_embed ? TokensAt(windows, 0) : UnpackAt(input, 0, config.wire.activations, windows.rows);
  }

  [[nodiscard]] Tensor Infer(Tensor x) const {
    const c10::NoGradGuard no_grad;
    for (const HeldLayer& held : layers) {
      if (&held != &layers.front()) x = RoundTrip(x, config.wire.activations);
      x = held.layer->Forward(x);
    }
    return x;
  }

  const Config config;
  const int first;
  const bool has_embed;
  const bool has_head;
  std::vector<HeldLayer> layers;

  std::deque<std::vector<Trace>> in_flight;
  std::vector<double> losses;
  std::optional<double> reconstruction_error;
};

Stage::Stage(const Config& config, int first, int end, bool initialize)
    : impl_(std::make_unique<Impl>(config, first, end)) {
  if (!initialize) return;
  for (const HeldLayer& held : impl_->layers) held.layer->Initialize(config.seed);
}

Stage::~Stage() = default;

void Stage::Restore(int layer, bool with_moments, const Finder& find) {
  const HeldLayer& held = impl_->layers.at(layer - impl_->first);
  for (const auto& [prefix, tensors] : held.Groups(with_moments)) {
    for (const auto& [shape, tensor] : std::views::zip(held.layer->Shapes(), *tensors)) {
      const std::string_view bytes = find(prefix + shape.name, shape.sizes);
      if (bytes.size() != tensor.nbytes())
        throw std::logic_error("the bytes of " + shape.name + " do not fit its sizes");
      std::memcpy(tensor.data_ptr(), bytes.data(), bytes.size());
    }
  }
}

std::vector<TensorView> Stage::State(int layer) const {
  const HeldLayer& held = impl_->layers.at(layer - impl_->first);
  std::vector<TensorView> views;
  for (const auto& [prefix, tensors] : held.Groups(/*with_moments=*/true)) {
    for (const auto& [shape, tensor] : std::views::zip(held.layer->Shapes(), *tensors)) {
      views.push_back({prefix + shape.name,
                       shape.sizes,
                       {static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes()}});
    }
  }
  return views;
}

Packed Stage::Forward(const Windows& windows, const Packed& input) {
  Impl& stage = *impl_;
  std::vector<Trace> traces;
  Tensor x = stage.InputOf(windows, input);
  for (const HeldLayer& held : stage.layers) {
    if (!traces.empty()) x = RoundTrip(x, stage.config.wire.activations);
    const at::AutoGradMode record(!held.inverted);
    if (!held.inverted && x.is_floating_point()) x = x.detach().requires_grad_();
    const Tensor y = held.layer->Forward(x);
    traces.push_back(held.inverted ? Trace() : Trace{x, y});
    x = y.detach();
  }
  if (stage.has_head) {
    traces.back().output = MeanLoss(traces.back().output, windows);
    stage.losses.push_back(traces.back().output.item<double>());
  }
  stage.in_flight.push_back(std::move(traces));
  return stage.has_head ? Packed() : Packed{Pack(x, stage.config.wire.activations)};
}

Packed Stage::Backward(const Packed& input) {
  Impl& stage = *impl_;
  const WireConfig& wire = stage.config.wire;
  const BatchConfig& batch = stage.config.batch;
  const bool inverting = stage.config.model.backward == BackwardMode::kInvert;
  std::vector<Trace> traces = std::move(stage.in_flight.at(0));
  stage.in_flight.pop_front();

  Tensor y;  // The output of the layer at hand, as the layer above knew or rebuilt it.
  Tensor dy;
  if (stage.has_head) {
    dy = at::scalar_tensor(wire.loss_scale / static_cast<double>(batch.microbatches), at::kFloat);
  } else {
    dy = stage.UnpackAt(input, 0, wire.gradients, batch.microbatch_size);
    if (inverting) y = stage.UnpackAt(input, 1, wire.reconstructed, batch.microbatch_size);
  }
  for (HeldLayer& held : stage.layers | std::views::reverse) {
    if (&held != &stage.layers.back()) {
      dy = RoundTrip(dy, wire.gradients);
      if (inverting) y = RoundTrip(y, wire.reconstructed);
    }
    const Trace trace = std::move(traces.back());
    traces.pop_back();
    if (inverting && stage.has_embed && traces.empty()) {
      const Tensor truth = RoundTrip(trace.output.detach(), wire.activations);
      stage.reconstruction_error =
          std::max(stage.reconstruction_error.value_or(0), NormOf(y - truth) / NormOf(truth));
    }
    LayerGradients found = held.inverted ? held.layer->BackwardByInversion(y, dy)
                                         : held.layer->Backward(trace.input, trace.output, dy);
    held.gradient.Add(std::move(found.parameters));
    y = found.input;
    dy = found.input_gradient;
  }

  Packed output;
  if (!stage.has_embed) output.push_back(Pack(dy, wire.gradients));
  if (!stage.has_embed && inverting) output.push_back(Pack(y, wire.reconstructed));
  return output;
}

bool Stage::HasGradient() const { return impl_->layers.front().gradient.Complete(); }

Stage::Summary Stage::Summarize() const {
  if (!HasGradient()) throw std::logic_error("the step's gradient is not complete");
  Summary summary{.losses = impl_->losses, .reconstruction_error = impl_->reconstruction_error};
  for (const HeldLayer& held : impl_->layers) {
    std::vector<double>& squares = summary.squared_norms.emplace_back();
    for (const Tensor& gradient : held.gradient.Total()) {
      const double norm = NormOf(gradient) / impl_->config.wire.loss_scale;
      squares.push_back(norm * norm);
    }
  }
  return summary;
}

void Stage::Update(std::int64_t step, double learning_rate, std::span<const double> clip_factors) {
  if (!HasGradient()) throw std::logic_error("the step's gradient is not complete");
  if (std::cmp_not_equal(clip_factors.size(), LayerCount(impl_->config.model))) {
    throw std::invalid_argument("a decision needs one clip factor for each layer");
  }
  for (const auto& [held, factor] : std::views::zip(impl_->layers, clip_factors.subspan(impl_->first))) {
    held.optimizer.Update(step, learning_rate, held.gradient.Total(), factor / impl_->config.wire.loss_scale);
  }
  ClearStep();
}

void Stage::ClearStep() {
  for (HeldLayer& held : impl_->layers) held.gradient.Clear();
  impl_->in_flight.clear();
  impl_->losses.clear();
  impl_->reconstruction_error.reset();
}

Stage::Evaluation Stage::Evaluate(const Windows& windows, const Packed& input) const {
  const Tensor output = impl_->Infer(impl_->InputOf(windows, input));
  if (!impl_->has_head) return {.output = {Pack(output, impl_->config.wire.activations)}};
  return {.loss_sum = MeanLoss(output, windows).item<double>() *
                      static_cast<double>(output.size(0) * output.size(1))};
}

std::vector<float> Stage::Predict(const std::vector<std::int64_t>& tokens) const {
  const Tensor logits = impl_->Infer(at::tensor(tokens, at::kLong).unsqueeze(0))[0][-1].contiguous();
  const auto* values = logits.const_data_ptr<float>();
  return {values, values + logits.numel()};
}

}  // namespace swarmflow::training
