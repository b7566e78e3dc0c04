#pragma once

// Names with types. A definition is all that a caller needs to share with the code that serves it:
//
//   inline constexpr Activity<Receipt(Order)> kCharge{"Charge"};
//
// A signature has one parameter or none; use a struct for more, so that fields can be added later.

#include <chrono>
#include <cstdint>
#include <string_view>

namespace swarmflow {

using Duration = std::chrono::milliseconds;
using TimePoint = std::chrono::sys_time<Duration>;

// Names one life of a worker process. It is never 0.
using SessionId = std::uint64_t;

template <class Signature>
struct Workflow {
  std::string_view name;
};

template <class Signature>
struct Activity {
  std::string_view name;
};

template <class Signature>
struct Query {
  std::string_view name;
};

// A call that may change a workflow, and has a result.
template <class Signature>
struct Update {
  std::string_view name;
};

// Use std::nullptr_t for a signal that carries nothing.
template <class T>
struct Signal {
  std::string_view name;
};

}  // namespace swarmflow
