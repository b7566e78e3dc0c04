#include "activities/backends/libtorch/stage.h"

#include <ATen/ATen.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <deque>
#include <ranges>

#include "activities/backends/libtorch/device_copies.h"
#include "activities/backends/libtorch/gradient_sum.h"
#include "activities/backends/libtorch/models/pass.h"
#include "activities/backends/libtorch/wire.h"

namespace swarmflow::training {
namespace {

struct StagedLayer {
  StagedLayer(const Config& config, std::shared_ptr<LayerState> held)
      : state(std::move(held)),
        layer(state->GetLayer()),
        gradient(config.batch),
        inverted(config.model.Inverts() && layer.Invertible()) {}

  std::shared_ptr<LayerState> state;
  const Layer& layer;
  GradientSum gradient;
  bool inverted;
};

// What a layer keeps of a microbatch for going backward. An inverted layer keeps nothing.
struct Trace {
  Tensor input;
  Tensor output;  // For the head, the loss.
};

// Its numbers are scalar tensors, so that nothing waits for the device before the step's end.
struct Microbatch {
  std::vector<Trace> traces;
  std::vector<std::pair<StagedLayer*, ParameterGradients>> deferred;
  Tensor forward_sum;  // Of the output, or the loss.
  Tensor backward_sum;
  Tensor reconstruction_error;
};

Tensor TokensOn(at::Device device, const TokenBatch& batch) {
  std::string_view bytes(reinterpret_cast<const char*>(batch.tokens.data()),
                         sizeof(std::int64_t) * batch.tokens.size());
  return Upload(bytes, {batch.rows, std::ssize(batch.tokens) / batch.rows}, at::kLong, device);
}

Tensor TokensAt(at::Device device, const TokenBatch& batch, std::int64_t shift) {
  const Tensor all = TokensOn(device, batch);
  return all.narrow(1, shift, all.size(1) - 1).contiguous();
}

Tensor MeanLoss(const Tensor& logits, const TokenBatch& batch) {
  return at::cross_entropy_loss(logits.flatten(0, 1), TokensAt(logits.device(), batch, 1).flatten());
}

Tensor NormOf(const Tensor& tensor) {
  return at::linalg_vector_norm(tensor, 2, std::nullopt, false, at::kDouble);
}

std::vector<double> ValuesOf(const Tensors& scalars) {
  if (scalars.empty()) return {};
  const Tensor all = at::stack(scalars).to(at::kCPU, at::kDouble);
  return {all.data_ptr<double>(), all.data_ptr<double>() + all.numel()};
}

bool IsFinite(double value) { return std::isfinite(value); }

}  // namespace

class Stage::Impl {
 public:
  Impl(Config run_config, int first_layer, const std::vector<std::shared_ptr<LayerState>>& states)
      : config(std::move(run_config)),
        first(first_layer),
        device(states.front()->GetLayer().Parameters().front().device()),
        has_embed(first == 0),
        has_head(first + std::ssize(states) == LayerCount(config.model)),
        microbatches(config.batch.microbatches) {
    for (const std::shared_ptr<LayerState>& state : states) layers.emplace_back(config, state);
    if (!config.model.Tied() || (!has_embed && !has_head)) return;
    tied_gradient.emplace(config.batch);
    // It shares the embedding's values, and has a gradient of its own.
    tied_weight = (has_embed ? layers.front().layer.Parameters().front().detach()
                             : at::empty({config.model.vocab, config.model.width},
                                         at::dtype(at::kFloat).device(device)))
                      .requires_grad_();
  }

  [[nodiscard]] Tensor TiedWeightFor(const StagedLayer& staged) const {
    return has_head && &staged == &layers.back() ? tied_weight : Tensor();
  }

  [[nodiscard]] Tensor UnpackAt(const Packed& input, std::size_t index, WireFormat format,
                                std::int64_t rows) const {
    if (index >= input.size()) throw std::invalid_argument("a parcel from another worker lacks a tensor");
    return Unpack(input[index], format, {rows, config.model.context, config.model.width}, device);
  }

  [[nodiscard]] Tensor InputOf(const TokenBatch& batch, const Packed& input) const {
    return has_embed ? TokensAt(device, batch, 0) : UnpackAt(input, 0, config.wire.activations, batch.rows);
  }

