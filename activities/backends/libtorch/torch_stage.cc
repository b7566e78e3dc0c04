#include "activities/backends/libtorch/torch_stage.h"

#include <ATen/ATen.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <ranges>

#include "activities/backends/cpu/threads.h"
#include "activities/backends/libtorch/device_copies.h"
#include "activities/backends/libtorch/gradient_sum.h"
#include "activities/backends/libtorch/models/pass.h"
#include "activities/backends/libtorch/torch_layer_state.h"
#include "activities/backends/libtorch/wire.h"

namespace swarmflow::training {
namespace {

struct StagedLayer {
  StagedLayer(const Config& config, int number, const std::shared_ptr<LayerState>& held)
      : index(number),
        state(std::dynamic_pointer_cast<TorchLayerState>(held)),
        layer(state->GetLayer()),
        gradient(config.batch),
        inverted(config.model.Inverts() && layer.Invertible()),
        is_head(index > config.model.layers),
        recomputed(config.model.backward == BackwardMode::kRecompute && index > 0 && !is_head) {}

  int index;
  std::shared_ptr<TorchLayerState> state;
  const Layer& layer;
  GradientSum gradient;
  bool inverted;
  bool is_head;
  bool recomputed;
  KeyValueCache cache;  // For Predict.
};

// What a layer keeps of a microbatch for going backward. An inverted layer keeps nothing, and one that is
// recomputed only its input.
struct Trace {
  Tensor input;
  Tensor output;  // For the head, the loss.
};

// Its numbers are scalar tensors, so that nothing waits for the device before the step's end.
struct Microbatch {
  DeviceBatch batch;
  std::int64_t time = 0;
  Draw draw;
  std::vector<Trace> traces;
  std::vector<std::pair<int, ParameterGradients>> deferred;  // By layer.
  Tensor forward_sum;                                        // Of the output's squares, or the loss.
  Tensor backward_sum;
  Tensor squared_reconstruction_error;
};

// Marks a thread as computing for a stage, and counts the work that other threads do for it.
class Turn {
 public:
  explicit Turn(std::atomic<double>& helper_seconds) : helper_seconds_(helper_seconds) {}
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { helper_seconds_ += computing_.BorrowedSeconds(); }

 private:
  cpu::Computing computing_;
  std::atomic<double>& helper_seconds_;
};

// This waits for the device.
std::vector<double> ValuesOf(const Tensor& vector) {
  const Tensor all = vector.to(at::kCPU, at::kDouble);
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
    for (const std::shared_ptr<LayerState>& state : states)
      layers_.emplace_back(config_, first + static_cast<int>(layers_.size()), state);
    device_ = layers_.front().layer.Device();
    for (const StagedLayer& staged : layers_) {
      for (const Tensor& weight : staged.layer.Parameters()) casts_.Remember(weight);
      for (const Tensor& weight : staged.layer.Frozen()) casts_.Remember(weight);
    }
    if (!config_.SharesTiedWeight() || (!has_embed_ && !has_head_)) return;
    tied_gradient_.emplace(config_.batch);
    // The tied weight shares the embedding's values, and has a gradient of its own.
    tied_weight_ = has_embed_ ? layers_.front().layer.Parameters().front().detach()
                              : at::empty({config_.model.vocab, config_.model.width},
                                          at::dtype(at::kFloat).device(device_));
    casts_.Remember(tied_weight_.requires_grad_());
  }

  Packed Forward(std::int64_t microbatch, const TokenBatch& batch, const Packed& input,
                 const Draw& draw) override;
  Packed Backward(std::int64_t microbatch, double loss_scale, const Packed& input, bool defer) override;
  void CompleteBackward(std::int64_t microbatch) override;
  [[nodiscard]] std::string LendTiedWeight() const override;
  void BorrowTiedWeight(std::string_view bytes) override;
  void OnSummed(const std::function<void(int)>& summed) override { summed_ = summed; }
  std::vector<Piece> Share(int layer) override;
  void Take(const Piece& piece) override;
  Summary Finish(double loss_scale) override;
  Summary EndPasses() override;
  [[nodiscard]] Evaluation Evaluate(const TokenBatch& batch, const Packed& input) const override;
  [[nodiscard]] std::vector<float> Predict(const std::vector<std::int64_t>& tokens) override;

 private:
  [[nodiscard]] Tensor TiedWeightFor(const StagedLayer& staged) const {
    return staged.is_head ? tied_weight_ : Tensor();
  }

  [[nodiscard]] Tensor UnpackAt(const Packed& input, std::size_t index, WireFormat format, std::int64_t rows,
                                std::int64_t time) const {
    if (index >= input.size()) throw std::invalid_argument("a message from another worker lacks a tensor");
    return Unpack(input[index], format, {rows, time, config_.model.width}, device_);
  }

  [[nodiscard]] Tensor InputOf(const TokenBatch& batch, const DeviceBatch& on_device,
                               const Packed& input) const {
    return has_embed_
               ? on_device.inputs
               : UnpackAt(input, 0, config_.wire.activations, batch.rows, batch.Time(config_.model.context));
  }

