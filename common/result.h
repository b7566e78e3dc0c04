#pragma once

#include <cstdint>
#include <expected>
#include <format>
#include <functional>
#include <string>
#include <utility>

namespace swarmflow {

// The values are gRPC's.
enum class Code : std::uint8_t {
  kInvalidArgument = 3,
  kDeadlineExceeded = 4,
  kNotFound = 5,
  kAlreadyExists = 6,
  kPermissionDenied = 7,
  kResourceExhausted = 8,
  kFailedPrecondition = 9,
  kAborted = 10,
  kUnimplemented = 12,
  kUnavailable = 14,
  kUnauthenticated = 16,
};

struct Error {
  Code code;
  std::string message;
};

// Whether the same call may succeed later.
inline bool IsTransient(const Error& error) {
  return error.code == Code::kUnavailable || error.code == Code::kResourceExhausted;
}

template <class T = void>
using Result = std::expected<T, Error>;

template <class... Args>
std::unexpected<Error> Refuse(Code code, std::format_string<Args...> format, Args&&... args) {
  return std::unexpected(Error{code, std::format(format, std::forward<Args>(args)...)});
}

// Checks conditions in order, and gives the first error.
inline Result<> FirstError(std::initializer_list<Result<>> checks) {
  for (const Result<>& check : checks) {
    if (!check) return check;
  }
  return {};
}

template <class... Args>
using Callback = std::move_only_function<void(Args...)>;

// The answer that a caller waits for. It is given exactly once: a reply that is dropped, as when a
// service is torn down after losing its database, tells the caller to try again.
template <class T>
class Reply {
 public:
  explicit Reply(Callback<Result<T>> send) : send_(std::move(send)) {}
  Reply(Reply&& other) noexcept : send_(std::exchange(other.send_, nullptr)) {}
  Reply& operator=(Reply&& other) noexcept {
    std::swap(send_, other.send_);
    return *this;
  }
  ~Reply() {
    if (send_) send_(std::unexpected(Error{Code::kUnavailable, "the server was interrupted; try again"}));
  }

  void operator()(Result<T> result) { std::exchange(send_, nullptr)(std::move(result)); }

 private:
  Callback<Result<T>> send_;
};

}  // namespace swarmflow
