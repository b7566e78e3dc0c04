#pragma once

// QEMU's emulation of single programs, which shows them another processor.

#include "common/process.h"

namespace swarmflow::test {

inline constexpr const char* kEmulator = "qemu-x86_64";
inline constexpr const char* kAmdProcessor = "EPYC-Rome";
inline constexpr const char* kIntelProcessor = "Haswell";
inline constexpr const char* kNoEmulator =
    "it needs qemu-x86_64 7.2 or later, which is in Debian's qemu-user";

inline bool HasEmulator() { return RunProgram({"/usr/bin/env", kEmulator, "--version"}).status == 0; }

}  // namespace swarmflow::test
