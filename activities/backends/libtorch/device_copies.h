#pragma once

// Copies between a device and the host's memory. For a GPU they go through pinned buffers, on a stream of
// their own, so they overlap what other threads compute.

#include <ATen/core/Tensor.h>

#include <string>
#include <string_view>

namespace swarmflow::training {

// Takes the tensor's bytes off the front of `bytes`, which must have that many. It does not wait for the
// device. The result is a copy even on the CPU, because kernels may round differently on memory that is
// aligned differently.
at::Tensor Upload(std::string_view& bytes, at::IntArrayRef sizes, at::ScalarType type, at::Device device);

template <class Value>
at::Tensor UploadValues(const std::vector<Value>& values, at::IntArrayRef sizes, at::Device device) {
  std::string_view bytes(reinterpret_cast<const char*>(values.data()), sizeof(Value) * values.size());
  return Upload(bytes, sizes, c10::CppTypeToScalarType<Value>::value, device);
}

// Appends the tensor's bytes. It waits only for the work that was queued before it.
void Download(const at::Tensor& tensor, std::string& bytes);

}  // namespace swarmflow::training
