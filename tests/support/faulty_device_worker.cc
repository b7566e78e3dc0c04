// A worker with the model custom:faulty, which fails as CUDA would when the test asks.
#include <ATen/ATen.h>
#include <c10/core/CPUAllocator.h>

#include "activities/stage/fault_point.h"
#include "swarmflow/model.h"

namespace swarmflow::models {
namespace {

constexpr const char* kIllegalAccess = "CUDA error: an illegal memory access was encountered";

// Like a context in which a kernel has faulted, it fails whatever comes after.
class DeadAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(std::size_t /*bytes*/) override { throw c10::Error(kIllegalAccess); }
  void copy_data(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/) const override {}
};

class FaultyLayer final : public Layer {
 public:
  FaultyLayer(Parameters& parameters, const std::vector<std::int64_t>& sizes)
      : weight_(parameters.Add("weight", sizes, {.deviation = 0.1})) {}

  at::Tensor Forward(const at::Tensor& input, Pass& pass) const override {
    if (training::FaultAsked("dead-device", 0)) c10::SetCPUAllocator(new DeadAllocator);
    if (training::FaultAsked("passing-error", 0)) throw c10::Error(kIllegalAccess);
    if (training::FaultAsked("cublas-memory", 0))
      throw c10::Error("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`");
    return input.is_floating_point() ? pass.Linear(input, weight_) : at::embedding(weight_, input);
  }

 private:
  at::Tensor weight_;
};

MakeLayer WithRows(std::int64_t ModelConfig::* rows) {
  return [rows](const ModelConfig& config, Parameters& parameters, int /*block*/) {
    return std::make_unique<FaultyLayer>(parameters, std::vector{config.*rows, config.width});
  };
}

}  // namespace
}  // namespace swarmflow::models

int main(int argc, char** argv) {
  using swarmflow::models::ModelConfig, swarmflow::models::WithRows;
  return swarmflow::models::RunWorker(
      argc, argv,
      {{"faulty",
        {WithRows(&ModelConfig::vocab), WithRows(&ModelConfig::width), WithRows(&ModelConfig::vocab)}}});
}
