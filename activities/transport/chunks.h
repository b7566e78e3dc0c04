// A message on a stream of TensorChunk.

#pragma once

#include "activities/transport/transport.h"

namespace swarmflow::training {

inline constexpr std::size_t kChunkBytes = std::size_t{1} << 20;
inline constexpr std::uint64_t kMaxTensorBytes = std::uint64_t{16} << 30;
inline constexpr int kMaxTensorsInMessage = 8;

bool WriteMessage(auto& stream, const TensorMessage& message) {
  v1::TensorChunk chunk;
  *chunk.mutable_header() = message.header;
  for (const std::string& tensor : message.tensors) chunk.mutable_header()->add_sizes(tensor.size());
  for (const std::string_view tensor : message.tensors) {
    // An empty tensor, such as a frozen layer's state, has a chunk too.
    for (std::size_t offset = 0; offset == 0 || offset < tensor.size(); offset += kChunkBytes) {
      chunk.set_data(tensor.substr(offset, kChunkBytes));
      if (!stream.Write(chunk)) return false;
      chunk.clear_header();
    }
  }
  return true;
}

// `chunk` is the message's first.
bool ReadMessage(auto& stream, v1::TensorChunk& chunk, TensorMessage& message) {
  message.header = chunk.header();
  if (message.header.sizes().empty() || message.header.sizes_size() > kMaxTensorsInMessage) return false;
  for (const std::uint64_t size : message.header.sizes()) {
    if (size > kMaxTensorBytes || (!message.tensors.empty() && !stream.Read(&chunk))) return false;
    std::string& tensor = message.tensors.emplace_back(std::move(*chunk.mutable_data()));
    tensor.reserve(size);
    while (tensor.size() < size && stream.Read(&chunk)) tensor += chunk.data();
    if (tensor.size() != size) return false;
  }
  return true;
}

}  // namespace swarmflow::training
