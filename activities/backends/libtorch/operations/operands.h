#pragma once

// What the files of this folder share: mostly, how tensors are handed to backends/cpu.

#include <ATen/core/Tensor.h>
#include <torch/csrc/autograd/custom_function.h>

#include <mutex>

#include "activities/backends/cpu/kernels.h"
#include "activities/backends/libtorch/operations/kernel_set.h"
#include "activities/backends/libtorch/operations/operations.h"

namespace swarmflow::training {

inline bool IsCpuFloat(const at::Tensor& x) { return HasOwnKernels(x) && x.scalar_type() == at::kFloat; }

// Null for a tensor that is undefined.
inline float* Data(const at::Tensor& x) { return x.defined() ? x.data_ptr<float>() : nullptr; }

// For a contiguous tensor.
inline std::span<float> Values(const at::Tensor& x) { return {Data(x), static_cast<std::size_t>(x.numel())}; }

// It points into `mask`.
inline cpu::Dropout CpuDropout(const DropoutMask& mask) {
  return {.keys = mask.keys.empty() ? nullptr : mask.keys.data(),
          .least_kept = static_cast<std::int32_t>(static_cast<std::int64_t>(mask.rate * 0x1p32) + INT32_MIN),
          .scale = static_cast<float>(1 / (1 - mask.rate))};
}

// Seeds the device's generator from the mask, for one operation of LibTorch's. No other thread draws from it
// for as long as the lock is held.
[[nodiscard]] std::unique_lock<std::mutex> SeedGenerator(at::Device device, const DropoutMask& mask);

// Keeps one value that is not a tensor from an autograd function's forward pass for its backward pass.
template <class Value>
struct KeptValue : torch::CustomClassHolder {
  explicit KeptValue(Value kept) : value(std::move(kept)) {}
  Value value;
};

template <class Value>
void Keep(torch::autograd::AutogradContext* context, const Value& value) {
  context->saved_data["value"] = c10::IValue::make_capsule(c10::make_intrusive<KeptValue<Value>>(value));
}

template <class Value>
const Value& Kept(torch::autograd::AutogradContext* context) {
  return dynamic_cast<const KeptValue<Value>&>(*context->saved_data["value"].toCapsule()).value;
}

enum class Into : std::uint8_t {
  kReplace,
  kAdd,      // As if the product were computed first, and then added.
  kContinue  // Each output's sum goes on from what is there.
};

// The product of two matrices, into the contiguous `out`, outside autograd. A bias is for kReplace. On any
// device.
void MultiplyInto(const at::Tensor& out, const at::Tensor& left, const at::Tensor& right,
                  Into into = Into::kReplace, const at::Tensor& bias = {});

}  // namespace swarmflow::training
