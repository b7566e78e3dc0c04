#pragma once

#include <grpcpp/support/status.h>

#include "common/result.h"
#include "common/text.h"

namespace swarmflow::server {

// A trailer that marks an authorized call between servers. If it is present, the call's status came from the
// engine, and not from gRPC.
inline constexpr const char* kDecidedHeader = "swarmflow-decided";

inline grpc::Status ToStatus(const Error& error) {
  // The message travels in a header, and clients refuse headers of more than 8 KiB, after escaping.
  constexpr std::size_t kMaxMessage = 2000;
  return {static_cast<grpc::StatusCode>(error.code), Abbreviate(error.message, kMaxMessage)};
}

}  // namespace swarmflow::server
