#include "activities/backends/libtorch/torch_stage.h"

#include <ATen/ATen.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <deque>
#include <ranges>

#include "activities/backends/libtorch/device_copies.h"
#include "activities/backends/libtorch/gradient_sum.h"
#include "activities/backends/libtorch/models/pass.h"
#include "activities/backends/libtorch/torch_layer_state.h"
#include "activities/backends/libtorch/wire.h"

namespace swarmflow::training {
namespace {

struct StagedLayer {
  StagedLayer(const Config& config, const std::shared_ptr<LayerState>& held)
      : state(std::dynamic_pointer_cast<TorchLayerState>(held)),
        layer(state->GetLayer()),
        gradient(config.batch),
        inverted(config.model.Inverts() && layer.Invertible()) {}

  std::shared_ptr<TorchLayerState> state;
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

class TorchStage final : public Stage {
 public:
  TorchStage(Config config, int first, const std::vector<std::shared_ptr<LayerState>>& states)
      : config_(std::move(config)),
        first_(first),
        has_embed_(first == 0),
        has_head_(first + std::ssize(states) == LayerCount(config_.model)),
        microbatches_(config_.batch.microbatches) {
    for (const std::shared_ptr<LayerState>& state : states) layers_.emplace_back(config_, state);
    const Tensor& first_weight = layers_.front().layer.Parameters().front();
    device_ = first_weight.device();
    if (!config_.model.Tied() || (!has_embed_ && !has_head_)) return;
    tied_gradient_.emplace(config_.batch);
    // The tied weight shares the embedding's values, and has a gradient of its own.
    tied_weight_ = has_embed_ ? first_weight.detach()
                              : at::empty({config_.model.vocab, config_.model.width},
                                          at::dtype(at::kFloat).device(device_));
    tied_weight_.requires_grad_();
  }

  Packed Forward(std::int64_t microbatch, const TokenBatch& batch, const Packed& input,
                 const Draw& draw) override;
  Packed Backward(std::int64_t microbatch, double loss_scale, const Packed& input, bool defer) override;
  void CompleteBackward(std::int64_t microbatch) override;
  [[nodiscard]] std::string LendTiedWeight() const override;
  void BorrowTiedWeight(std::string_view bytes) override;
  std::vector<Piece> Share(bool has_replicas) override;
  void Take(const Piece& piece) override;
  Summary Finish(double loss_scale) override;
  [[nodiscard]] Evaluation Evaluate(const TokenBatch& batch, const Packed& input) const override;
  [[nodiscard]] std::vector<float> Predict(const std::vector<std::int64_t>& tokens) const override;

 private:
  [[nodiscard]] Tensor TiedWeightFor(const StagedLayer& staged) const {
    return has_head_ && &staged == &layers_.back() ? tied_weight_ : Tensor();
  }

  [[nodiscard]] Tensor UnpackAt(const Packed& input, std::size_t index, WireFormat format,
                                std::int64_t rows) const {
    if (index >= input.size()) throw std::invalid_argument("a message from another worker lacks a tensor");
    return Unpack(input[index], format, {rows, config_.model.context, config_.model.width}, device_);
  }

  [[nodiscard]] Tensor InputOf(const TokenBatch& batch, const Packed& input) const {
    return has_embed_ ? TokensAt(device_, batch, 0)
                      : UnpackAt(input, 0, config_.wire.activations, batch.rows);
  }

  [[nodiscard]] Tensor Infer(Tensor x) const {
    const c10::NoGradGuard no_grad;
    for (const StagedLayer& staged : layers_) {
      if (&staged != &layers_.front()) x = RoundTrip(x, config_.wire.activations);
      LayerPass pass(config_, TiedWeightFor(staged));
      x = staged.layer.Forward(x, pass);
    }
    return x;
  }

  [[nodiscard]] std::vector<double> Gather(Tensor Microbatch::* field) const {
    Tensors scalars;
    for (const Microbatch& microbatch : microbatches_) {
      if ((microbatch.*field).defined()) scalars.push_back(microbatch.*field);
    }
    return ValuesOf(scalars);
  }

