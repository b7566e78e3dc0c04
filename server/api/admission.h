#pragma once

#include "common/contracts/limits.h"
#include "common/result.h"

namespace swarmflow::server {

// Admission control: counts a server's calls in flight, and refuses calls over the limits. Use it only within
// the turns of one loop.
class Admission {
 public:
  enum class Kind : std::uint8_t {
    kCall,
    kWait,    // A long poll, which holds little memory for a long time.
    kUrgent,  // Never refused.
  };

  explicit Admission(std::size_t max_calls) : max_calls_(max_calls) {}

  // Each success is to be followed by Leave, with the same arguments.
  Result<> Enter(Kind kind, std::size_t bytes) {
    const bool full = kind == Kind::kWait ? waits_ >= kMaxWaitsInFlight
                                          : calls_ >= max_calls_ || bytes_ >= kMaxCallBytesInFlight;
    if (full && kind != Kind::kUrgent) {
      return Refuse(
          Code::kResourceExhausted,
          "the server is overloaded, with {} calls of {} bytes and {} waits in hand; try again later", calls_,
          bytes_, waits_);
    }
    ++(kind == Kind::kWait ? waits_ : calls_);
    bytes_ += bytes;
    return {};
  }

  void Leave(Kind kind, std::size_t bytes) {
    --(kind == Kind::kWait ? waits_ : calls_);
    bytes_ -= bytes;
  }

 private:
  const std::size_t max_calls_;
  std::size_t calls_ = 0;
  std::size_t waits_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace swarmflow::server