  // Takes x through one layer while training, and records the way unless the layer is inverted.
  [[nodiscard]] Trace Record(const StagedLayer& staged, std::int64_t microbatch, Tensor x) {
    const Microbatch& kept = microbatches_[microbatch];
    const c10::AutoGradMode record(!staged.inverted);
    if (!staged.inverted && x.is_floating_point()) x = x.detach().requires_grad_();
    LayerPass pass(config_, TiedWeightFor(staged), kept.batch, &casts_);
    pass.Train(staged.index, kept.draw, microbatch);
    return {x, staged.is_head ? staged.layer.Loss(x, pass) : staged.layer.Forward(x, pass)};
  }

  GradientSum& SumOf(int layer) {
    return layer == LayerCount(config_.model) ? tied_gradient_.value() : layers_.at(layer - first_).gradient;
  }

  void AddDeferred(std::int64_t microbatch) {
    for (auto& [layer, gradients] : std::exchange(microbatches_.at(microbatch).deferred, {})) {
      SumOf(layer).Add(microbatch, std::move(gradients));
      if (summed_) summed_(layer);
    }
  }

  [[nodiscard]] std::vector<double> Gather(Tensor Microbatch::* field) const {
    Tensors scalars;
    for (const Microbatch& microbatch : microbatches_) {
      if ((microbatch.*field).defined()) scalars.push_back(microbatch.*field);
    }
    return scalars.empty() ? std::vector<double>() : ValuesOf(at::stack(scalars));
  }

  const Config config_;
  const int first_;
  const bool has_embed_;
  const bool has_head_;
  at::Device device_ = at::kCPU;
  std::deque<StagedLayer> layers_;
  std::vector<Microbatch> microbatches_;
  std::atomic<double> helper_seconds_ = 0;
  std::function<void(int)> summed_;
  // Whether the step has shared any sum, and any that was not finite.
  std::atomic<bool> shared_ = false;
  std::atomic<bool> shared_not_finite_ = false;
  WeightCasts casts_;
  Tensor tied_weight_;
  std::optional<GradientSum> tied_gradient_;
  std::vector<std::int64_t> cached_tokens_;
};

Packed TorchStage::Forward(std::int64_t microbatch, const TokenBatch& batch, const Packed& input,
                           const Draw& draw) {
  const Turn turn(helper_seconds_);
  Microbatch& kept = microbatches_.at(microbatch);
  kept.batch = DeviceBatch(batch, device_);
  kept.time = batch.Time(config_.model.context);
  kept.draw = draw;
  Tensor x = InputOf(batch, kept.batch, input);
  for (const StagedLayer& staged : layers_) {
    if (!kept.traces.empty()) x = RoundTrip(x, config_.wire.activations);
    // A layer that will be recomputed is recorded here too, so that both passes choose the same kernels.
    const Trace trace = Record(staged, microbatch, x);
    kept.traces.push_back(staged.inverted ? Trace() : staged.recomputed ? Trace{x} : trace);
    x = trace.output.detach();
  }
  kept.forward_sum = has_head_ ? x : SumOfSquares(x);
  return has_head_ ? Packed() : Packed{Pack(x, config_.wire.activations)};
}

Packed TorchStage::Backward(std::int64_t microbatch, double loss_scale, const Packed& input, bool defer) {
  const Turn turn(helper_seconds_);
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
    dy = UnpackAt(input, 0, wire.gradients, batch.microbatch_size, kept.time);
    if (inverting) y = UnpackAt(input, 1, wire.reconstructed, batch.microbatch_size, kept.time);
  }
  for (StagedLayer& staged : layers_ | std::views::reverse) {
    if (&staged != &layers_.back()) {
      dy = RoundTrip(dy, wire.gradients);
      if (inverting) y = RoundTrip(y, wire.reconstructed);
    }
    const Trace trace = staged.recomputed ? Record(staged, microbatch, kept.traces.back().input)
                                          : std::move(kept.traces.back());
    kept.traces.pop_back();
    if (inverting && has_embed_ && kept.traces.empty()) {
      const Tensor truth = RoundTrip(trace.output.detach(), wire.activations);
      kept.squared_reconstruction_error = SumOfSquares(y - truth) / SumOfSquares(truth);
    }
    LayerPass pass(config_, {}, {}, &casts_);
    LayerGradients found = staged.inverted
                               ? staged.layer.BackwardByInversion(y, dy, pass)
                               : staged.layer.Backward(trace.input, trace.output, dy, TiedWeightFor(staged));
    if (found.tied) kept.deferred.emplace_back(LayerCount(config_.model), std::move(*found.tied));
    kept.deferred.emplace_back(staged.index, std::move(found.parameters));
    if (!defer) AddDeferred(microbatch);
    y = found.input;
    dy = found.input_gradient;
  }

  if (has_embed_) return {};
  kept.backward_sum = inverting ? SumOfSquares(dy) + SumOfSquares(y) : SumOfSquares(dy);
  Packed output;
  output.push_back(Pack(dy, wire.gradients));
  if (inverting) output.push_back(Pack(y, wire.reconstructed));
  return output;
}