  const Config config_;
  const int first_;
  const bool has_embed_;
  const bool has_head_;
  at::Device device_ = at::kCPU;
  std::deque<StagedLayer> layers_;
  std::vector<Microbatch> microbatches_;
  std::optional<bool> shared_finite_;
  Tensor tied_weight_;
  std::optional<GradientSum> tied_gradient_;
};

Packed TorchStage::Forward(std::int64_t microbatch, const TokenBatch& batch, const Packed& input,
                           const Draw& draw) {
  Microbatch& kept = microbatches_.at(microbatch);
  Tensor x = InputOf(batch, input);
  for (const StagedLayer& staged : layers_) {
    if (!kept.traces.empty()) x = RoundTrip(x, config_.wire.activations);
    const c10::AutoGradMode record(!staged.inverted);
    if (!staged.inverted && x.is_floating_point()) x = x.detach().requires_grad_();
    LayerPass pass(config_, TiedWeightFor(staged));
    pass.Train(first_ + static_cast<int>(kept.traces.size()), draw, microbatch);
    const Tensor y = staged.layer.Forward(x, pass);
    kept.traces.push_back(staged.inverted ? Trace() : Trace{x, y});
    x = y.detach();
  }
  if (!has_head_) {
    kept.forward_sum = x.sum();
    return {Pack(x, config_.wire.activations)};
  }
  kept.traces.back().output = MeanLoss(kept.traces.back().output, batch);
  kept.forward_sum = kept.traces.back().output.detach();
  return {};
}

Packed TorchStage::Backward(std::int64_t microbatch, double loss_scale, const Packed& input, bool defer) {
  const WireConfig& wire = config_.wire;
  const BatchConfig& batch = config_.batch;
  const bool inverting = config_.model.Inverts();
  Microbatch& kept = microbatches_.at(microbatch);
  if (kept.traces.empty()) throw std::logic_error("the microbatch has not gone forward");

  Tensor y;  // The output of the layer at hand, as the layer above knew or rebuilt it.
  Tensor dy;
  if (has_head_) {
    dy = at::full_like(kept.forward_sum, loss_scale / static_cast<double>(batch.microbatches));
  } else {
    dy = UnpackAt(input, 0, wire.gradients, batch.microbatch_size);
    if (inverting) y = UnpackAt(input, 1, wire.reconstructed, batch.microbatch_size);
  }
  for (StagedLayer& staged : layers_ | std::views::reverse) {
    if (&staged != &layers_.back()) {
      dy = RoundTrip(dy, wire.gradients);
      if (inverting) y = RoundTrip(y, wire.reconstructed);
    }
    const Trace trace = std::move(kept.traces.back());
    kept.traces.pop_back();
    if (inverting && has_embed_ && kept.traces.empty()) {
      const Tensor truth = RoundTrip(trace.output.detach(), wire.activations);
      kept.reconstruction_error = NormOf(y - truth) / NormOf(truth);
    }
    LayerGradients found = staged.inverted
                               ? staged.layer.BackwardByInversion(y, dy)
                               : staged.layer.Backward(trace.input, trace.output, dy, TiedWeightFor(staged));
    if (found.tied_gradient.defined()) tied_gradient_->Add(microbatch, {found.tied_gradient});
    kept.deferred.emplace_back(&staged, std::move(found.parameters));
    if (!defer) CompleteBackward(microbatch);
    y = found.input;
    dy = found.input_gradient;
  }

  if (has_embed_) return {};
  kept.backward_sum = inverting ? dy.sum() + y.sum() : dy.sum();
  Packed output;
  output.push_back(Pack(dy, wire.gradients));
  if (inverting) output.push_back(Pack(y, wire.reconstructed));
  return output;
}

void TorchStage::CompleteBackward(std::int64_t microbatch) {
  for (auto& [staged, gradients] : std::exchange(microbatches_.at(microbatch).deferred, {}))
    staged->gradient.Add(microbatch, std::move(gradients).Complete());
}

std::string TorchStage::LendTiedWeight() const { return JoinBytes({tied_weight_}); }

void TorchStage::BorrowTiedWeight(std::string_view bytes) { FillFromBytes({tied_weight_}, bytes); }

std::vector<Stage::Piece> TorchStage::Share(bool has_replicas) {
  std::vector<Piece> pieces;
  Tensors all;
  const auto share = [&](int layer, GradientSum& gradient, bool wanted) {
    for (const GradientSum::Piece& piece : gradient.Pieces()) {
      if (wanted) pieces.push_back({layer, piece.first, piece.end, JoinBytes(piece.sum)});
      all.insert(all.end(), piece.sum.begin(), piece.sum.end());
    }
  };
  if (tied_gradient_) share(LayerCount(config_.model), *tied_gradient_, true);
  for (int layer = first_; StagedLayer& staged : layers_) share(layer++, staged.gradient, has_replicas);
  shared_finite_ = AllFinite(all);
  return pieces;
}

void TorchStage::Take(const Piece& piece) {
  if (piece.layer == LayerCount(config_.model)) {
    GradientSum& tied = tied_gradient_.value();
    const Tensors sum = {at::empty_like(tied_weight_)};
    FillFromBytes(sum, piece.bytes);
    tied.Add({piece.first_lane, piece.end_lane, sum});
    return;
  }
  StagedLayer& staged = layers_.at(piece.layer - first_);
  staged.gradient.Add({piece.first_lane, piece.end_lane, staged.state->ParseValues(piece.bytes)});
}

Stage::Summary TorchStage::Finish(double loss_scale) {
  Summary summary;
  bool total_finite = true;
  for (StagedLayer& staged : layers_) {
    const Tensors total = staged.gradient.Take();
    summary.gradients.push_back(std::make_shared<TorchGradient>(total));
    if (tied_gradient_ && has_embed_ && &staged == &layers_.front())
      total.front().add_(tied_gradient_->Take().front());
    Tensors norms;
    for (const Tensor& parameter : total) norms.push_back(NormOf(parameter));
    for (double& value : summary.squared_norms.emplace_back(ValuesOf(norms))) {
      value = (value / loss_scale) * (value / loss_scale);
      total_finite = total_finite && IsFinite(value);
    }
  }
  const std::vector<double> forward_sums = Gather(&Microbatch::forward_sum);
  if (has_head_) summary.losses = forward_sums;
  summary.forward_finite = std::ranges::all_of(forward_sums, IsFinite);
  summary.backward_finite = std::exchange(shared_finite_, {}).value_or(total_finite) &&
                            std::ranges::all_of(Gather(&Microbatch::backward_sum), IsFinite);
  for (const double error : Gather(&Microbatch::reconstruction_error))
    summary.reconstruction_error = std::max(summary.reconstruction_error.value_or(0), error);
  if (tied_gradient_) tied_gradient_.emplace(config_.batch);
  std::ranges::fill(microbatches_, Microbatch());
  return summary;
}

Stage::Evaluation TorchStage::Evaluate(const TokenBatch& batch, const Packed& input) const {
  const Tensor output = Infer(InputOf(batch, input));
  if (!has_head_) return {.output = {Pack(output, config_.wire.activations)}};
  return {.loss_sum =
              MeanLoss(output, batch).item<double>() * static_cast<double>(output.size(0) * output.size(1))};
}

std::vector<float> TorchStage::Predict(const std::vector<std::int64_t>& tokens) const {
  const Tensor logits = Infer(TokensOn(device_, {1, tokens}))[0][-1].cpu().contiguous();
  const auto* values = logits.data_ptr<float>();
  return {values, values + logits.numel()};
}

}  // namespace

std::unique_ptr<Stage> MakeTorchStage(const Config& config, int first,
                                      const std::vector<std::shared_ptr<LayerState>>& layers) {
  return std::make_unique<TorchStage>(config, first, layers);
}

}  // namespace swarmflow::training
