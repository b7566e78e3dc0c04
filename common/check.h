#pragma once

#include <source_location>

namespace swarmflow {

[[noreturn]] void CheckFailed(const char* condition,
                              std::source_location where = std::source_location::current());

}  // namespace swarmflow

// Asserts one of our own invariants, in every build. Bad input gets an error instead.
#define SWARMFLOW_CHECK(condition) ((condition) ? void() : ::swarmflow::CheckFailed(#condition))
