#include "training_sdk/schedule.h"

#include <numbers>

#include "training_sdk/portable_math.h"

namespace swarmflow::training {
namespace {

// By how much a ramp raises the rate in each step.
constexpr double kRampGrowth = 1.25;

double ScheduledRate(const Config& config, std::int64_t step) {
  const OptimizerConfig& optimizer = config.optimizer;
  step = std::max<std::int64_t>(step - optimizer.start_step, 0);
  if (step < optimizer.warmup_steps)
    return optimizer.lr * static_cast<double>(step + 1) / static_cast<double>(optimizer.warmup_steps);
  if (optimizer.schedule == Schedule::kConstant) return optimizer.lr;
  const double done = static_cast<double>(step - optimizer.warmup_steps) /
                      static_cast<double>(config.steps - optimizer.start_step - optimizer.warmup_steps);
  const double span = optimizer.lr - optimizer.min_lr;
  return optimizer.min_lr + (optimizer.schedule == Schedule::kLinear
                                 ? span * (1 - done)
                                 : span * (1 + portable::SinCos(std::numbers::pi * done).cosine) / 2);
}

}  // namespace

double LearningRateAt(const Config& config, std::int64_t step) {
  const OptimizerConfig& optimizer = config.optimizer;
  const double scheduled = ScheduledRate(config, step);
  if (optimizer.ramp_lr == 0 || step < optimizer.ramp_step) return scheduled;
  return std::min(scheduled,
                  optimizer.ramp_lr * portable::Power(kRampGrowth, step - optimizer.ramp_step + 1));
}

double RampStart(const Config& before, const Config& after, std::int64_t step) {
  if (before.optimizer.schedule == Schedule::kConstant || after.steps <= before.steps ||
      step <= after.optimizer.start_step + before.optimizer.warmup_steps || step > before.steps)
    return 0;
  const double last = LearningRateAt(before, step - 1);
  return ScheduledRate(after, step) > kRampGrowth * last ? last : 0;
}

}  // namespace swarmflow::training
