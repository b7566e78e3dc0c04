#pragma once

#include <chrono>
#include <string>

#include "swarmflow/training/progress.h"

namespace swarmflow::cli {

inline constexpr std::string_view kClearLine = "\r\x1b[K";

// Whether standard error is a terminal that can be drawn on.
bool IsTerminal();

// "embed..layers.1 on w1, layers.2..head on w2"
std::string DescribeStages(const training::Progress& progress);

// Shows a run's progress on standard error: as a bar on a terminal, and otherwise as a line at most
// every two seconds. Placements, recoveries, waits and validation losses get lines of their own.
class ProgressView {
 public:
  ProgressView();
  ProgressView(const ProgressView&) = delete;
  ProgressView& operator=(const ProgressView&) = delete;
  ~ProgressView();

  void Show(const training::Progress& progress);
  void Say(const std::string& text);

 private:
  void SayWhatChanged(const training::Progress& progress);
  void DrawBar(const training::Progress& progress);

  bool terminal_;
  bool bar_drawn_ = false;
  training::Progress shown_;
  std::int64_t printed_step_ = 0;
  std::chrono::steady_clock::time_point printed_at_;
};

}  // namespace swarmflow::cli
