#include "bench/ceiling.h"

#include <future>

#include "activities/backends/cpu/kernels.h"
#include "common/metrics.h"

namespace swarmflow::bench {

double OperationsPerToken(const training::Config& config, double target_share) {
  const training::ModelConfig& model = config.model;
  const std::int64_t width = model.IsReversible() ? model.width / 2 : model.width;
  const std::int64_t inner = model.heads * model.HeadSize();
  const std::int64_t wide = model.IsReversible() ? model.widening * width : model.MlpWidth();
  const auto weights =
      static_cast<double>(width * ((2 * inner) + (2 * model.KeyValueHeads() * model.HeadSize()) +
                                   ((model.IsLlama() ? 3 : 2) * wide)));
  // A query sees half the keys, in two products.
  const auto attention = static_cast<double>(model.context * inner);
  const double passes = config.lora.On() ? 2 : 3;
  const double inversion = model.Inverts() ? weights + attention : 0;
  return 2 * ((static_cast<double>(model.layers) * ((passes * weights) + (3 * attention) + inversion)) +
              (passes * target_share * static_cast<double>(model.width * model.vocab)));
}

double MeasureProductCeiling() {
  const auto measure = [] {
    constexpr std::int64_t kRows = 768;
    constexpr std::int64_t kColumns = 192;
    constexpr std::int64_t kDepth = 256;
    constexpr int kRepeats = 40;
    const std::vector<float> ones(kRows * kDepth, 1);
    std::vector<float> out(kRows * kColumns);
    double best = 0;
    for (const Stopwatch all; all.Seconds() < 1;) {
      const Stopwatch watch;
      for (int i = 0; i < kRepeats; ++i)
        cpu::Multiply({kRows,
                       kColumns,
                       kDepth,
                       {ones.data(), kDepth, 1},
                       {ones.data(), kColumns, 1},
                       out.data(),
                       kColumns});
      best = std::max(best, 2.0 * kRepeats * kRows * kColumns * kDepth / watch.Seconds());
    }
    return best;
  };
  std::future<double> other = std::async(std::launch::async, measure);
  const double own = measure();
  return own + other.get();
}

}  // namespace swarmflow::bench
