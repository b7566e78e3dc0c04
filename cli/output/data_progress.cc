#include "cli/output/data_progress.h"

#include <iostream>

#include "cli/local/local_cluster.h"
#include "cli/output/progress_view.h"
#include "common/program/stop_signal.h"
#include "common/text.h"

namespace swarmflow::cli {

DataProgress::~DataProgress() {
  if (drawn_) std::cerr << kClearLine;
}

void DataProgress::Show(std::int64_t done, std::int64_t total) {
  if (WaitForStop(Duration(0))) throw Interrupted();
  if (done <= std::exchange(done_, done)) {
    ++pass_;
    since_start_ = {};
  }
  static const bool terminal = IsTerminal();
  if (since_shown_.Seconds() < (terminal ? 0.1 : 2)) return;
  since_shown_ = {};
  drawn_ = terminal;
  const auto speed =
      static_cast<std::uint64_t>(static_cast<double>(done) / std::max(since_start_.Seconds(), 0.01));
  std::cerr << std::format("{}{}{}% of {}, at {}/s{}", terminal ? kClearLine : "",
                           pass_ > 1 ? std::format("pass {}: ", pass_) : "", 100 * done / total,
                           FormatBytes(total), FormatBytes(speed), terminal ? "" : "\n");
}

}  // namespace swarmflow::cli
