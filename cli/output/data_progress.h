#pragma once

#include <cstdint>

#include "common/metrics.h"

namespace swarmflow::cli {

// Shows on standard error how much of some data has been read: in place on a terminal, and otherwise as a
// line every two seconds.
class DataProgress {
 public:
  DataProgress() = default;
  DataProgress(const DataProgress&) = delete;
  DataProgress& operator=(const DataProgress&) = delete;
  ~DataProgress();

  // Throws Interrupted after a stop signal, so that nothing half written is left.
  void Show(std::int64_t done, std::int64_t total);

 private:
  Stopwatch since_start_;
  Stopwatch since_shown_;
  std::int64_t done_ = 0;
  int pass_ = 1;
  bool drawn_ = false;
};

}  // namespace swarmflow::cli
