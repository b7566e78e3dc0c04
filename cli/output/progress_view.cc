#include "cli/output/progress_view.h"

#include <absl/strings/str_join.h>

#include <sys/ioctl.h>
#include <unistd.h>

#include <cmath>
#include <format>
#include <iostream>

#include "common/text.h"
#include "common/time.h"
#include "training_sdk/model_layout.h"

namespace swarmflow::cli {
namespace {

using training::Progress;

std::string Figures(const Progress& progress) {
  std::string text = std::format("step {}/{}", progress.step, progress.steps);
  if (progress.loss) text += std::format("  loss {:.4f}", *progress.loss);
  if (progress.tokens_per_second)
    text += std::format("  {} tokens/s", FormatCount(std::llround(*progress.tokens_per_second)));
  if (progress.seconds_left && progress.step < progress.steps) {
    text += std::format(
        "  {} left", FormatDuration(std::chrono::seconds(std::llround(std::ceil(*progress.seconds_left)))));
  }
  if (progress.steps_recomputed > 0) text += std::format("  {} recomputed", progress.steps_recomputed);
  return text;
}

std::int64_t TerminalWidth() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

bool IsTerminal() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

std::string DescribeStages(const Progress& progress) {
  std::string text;
  std::optional<std::int64_t> island;
  for (const Progress::Stage& stage : progress.stages) {
    const bool begins_island = std::exchange(island, stage.island) != stage.island;
    if (!text.empty()) text += begins_island ? "; " : ", ";
    if (begins_island) text += training::IslandName(island.value_or(0), stage.zone) + ": ";
    const std::string layers = stage.layers.size() < 2 ? absl::StrJoin(stage.layers, "")
                                                       : stage.layers.front() + ".." + stage.layers.back();
    text += std::format("{} on {}", layers, absl::StrJoin(stage.workers, " and "));
  }
  return text;
}

ProgressView::ProgressView() : terminal_(IsTerminal()) {}

ProgressView::~ProgressView() {
  if (bar_drawn_) std::cerr << '\n';
}

void ProgressView::Say(const std::string& text) {
  std::cerr << std::format("{}{}\n", std::exchange(bar_drawn_, false) ? kClearLine : "", Printable(text));
}

void ProgressView::Show(const Progress& progress) {
  SayWhatChanged(progress);
  shown_ = progress;
  const auto now = std::chrono::steady_clock::now();
  if (terminal_) {
    DrawBar(progress);
  } else if (progress.step != printed_step_ &&
             (now - printed_at_ >= std::chrono::seconds(2) || progress.step == progress.steps)) {
    Say(Figures(progress));
    printed_step_ = progress.step;
    printed_at_ = now;
  }
}

void ProgressView::SayWhatChanged(const Progress& progress) {
  if (progress.last_recovery && progress.last_recovery != shown_.last_recovery) {
    // A recovery's description grows as the recovery goes on, so only its first version gets the number.
    Say(progress.recoveries == shown_.recoveries
            ? *progress.last_recovery
            : std::format("recovery {}: {}", progress.recoveries, *progress.last_recovery));
  }
  if (DescribeStages(progress) != DescribeStages(shown_)) Say("layers: " + DescribeStages(progress));
  if (progress.validation_loss && progress.validation_loss != shown_.validation_loss) {
    Say(std::format("validation loss {:.4f}", *progress.validation_loss));
  }
  if (!progress.reproducible && shown_.reproducible) {
    Say("this run has used more than one kind of arithmetic, or a faulty worker, so its bits cannot be "
        "reproduced");
  }
  for (const std::string& warning : progress.warnings) {
    if (!std::ranges::contains(shown_.warnings, warning)) Say("warning: " + warning);
  }
  // A count of attempts, or the time until the next, is no news.
  const auto words = [](std::optional<std::string> message) {
    if (message && message->starts_with("waiting: "))
      std::erase_if(*message, [](char letter) { return letter >= '0' && letter <= '9'; });
    return message.value_or("").substr(0, message.value_or("").find("; the next attempt"));
  };
  if (progress.message && words(progress.message) != words(shown_.message) &&
      (progress.status == "running" || progress.retrying))
    Say(*progress.message);
}

void ProgressView::DrawBar(const Progress& progress) {
  const std::int64_t columns = TerminalWidth() - 1;
  std::string line = Figures(progress);
  if (const std::int64_t width = std::min<std::int64_t>(columns - std::ssize(line) - 3, 30); width >= 5) {
    const std::int64_t filled = width * progress.step / std::max<std::int64_t>(progress.steps, 1);
    line = std::format("[{:<{}}] {}", std::string(filled, '='), width, line);
  }
  std::cerr << std::format("{}{}", kClearLine, line.substr(0, columns));
  bar_drawn_ = true;
}

}  // namespace swarmflow::cli
