#pragma once

// Names with types. A definition is all that a caller needs to share with the code that serves it:
//
//   inline constexpr Activity<Receipt(Order)> kCharge{"Charge"};
//
// A signature has one parameter or none; use a struct for more, so that fields can be added later.

#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

// GCC 13 crashes on some temporaries in a co_await expression, and Clang 18 cannot compile today's libstdc++.
#if defined(__clang__) ? __clang_major__ < 19 : __GNUC__ < 14
#error "The Swarmflow SDK needs Clang 19 or GCC 14, or a later one"
#endif

namespace swarmflow {

using Duration = std::chrono::milliseconds;
using TimePoint = std::chrono::sys_time<Duration>;

// What travels beside a call's input, such as the id of a trace. Interceptors set it. At most 8 KiB in all.
using Headers = std::map<std::string, std::string>;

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
