#include "activities/backends/child/child_backend.h"

#include <cstring>

#include "activities/backends/child/backend_process.h"
#include "activities/backends/child/processor.h"
#include "common/log.h"
#include "training_sdk/config_json.h"
#include "training_sdk/manifest_proto.h"

namespace swarmflow::training {
namespace {

using Call = v1::BackendCall;

Call CallOf(Call::Method method, std::int64_t index = 0) {
  Call call;
  call.set_method(method);
  call.set_index(index);
  return call;
}

Call CallWith(const Config& config, Call::Method method, std::int64_t index = 0) {
  Call call = CallOf(method, index);
  call.set_config(ConfigToJson(config).dump());
  return call;
}

Call CallWith(const TokenBatch& batch, Call::Method method, std::int64_t index = 0) {
  Call call = CallOf(method, index);
  call.set_rows(batch.rows);
  call.mutable_tokens()->Assign(batch.tokens.begin(), batch.tokens.end());
  call.mutable_weights()->Assign(batch.weights.begin(), batch.weights.end());
  call.mutable_positions()->Assign(batch.positions.begin(), batch.positions.end());
  return call;
}

// A reply's repeated field, which must have this many items.
const auto& Expected(const auto& items, std::int64_t count) {
  if (items.size() != count)
    throw std::runtime_error(std::format("the backend gave {} results in place of {}", items.size(), count));
  return items;
}

// Owns a layer, a stage or a gradient in the child.
class RemoteObject {
 public:
  RemoteObject(BackendProcess& process, std::uint64_t number) : process_(process), number_(number) {}
  RemoteObject(const RemoteObject&) = delete;
  RemoteObject& operator=(const RemoteObject&) = delete;
  ~RemoteObject() {
    try {
      Ask(CallOf(Call::DROP));
    } catch (const std::exception& error) {
      Log().warn("the backend cannot free an object: {}", error.what());
    }
  }

  // NOLINTNEXTLINE(modernize-use-nodiscard): some calls have no result.
  BackendProcess::Result Ask(Call call, const std::vector<std::string_view>& tensors = {}) const {
    call.set_object(number_);
    return process_.Call(std::move(call), tensors);
  }
  [[nodiscard]] std::string AskForTensor(Call call) const {
    return std::move(Ask(std::move(call)).tensors.at(0));
  }

  [[nodiscard]] std::uint64_t Number() const { return number_; }
  [[nodiscard]] BackendProcess& Owner() const { return process_; }

 private:
  BackendProcess& process_;
  const std::uint64_t number_;
};

class RemoteGradient final : public Gradient, public RemoteObject {
 public:
  using RemoteObject::RemoteObject;

  [[nodiscard]] std::string Serialize() const override { return AskForTensor(CallOf(Call::SERIALIZE)); }
};

class RemoteLayer final : public LayerState, public RemoteObject {
 public:
  RemoteLayer(BackendProcess& process, std::uint64_t number, LayerManifest manifest)
      : RemoteObject(process, number), manifest_(std::move(manifest)) {}

  [[nodiscard]] const std::vector<ParameterShape>& Shapes() const override { return manifest_.parameters; }
  [[nodiscard]] const std::vector<ParameterShape>& FrozenShapes() const override { return manifest_.frozen; }
  void SetFrozen(std::size_t index, std::string_view bytes) override {
    Ask(CallOf(Call::SET_FROZEN, static_cast<std::int64_t>(index)), {bytes});
  }
  void Initialize() override { Ask(CallOf(Call::INITIALIZE)); }
  void SetTensor(std::size_t index, std::string_view bytes) override {
    Ask(CallOf(Call::SET_TENSOR, static_cast<std::int64_t>(index)), {bytes});
  }
  [[nodiscard]] std::string Serialize() const override { return AskForTensor(CallOf(Call::SERIALIZE)); }

  [[nodiscard]] std::shared_ptr<const Gradient> ParseGradient(std::string_view bytes) const override {
    return std::make_shared<RemoteGradient>(
        Owner(), Expected(Ask(CallOf(Call::PARSE_GRADIENT), {bytes}).reply.objects(), 1)[0]);
  }

  void Update(std::int64_t step, double learning_rate, const Gradient& gradient, double factor) override {
    Call call = CallOf(Call::UPDATE);
    call.set_step(step);
    call.set_learning_rate(learning_rate);
    call.add_arguments(dynamic_cast<const RemoteGradient&>(gradient).Number());
    call.set_factor(factor);
    Ask(std::move(call));
  }

  [[nodiscard]] std::uint64_t Digest() const override { return Ask(CallOf(Call::DIGEST)).reply.digest(); }
  [[nodiscard]] bool Finite() const override { return Ask(CallOf(Call::FINITE)).reply.finite(); }

 private:
  const LayerManifest manifest_;
};

Stage::Summary PassesIn(const v1::StepSummary& told) {
  Stage::Summary summary{.losses = {told.losses().begin(), told.losses().end()},
                         .forward_finite = !told.forward_not_finite(),
                         .backward_finite = !told.backward_not_finite()};
  if (told.has_reconstruction_error()) summary.reconstruction_error = told.reconstruction_error();
  return summary;
}

class RemoteStage final : public Stage, private RemoteObject {
 public:
  RemoteStage(BackendProcess& process, std::uint64_t number, std::int64_t layer_count)
      : RemoteObject(process, number), layer_count_(layer_count) {}

  Packed Forward(std::int64_t microbatch, const TokenBatch& batch, const Packed& input,
                 const Draw& draw) override {
    Call call = CallWith(batch, Call::FORWARD, microbatch);
    call.set_step(draw.step);
    call.set_draw(draw.number);
    return Ask(std::move(call), {input.begin(), input.end()}).tensors;
  }

