#pragma once

// Shares a process's cores between whole passes and the parts of one operation. Passes come first, because
// they need no coordination. Helper threads take parts only while a core would otherwise be idle.

#include <cstdint>
#include <functional>

namespace swarmflow::cpu {

// How many threads may compute at once. It is 1 until this is called.
void SetCores(int cores);
// How many of those cores nobody is using.
int SpareCores();

// While one exists, its thread counts as using a core, and flushes subnormal numbers to zero. They may be
// nested.
class Computing {
 public:
  Computing();
  Computing(const Computing&) = delete;
  Computing& operator=(const Computing&) = delete;
  ~Computing();

  // The time that helpers have worked for this thread since this was made, less the time that this thread has
  // waited.
  [[nodiscard]] double BorrowedSeconds() const;

 private:
  unsigned control_word_;
  double borrowed_before_;
};

// Calls `wait`, and meanwhile leaves this thread's core to a helper.
void WhileIdle(const std::function<void()>& wait);

// Calls `part` once for each number below `parts`, in any order and on any threads, and rethrows what one of
// them throws.
void ParallelFor(std::int64_t parts, const std::function<void(std::int64_t)>& part);

}  // namespace swarmflow::cpu
