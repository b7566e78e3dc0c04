#pragma once

#include "activities/backends/backend.h"
#include "activities/backends/libtorch/allocator.h"
#include "activities/backends/libtorch/models/layer.h"

namespace swarmflow::training {

struct TorchGradient final : Gradient {
  explicit TorchGradient(Tensors values) : parameters(std::move(values)) {}

  [[nodiscard]] std::string Serialize() const override;

  Tensors parameters;
};

class TorchLayerState final : public LayerState {
 public:
  TorchLayerState(const Config& config, int index, at::Device device);

  [[nodiscard]] const std::vector<ParameterShape>& Shapes() const override { return layer_->Shapes(); }
  [[nodiscard]] const std::vector<ParameterShape>& FrozenShapes() const override {
    return layer_->FrozenShapes();
  }
  void SetFrozen(std::size_t index, std::string_view bytes) override;
  void Initialize() override { layer_->Initialize(seed_); }
  void SetTensor(std::size_t index, std::string_view bytes) override;
  [[nodiscard]] std::string Serialize() const override;
  [[nodiscard]] std::vector<std::string_view> InMemory() const override;
  [[nodiscard]] std::shared_ptr<const Gradient> ParseGradient(std::string_view bytes) const override;
  void Update(std::int64_t step, double learning_rate, const Gradient& gradient, double factor) override;
  void UpdatePortably(const OptimizerConfig& config, std::int64_t step, double learning_rate,
                      const Gradient& gradient, double factor) override;
  [[nodiscard]] std::uint64_t Digest() const override;
  [[nodiscard]] bool Finite() const override;

  [[nodiscard]] const Layer& GetLayer() const { return *layer_; }
  // As ParseGradient, without the wrapping.
  [[nodiscard]] Tensors ParseValues(std::string_view bytes) const;

 private:
  [[nodiscard]] Tensors WithMoments() const;
  void UpdateOnGpu(std::int64_t step, double learning_rate, const Tensors& gradients, double factor);

  SpareMemoryUser spare_memory_;  // First, so that it goes after the tensors are freed.
  const std::int64_t seed_;
  const OptimizerConfig optimizer_;
  const std::unique_ptr<Layer> layer_;
  Tensors first_moments_;
  Tensors second_moments_;
};

}  // namespace swarmflow::training
