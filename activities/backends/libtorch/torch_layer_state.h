#pragma once

#include "activities/backends/backend.h"
#include "activities/backends/libtorch/adam.h"

namespace swarmflow::training {

struct TorchGradient final : Gradient {
  explicit TorchGradient(Tensors values) : parameters(std::move(values)) {}

  [[nodiscard]] std::string Serialize() const override;

  Tensors parameters;
};

class TorchLayerState final : public LayerState {
 public:
  TorchLayerState(const Config& config, int index, at::Device device)
      : seed_(config.seed),
        layer_(MakeLayer(config, index, device)),
        optimizer_(config.optimizer, layer_->Parameters()) {}

  [[nodiscard]] const std::vector<ParameterShape>& Shapes() const override { return layer_->Shapes(); }
  [[nodiscard]] const std::vector<ParameterShape>& FrozenShapes() const override {
    return layer_->FrozenShapes();
  }
  void SetFrozen(std::size_t index, std::string_view bytes) override;
  void Initialize() override { layer_->Initialize(seed_); }
  void SetTensor(std::size_t index, std::string_view bytes) override;
  [[nodiscard]] std::string Serialize() const override;
  [[nodiscard]] std::shared_ptr<const Gradient> ParseGradient(std::string_view bytes) const override;
  void Update(std::int64_t step, double learning_rate, const Gradient& gradient, double factor) override;
  [[nodiscard]] std::uint64_t Digest() const override;
  [[nodiscard]] bool Finite() const override;

  [[nodiscard]] const Layer& GetLayer() const { return *layer_; }
  // As ParseGradient, without the wrapping.
  [[nodiscard]] Tensors ParseValues(std::string_view bytes) const;

 private:
  [[nodiscard]] Tensors WithMoments() const;

  const std::int64_t seed_;
  const std::unique_ptr<Layer> layer_;
  Adam optimizer_;
};

}  // namespace swarmflow::training
