#include "activities/backends/libtorch/device_copies.h"

#include <ATen/ATen.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <cstring>
#include <unordered_map>

namespace swarmflow::training {
namespace {

// All passes compute on a device's default stream, in the order in which their threads queue work.
struct Streams {
  explicit Streams(at::Device device)
      : backend(device.type()), compute(backend.getDefaultStream(device)), copy(OwnStream(backend, device)) {}

  // The same one each time, because the allocator keeps its freed blocks apart for each stream.
  static c10::Stream OwnStream(const c10::impl::VirtualGuardImpl& backend, at::Device device) {
    thread_local std::unordered_map<at::Device, c10::Stream> streams;
    if (!streams.contains(device))
      streams.emplace(device, backend.getStreamFromGlobalPool(device, /*isHighPriority=*/false));
    return streams.at(device);
  }

  c10::impl::VirtualGuardImpl backend;
  c10::Stream compute;
  c10::Stream copy;
};

void WaitFor(const c10::Stream& first, const c10::Stream& waiter) {
  c10::Event done(first.device_type());
  done.record(first);
  done.block(waiter);
}

at::Tensor HostBuffer(at::IntArrayRef sizes, at::ScalarType type, at::Device device) {
  return at::empty(sizes, at::dtype(type).pinned_memory(device.is_cuda()));
}

at::Tensor OnHost(const at::Tensor& tensor) {
  if (!tensor.is_cuda()) return tensor.cpu();
  const at::Tensor staged = HostBuffer(tensor.sizes(), tensor.scalar_type(), tensor.device());
  const Streams streams(tensor.device());
  const c10::StreamGuard on_copy_stream(streams.copy);
  WaitFor(streams.compute, streams.copy);
  staged.copy_(tensor, /*non_blocking=*/true);
  streams.copy.synchronize();
  return staged;
}

}  // namespace

at::Tensor Upload(std::string_view& bytes, at::IntArrayRef sizes, at::ScalarType type, at::Device device) {
  const at::Tensor staged = HostBuffer(sizes, type, device);
  if (bytes.size() < staged.nbytes())
    throw std::invalid_argument("a tensor from another worker is too short");
  std::memcpy(staged.data_ptr(), bytes.data(), staged.nbytes());
  bytes.remove_prefix(staged.nbytes());
  if (!device.is_cuda()) return staged.to(device);

  const Streams streams(device);
  const c10::StreamGuard on_copy_stream(streams.copy);
  const at::Tensor copied = staged.to(device, /*non_blocking=*/true);
  WaitFor(streams.copy, streams.compute);
  copied.record_stream(
      streams.compute);  // Or the allocator could hand it to the next copy while it is in use.
  return copied;
}

void Download(const at::Tensor& tensor, std::string& bytes) {
  const at::Tensor flat = OnHost(tensor.detach().contiguous()).contiguous();
  bytes.append(static_cast<const char*>(flat.const_data_ptr()), flat.nbytes());
}

}  // namespace swarmflow::training
