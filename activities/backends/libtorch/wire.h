#pragma once

// The formats in which a [batch, time, width] tensor crosses a layer boundary.

#include <string>
#include <string_view>

#include "activities/backends/libtorch/models/layer.h"

namespace swarmflow::training {

// Whole numbers from 0 to `levels`, spread over the range that the values take along one axis.
struct Quantized {
  Tensor codes;  // Still float32.
  Tensor offset;
  Tensor scale;
};

Quantized Quantize(const Tensor& values, double levels, std::int64_t axis);
Tensor Restore(const Quantized& quantized, double levels);

// Little-endian values. An integer format has each token's offset, then each token's scale, both as
// float32, and then the codes.
std::string Pack(const Tensor& values, WireFormat format);

// Throws std::invalid_argument if the size is wrong.
Tensor Unpack(std::string_view bytes, WireFormat format, at::IntArrayRef sizes, at::Device device = at::kCPU);

// The values of contiguous tensors, one after another, and back. Throws std::invalid_argument if the size
// is wrong.
std::string JoinBytes(const Tensors& tensors);
void FillFromBytes(const Tensors& tensors, std::string_view bytes);

// Gives the very bits of Unpack(Pack(values)), for a boundary within one worker.
Tensor RoundTrip(const Tensor& values, WireFormat format);

}  // namespace swarmflow::training