  [[nodiscard]] Tensor Infer(Tensor x) const {
    const c10::NoGradGuard no_grad;
    for (const StagedLayer& staged : layers) {
      if (&staged != &layers.front()) x = RoundTrip(x, config.wire.activations);
      LayerPass pass(config, TiedWeightFor(staged));
      x = staged.layer.Forward(x, pass);
    }
    return x;
  }

  [[nodiscard]] std::vector<double> Gather(Tensor Microbatch::* field) const {
    Tensors scalars;
    for (const Microbatch& microbatch : microbatches) {
      if ((microbatch.*field).defined()) scalars.push_back(microbatch.*field);
    }
    return ValuesOf(scalars);
  }

  const Config config;
  const int first;
  const at::Device device;
  const bool has_embed;
  const bool has_head;
  std::deque<StagedLayer> layers;
  std::vector<Microbatch> microbatches;
  std::optional<bool> shared_finite;
  Tensor tied_weight;
  std::optional<GradientSum> tied_gradient;
};

Stage::Stage(const Config& config, int first, const std::vector<std::shared_ptr<LayerState>>& layers)
    : impl_(std::make_unique<Impl>(config, first, layers)) {}

Stage::~Stage() = default;

Packed Stage::Forward(std::int64_t microbatch, const TokenBatch& batch, const Packed& input,
                      const Draw& draw) {
  Impl& stage = *impl_;
  Microbatch& kept = stage.microbatches.at(microbatch);
  Tensor x = stage.InputOf(batch, input);
  for (const StagedLayer& staged : stage.layers) {
    if (!kept.traces.empty()) x = RoundTrip(x, stage.config.wire.activations);
    const c10::AutoGradMode record(!staged.inverted);
    if (!staged.inverted && x.is_floating_point()) x = x.detach().requires_grad_();
    LayerPass pass(stage.config, stage.TiedWeightFor(staged));
    pass.Train(stage.first + static_cast<int>(kept.traces.size()), draw, microbatch);
    const Tensor y = staged.layer.Forward(x, pass);
    kept.traces.push_back(staged.inverted ? Trace() : Trace{x, y});
    x = y.detach();
  }
  if (!stage.has_head) {
    kept.forward_sum = x.sum();
    return {Pack(x, stage.config.wire.activations)};
  }
  kept.traces.back().output = MeanLoss(kept.traces.back().output, batch);
  kept.forward_sum = kept.traces.back().output.detach();
  return {};
}

Packed Stage::Backward(std::int64_t microbatch, double loss_scale, const Packed& input, bool defer) {
  Impl& stage = *impl_;
  const WireConfig& wire = stage.config.wire;
  const BatchConfig& batch = stage.config.batch;
  const bool inverting = stage.config.model.Inverts();
  Microbatch& kept = stage.microbatches.at(microbatch);
  if (kept.traces.empty()) throw std::logic_error("the microbatch has not gone forward");

  Tensor y;  // The output of the layer at hand, as the layer above knew or rebuilt it.
  Tensor dy;
  if (stage.has_head) {
    dy = at::full_like(kept.forward_sum, loss_scale / static_cast<double>(batch.microbatches));
  } else {
    dy = stage.UnpackAt(input, 0, wire.gradients, batch.microbatch_size);
    if (inverting) y = stage.UnpackAt(input, 1, wire.reconstructed, batch.microbatch_size);
  }
  for (StagedLayer& staged : stage.layers | std::views::reverse) {
    if (&staged != &stage.layers.back()) {
      dy = RoundTrip(dy, wire.gradients);
      if (inverting) y = RoundTrip(y, wire.reconstructed);
    }
    const Trace trace = std::move(kept.traces.back());
    kept.traces.pop_back();
    if (inverting && stage.has_embed && kept.traces.empty()) {
      const Tensor truth = RoundTrip(trace.output.detach(), wire.activations);
      kept.reconstruction_error = NormOf(y - truth) / NormOf(truth);
    }
    LayerGradients found =
        staged.inverted ? staged.layer.BackwardByInversion(y, dy)
                        : staged.layer.Backward(trace.input, trace.output, dy, stage.TiedWeightFor(staged));
    if (found.tied_gradient.defined()) stage.tied_gradient->Add(microbatch, {found.tied_gradient});
    kept.deferred.emplace_back(&staged, std::move(found.parameters));
    if (!defer) CompleteBackward(microbatch);
    y = found.input;
    dy = found.input_gradient;
  }

  if (stage.has_embed) return {};
  kept.backward_sum = inverting ? dy.sum() + y.sum() : dy.sum();
  Packed output;
  output.push_back(Pack(dy, wire.gradients));
  if (inverting) output.push_back(Pack(y, wire.reconstructed));
  return output;
}

void Stage::CompleteBackward(std::int64_t microbatch) {
  for (auto& [staged, gradients] : std::exchange(impl_->microbatches.at(microbatch).deferred, {}))
    staged->gradient.Add(microbatch, std::move(gradients).Complete());
}

std::string Stage::LendTiedWeight() const { return JoinBytes({impl_->tied_weight}); }

void Stage::BorrowTiedWeight(std::string_view bytes) { FillFromBytes({impl_->tied_weight}, bytes); }

std::vector<Stage::Piece> Stage::Share(bool has_replicas) {
  std::vector<Piece> pieces;
  Tensors all;
  const auto share = [&](int layer, GradientSum& gradient, bool wanted) {
    for (const GradientSum::Piece& piece : gradient.Pieces()) {
      if (wanted) pieces.push_back({layer, piece.first, piece.end, JoinBytes(piece.sum)});
      all.insert(all.end(), piece.sum.begin(), piece.sum.end());
    }
  };
  if (impl_->tied_gradient) share(LayerCount(impl_->config.model), *impl_->tied_gradient, true);
  for (int layer = impl_->first; StagedLayer& staged : impl_->layers)
    share(layer++, staged.gradient, has_replicas);
  impl_->shared_finite = AllFinite(all);
  return pieces;
}

void Stage::Take(const Piece& piece) {
  if (piece.layer == LayerCount(impl_->config.model)) {
    GradientSum& tied = impl_->tied_gradient.value();
    const Tensors sum = {at::empty_like(impl_->tied_weight)};
    FillFromBytes(sum, piece.bytes);
    tied.Add({piece.first_lane, piece.end_lane, sum});
    return;
  }
  StagedLayer& staged = impl_->layers.at(piece.layer - impl_->first);
  staged.gradient.Add(
      {piece.first_lane, piece.end_lane, staged.state->ParseGradient(piece.bytes)->parameters});
}

Stage::Summary Stage::Finish(double loss_scale) {
  Impl& stage = *impl_;
  Summary summary;
  bool total_finite = true;
  for (StagedLayer& staged : stage.layers) {
    const Gradient& total =
        *summary.gradients.emplace_back(std::make_shared<Gradient>(Gradient{staged.gradient.Take()}));
    if (stage.tied_gradient && stage.has_embed && &staged == &stage.layers.front())
      total.parameters.front().add_(stage.tied_gradient->Take().front());
    Tensors norms;
    for (const Tensor& parameter : total.parameters) norms.push_back(NormOf(parameter));
    for (double& value : summary.squared_norms.emplace_back(ValuesOf(norms))) {
      value = (value / loss_scale) * (value / loss_scale);
      total_finite = total_finite && IsFinite(value);
    }
  }
  const std::vector<double> forward_sums = stage.Gather(&Microbatch::forward_sum);
  if (stage.has_head) summary.losses = forward_sums;
  summary.forward_finite = std::ranges::all_of(forward_sums, IsFinite);
  summary.backward_finite = std::exchange(stage.shared_finite, {}).value_or(total_finite) &&
                            std::ranges::all_of(stage.Gather(&Microbatch::backward_sum), IsFinite);
  for (const double error : stage.Gather(&Microbatch::reconstruction_error))
    summary.reconstruction_error = std::max(summary.reconstruction_error.value_or(0), error);
  if (stage.tied_gradient) stage.tied_gradient.emplace(stage.config.batch);
  std::ranges::fill(stage.microbatches, Microbatch());
  return summary;
}

Stage::Evaluation Stage::Evaluate(const TokenBatch& batch, const Packed& input) const {
  const Tensor output = impl_->Infer(impl_->InputOf(batch, input));
  if (!impl_->has_head) return {.output = {Pack(output, impl_->config.wire.activations)}};
  return {.loss_sum =
              MeanLoss(output, batch).item<double>() * static_cast<double>(output.size(0) * output.size(1))};
}

std::vector<float> Stage::Predict(const std::vector<std::int64_t>& tokens) const {
  const Tensor logits = impl_->Infer(TokensOn(impl_->device, {1, tokens}))[0][-1].cpu().contiguous();
  const auto* values = logits.data_ptr<float>();
  return {values, values + logits.numel()};
}

}  // namespace swarmflow::training
