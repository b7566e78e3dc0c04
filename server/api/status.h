#pragma once

#include <grpcpp/support/status.h>

#include "common/result.h"
#include "common/text.h"

namespace swarmflow::server {

// In the trailers of a call between servers that was let in. Its status is then the engine's, and not gRPC's.
inline constexpr const char* kDecidedHeader = "swarmflow-decided";

inline grpc::Status ToStatus(const Error& error) {
  // The message travels in a header, and clients refuse headers of more than 8 KiB, after escaping.
  constexpr std::size_t kMaxMessage = 2000;
  return {static_cast<grpc::StatusCode>(error.code), Abbreviate(error.message, kMaxMessage)};
}

}  // namespace swarmflow::server