void TorchStage::CompleteBackward(std::int64_t microbatch) {
  const Turn turn(helper_seconds_);
  AddDeferred(microbatch);
}

std::string TorchStage::LendTiedWeight() const { return JoinBytes({tied_weight_}); }

void TorchStage::BorrowTiedWeight(std::string_view bytes) { FillFromBytes({tied_weight_}, bytes); }

std::vector<Stage::Piece> TorchStage::Share(int layer) {
  std::vector<Piece> pieces;
  shared_ = true;
  for (const GradientSum::Piece& piece : SumOf(layer).TakePieces()) {
    pieces.push_back({layer, piece.first, piece.end, JoinBytes(piece.sum)});
    if (!AllFinite(piece.sum)) shared_not_finite_ = true;
  }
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
  const Turn turn(helper_seconds_);
  // A total that is not finite may come of another replica's part.
  const bool total_is_own = !shared_;
  Summary summary = EndPasses();
  Tensors totals;
  for (StagedLayer& staged : layers_) {
    const Tensors total = staged.gradient.Take();
    summary.gradients.push_back(std::make_shared<TorchGradient>(total));
    if (tied_gradient_ && staged.index == 0 && !tied_gradient_->Empty())
      AddInto({total.front()}, tied_gradient_->Take());
    totals.insert(totals.end(), total.begin(), total.end());
  }
  std::vector<double> norms = totals.empty() ? std::vector<double>() : ValuesOf(SumsOfSquares(totals));
  for (double& value : norms) value = value / loss_scale / loss_scale;
  if (total_is_own && !std::ranges::all_of(norms, IsFinite)) summary.backward_finite = false;
  for (auto next = norms.begin(); const StagedLayer& staged : layers_) {
    const auto first = std::exchange(next, next + std::ssize(staged.layer.Parameters()));
    summary.squared_norms.emplace_back(first, next);
  }
  return summary;
}

Stage::Summary TorchStage::EndPasses() {
  Summary summary{.helper_seconds = helper_seconds_.exchange(0)};
  casts_.Clear();
  const std::vector<double> forward_sums = Gather(&Microbatch::forward_sum);
  if (has_head_) summary.losses = forward_sums;
  summary.forward_finite = std::ranges::all_of(forward_sums, IsFinite);
  shared_ = false;
  summary.backward_finite =
      !shared_not_finite_.exchange(false) && std::ranges::all_of(Gather(&Microbatch::backward_sum), IsFinite);
  for (const double error : Gather(&Microbatch::squared_reconstruction_error))
    summary.reconstruction_error = std::max(summary.reconstruction_error.value_or(0), std::sqrt(error));
  std::ranges::fill(microbatches_, Microbatch());
  return summary;
}

Stage::Evaluation TorchStage::Evaluate(const TokenBatch& batch, const Packed& input) const {
  const cpu::Computing computing;
  const c10::NoGradGuard no_grad;
  const DeviceBatch on_device(batch, device_);
  Tensor x = InputOf(batch, on_device, input);
  for (const StagedLayer& staged : layers_) {
    if (staged.index > first_) x = RoundTrip(x, config_.wire.activations);
    LayerPass pass(config_, TiedWeightFor(staged), on_device);
    x = staged.is_head ? staged.layer.Loss(x, pass) : staged.layer.Forward(x, pass);
  }
  if (!has_head_) return {.output = {Pack(x, config_.wire.activations)}};
  return {.loss_sum =
              x.item<double>() * static_cast<double>(batch.weights.empty() ? on_device.targets.numel() : 1)};
}

std::vector<float> TorchStage::Predict(const std::vector<std::int64_t>& tokens) {
  const cpu::Computing computing;
  const c10::NoGradGuard no_grad;
  const bool continues = layers_.front().layer.Continues();
  const bool extends = continues && tokens.size() > cached_tokens_.size() &&
                       std::equal(cached_tokens_.begin(), cached_tokens_.end(), tokens.begin());
  const std::int64_t earlier = extends ? std::ssize(cached_tokens_) : 0;
  cached_tokens_.clear();
  Tensor x = UploadValues(tokens, {1, std::ssize(tokens)}, device_).slice(1, earlier);
  for (StagedLayer& staged : layers_) {
    if (staged.index > first_) x = RoundTrip(x, config_.wire.activations);
    LayerPass pass(config_, TiedWeightFor(staged));
    if (continues) pass.Continue(staged.cache, earlier);
    x = staged.layer.Forward(continues && staged.is_head ? x.slice(1, -1) : x, pass);
  }
  cached_tokens_ = tokens;
  const Tensor logits = x[0][-1].cpu().contiguous();
  const auto* values = logits.data_ptr<float>();
  return {values, values + logits.numel()};
}

}  // namespace

std::unique_ptr<Stage> MakeTorchStage(const Config& config, int first,
                                      const std::vector<std::shared_ptr<LayerState>>& layers) {
  return std::make_unique<TorchStage>(config, first, layers);
}

}  // namespace swarmflow::training
