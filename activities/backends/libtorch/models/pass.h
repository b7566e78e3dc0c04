#pragma once

#include <optional>

#include "activities/backends/values.h"
#include "swarmflow/model.h"

namespace swarmflow::training {

// One microbatch's way forward through one layer.
class LayerPass final : public models::Pass {
 public:
  // Without dropout.
  explicit LayerPass(const Config& config, at::Tensor tied_weight = {})
      : config_(config), tied_weight_(std::move(tied_weight)) {}

  // Turns dropout on. docs/internals/backends.md says how the masks follow from these.
  void Train(int layer, const Draw& draw, std::int64_t microbatch);

  at::Tensor Linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) override;
  at::Tensor Attend(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value) override;
  at::Tensor Dropout(const at::Tensor& x) override;
  at::Tensor TiedWeight() override;

 private:
  const Config& config_;
  at::Tensor tied_weight_;
  std::optional<KeyedRandom> random_;
  std::int64_t first_sample_ = 0;
  std::uint64_t masks_ = 0;
};

// Rounds an operand or a result of a matrix product to the precision. All else stays in float32.
at::Tensor RoundTo(Precision precision, const at::Tensor& x);

}  // namespace swarmflow::training
