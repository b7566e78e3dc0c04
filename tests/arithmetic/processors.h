#pragma once

#include "activities/backends/cpu/routines.h"
#include "activities/backends/cpu/threads.h"
#include "tests/support/support.h"

namespace swarmflow::cpu {

// The shapes of AVX-512, on the instructions of AVX2.
extern const Routines kWideRoutines;

}  // namespace swarmflow::cpu

namespace swarmflow::test {

// Calls `check` with each instruction set of the shared arithmetic that this processor has, on one core and
// on two.
inline void OnEveryInstructionSet(const std::function<void()>& check, bool with_wide_shapes = true) {
  std::vector<const cpu::Routines*> sets = cpu::SupportedRoutines();
  std::erase_if(sets, [](const cpu::Routines* each) { return !each->fuses; });
  ASSERT_FALSE(sets.empty()) << "this processor lacks AVX2 or FMA";
  if (with_wide_shapes) sets.push_back(&cpu::kWideRoutines);
  for (const cpu::Routines* routines : sets) {
    for (const int cores : {2, 1}) {
      SCOPED_TRACE(std::format("{} on {} cores", routines->name, cores));
      cpu::ChosenRoutines() = routines;
      cpu::SetCores(cores);
      check();
    }
  }
  cpu::ChosenRoutines() = sets.front();
}

}  // namespace swarmflow::test
