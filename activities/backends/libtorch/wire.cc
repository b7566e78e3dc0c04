#include "activities/backends/libtorch/wire.h"

#include <ATen/ATen.h>
#include <c10/core/GradMode.h>

#include "activities/backends/libtorch/device_copies.h"

namespace swarmflow::training {
namespace {

struct Encoding {
  at::ScalarType type;
  double levels = 0;  // 0 for a floating-point format.
};

Encoding EncodingOf(WireFormat format) {
  switch (format) {
    case WireFormat::kFloat32: return {at::kFloat};
    case WireFormat::kFloat16: return {at::kHalf};
    case WireFormat::kBfloat16: return {at::kBFloat16};
    case WireFormat::kUint16: return {at::kUInt16, 65535};
    case WireFormat::kUint8: return {at::kByte, 255};
  }
  throw std::logic_error("unknown wire format");
}

// The range is taken over a token's own channels, which shows no token its future.
constexpr std::int64_t kChannels = -1;

std::size_t BytesIn(const Tensors& tensors) {
  std::size_t bytes = 0;
  for (const Tensor& tensor : tensors) bytes += tensor.nbytes();
  return bytes;
}

}  // namespace

Quantized Quantize(const Tensor& values, double levels, std::int64_t axis) {
  const Tensor offset = values.amin(axis, /*keepdim=*/true);
  const Tensor scale = values.amax(axis, /*keepdim=*/true) - offset;
  // Equal values give 0 / 0, and code 0 restores them exactly. A value that is not finite also gets
  // code 0, and comes back as not finite through the scale.
  const Tensor codes = (values - offset).div_(scale).mul_(levels).add_(0.5).floor_().nan_to_num(0, 0, 0);
  return {codes, offset, scale};
}

Tensor Restore(const Quantized& quantized, double levels) {
  return (quantized.codes * quantized.scale).div_(levels).add_(quantized.offset);
}

std::string Pack(const Tensor& values, WireFormat format) {
  const auto [type, levels] = EncodingOf(format);
  std::string bytes;
  if (levels == 0) {
    Download(values.to(type), bytes);
    return bytes;
  }
  const Quantized quantized = Quantize(values, levels, kChannels);
  for (const Tensor& part : {quantized.offset, quantized.scale, quantized.codes.to(type)})
    Download(part, bytes);
  return bytes;
}

Tensor Unpack(std::string_view bytes, WireFormat format, at::IntArrayRef sizes, at::Device device) {
  const auto [type, levels] = EncodingOf(format);
  Quantized parts;
  if (levels != 0) {
    parts.offset = Upload(bytes, {sizes[0], sizes[1], 1}, at::kFloat, device);
    parts.scale = Upload(bytes, {sizes[0], sizes[1], 1}, at::kFloat, device);
  }
  parts.codes = Upload(bytes, sizes, type, device).to(at::kFloat);
  if (!bytes.empty()) throw std::invalid_argument("a tensor from another worker is too long");
  return levels == 0 ? parts.codes : Restore(parts, levels);
}

std::string JoinBytes(const Tensors& tensors) {
  std::string bytes;
  bytes.reserve(BytesIn(tensors));
  for (const Tensor& tensor : tensors) Download(tensor, bytes);
  return bytes;
}

void FillFromBytes(const Tensors& tensors, std::string_view bytes) {
  if (bytes.size() != BytesIn(tensors)) throw std::invalid_argument("a layer's values have the wrong size");
  const c10::NoGradGuard no_grad;
  for (const Tensor& tensor : tensors) {
    if (tensor.is_cpu()) {
      bytes.remove_prefix(bytes.copy(static_cast<char*>(tensor.data_ptr()), tensor.nbytes()));
    } else {
      tensor.copy_(Upload(bytes, tensor.sizes(), tensor.scalar_type(), tensor.device()));
    }
  }
}

Tensor RoundTrip(const Tensor& values, WireFormat format) {
  const auto [type, levels] = EncodingOf(format);
  if (levels == 0) return values.to(type).to(at::kFloat).contiguous();
  return Restore(Quantize(values.contiguous(), levels, kChannels), levels);
}

}  // namespace swarmflow::training