  Packed Backward(std::int64_t microbatch, double loss_scale, const Packed& input, bool /*defer*/) override {
    Call call = CallOf(Call::BACKWARD, microbatch);
    call.set_loss_scale(loss_scale);
    return Ask(std::move(call), {input.begin(), input.end()}).tensors;
  }

  [[nodiscard]] std::string LendTiedWeight() const override {
    return AskForTensor(CallOf(Call::LEND_TIED_WEIGHT));
  }
  void BorrowTiedWeight(std::string_view bytes) override { Ask(CallOf(Call::BORROW_TIED_WEIGHT), {bytes}); }

  std::vector<Piece> Share(int layer) override {
    auto [reply, tensors] = Ask(CallOf(Call::SHARE, layer));
    std::vector<Piece> pieces;
    for (const auto& [piece, bytes] : std::views::zip(Expected(reply.pieces(), std::ssize(tensors)), tensors))
      pieces.push_back({piece.layer(), piece.first_lane(), piece.end_lane(), std::move(bytes)});
    return pieces;
  }

  void Take(const Piece& piece) override {
    Call call = CallOf(Call::TAKE);
    call.mutable_piece()->set_layer(piece.layer);
    call.mutable_piece()->set_first_lane(piece.first_lane);
    call.mutable_piece()->set_end_lane(piece.end_lane);
    Ask(std::move(call), {piece.bytes});
  }

  Summary Finish(double loss_scale) override {
    Call call = CallOf(Call::FINISH);
    call.set_loss_scale(loss_scale);
    const v1::BackendReply reply = Ask(std::move(call)).reply;
    Summary summary = PassesIn(reply.summary());
    for (const std::uint64_t number : Expected(reply.objects(), layer_count_))
      summary.gradients.push_back(std::make_shared<RemoteGradient>(Owner(), number));
    for (const v1::StepSummary::Layer& layer : Expected(reply.summary().layers(), layer_count_))
      summary.squared_norms.emplace_back(layer.squared_norms().begin(), layer.squared_norms().end());
    return summary;
  }

  Summary EndPasses() override {
    Call call = CallOf(Call::FINISH);
    call.set_interrupted(true);
    return PassesIn(Ask(std::move(call)).reply.summary());
  }

  [[nodiscard]] Evaluation Evaluate(const TokenBatch& batch, const Packed& input) const override {
    auto [reply, tensors] = Ask(CallWith(batch, Call::EVALUATE), {input.begin(), input.end()});
    return {std::move(tensors), reply.loss_sum()};
  }

  [[nodiscard]] std::vector<float> Predict(const std::vector<std::int64_t>& tokens) override {
    const std::string bytes = AskForTensor(CallWith(TokenBatch{1, tokens}, Call::PREDICT));
    std::vector<float> logits(bytes.size() / sizeof(float));
    std::memcpy(logits.data(), bytes.data(), sizeof(float) * logits.size());
    return logits;
  }

 private:
  const std::int64_t layer_count_;
};

class ChildBackend final : public Backend {
 public:
  ChildBackend(const std::vector<std::string>& command, const std::string& device) : process_(command) {
    Call call = CallOf(Call::OPEN);
    call.set_device(device);
    call.set_processor(ProcessorModel());
    const v1::BackendReply reply = process_.Call(std::move(call)).reply;
    device_ = {reply.device(), reply.arithmetic(), reply.memory_bytes()};
    models_.assign(reply.models().begin(), reply.models().end());
  }

  [[nodiscard]] const Device& GetDevice() const override { return device_; }
  [[nodiscard]] std::vector<std::string> Models() const override { return models_; }

  [[nodiscard]] Manifest Describe(const Config& config) const override {
    const v1::BackendReply reply = process_.Call(CallWith(config, Call::DESCRIBE)).reply;
    Manifest manifest;
    for (int index = 0; const v1::LayerManifest& layer : Expected(reply.layers(), LayerCount(config.model)))
      manifest.layers.push_back(FromProto(layer, LayerName(config.model, index++)));
    return manifest;
  }

  [[nodiscard]] std::shared_ptr<LayerState> MakeLayerState(const Config& config, int index) const override {
    const v1::BackendReply reply = process_.Call(CallWith(config, Call::MAKE_LAYER, index)).reply;
    return std::make_shared<RemoteLayer>(
        process_, Expected(reply.objects(), 1)[0],
        FromProto(Expected(reply.layers(), 1)[0], LayerName(config.model, index)));
  }

  [[nodiscard]] std::unique_ptr<Stage> MakeStage(
      const Config& config, int first,
      const std::vector<std::shared_ptr<LayerState>>& layers) const override {
    Call call = CallWith(config, Call::MAKE_STAGE, first);
    for (const std::shared_ptr<LayerState>& layer : layers)
      call.add_arguments(dynamic_cast<const RemoteLayer&>(*layer).Number());
    return std::make_unique<RemoteStage>(
        process_, Expected(process_.Call(std::move(call)).reply.objects(), 1)[0], std::ssize(layers));
  }

  // By then the run has given the placement up, and the call may hold a layer that the next one needs.
  void PrepareThread(const Config& config) const override {
    BackendProcess::LimitThisThreadsCalls((2 * config.placement.stall_seconds) + 20);
  }

 private:
  mutable BackendProcess process_;
  Device device_;
  std::vector<std::string> models_;
};

}  // namespace

std::unique_ptr<Backend> StartChildBackend(const std::vector<std::string>& command,
                                           const std::string& device) {
  return std::make_unique<ChildBackend>(command, device);
}

}  // namespace swarmflow::training
