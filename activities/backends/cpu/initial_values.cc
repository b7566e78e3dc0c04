#include "activities/backends/cpu/initial_values.h"

#include <numbers>

#include "activities/backends/cpu/threads.h"
#include "training_sdk/portable_math.h"

namespace swarmflow::cpu {
namespace {

// The share of a normal distribution that is within two deviations.
constexpr double kReach = 0.9544997361036416;
constexpr int kIntervals = 8192;

// The bound z within which a normal number falls with the probability u times kReach, and its slope in u.
struct Quantile {
  explicit Quantile(double bound)
      : z(bound), slope(kReach * std::sqrt(std::numbers::pi / 2) * portable::Exp(z * z / 2)) {}

  // By Taylor's series. Within one interval its error is below that of rounding.
  [[nodiscard]] double After(double distance) const {
    const double w = slope * distance;
    const double square = z * z;
    const double fifth = (7 + (square * (46 + (24 * square)))) * (1.0 / 120);
    const double fourth = z * (7 + (6 * square)) * (1.0 / 24);
    const double third = (1 + (2 * square)) * (1.0 / 6);
    return z + (w * (1 + (w * ((z / 2) + (w * (third + (w * (fourth + (w * fifth)))))))));
  }

  double z;
  double slope;
};

std::vector<Quantile> Quantiles() {
  std::vector<Quantile> table = {Quantile(0)};
  while (table.size() <= kIntervals) table.emplace_back(table.back().After(1.0 / kIntervals));
  return table;
}

// For u in [-1, 1].
double TruncatedNormal(double u) {
  static const std::vector<Quantile> table = Quantiles();
  const auto interval = static_cast<int>(std::abs(u) * kIntervals);
  return std::copysign(table[interval].After(std::abs(u) - (interval * (1.0 / kIntervals))), u);
}

}  // namespace

void DrawInitialValues(const Initializer& initializer, const training::KeyedRandom& random,
                       std::span<float> values) {
  constexpr std::int64_t kInPart = 1 << 14;
  ParallelFor((std::ssize(values) + kInPart - 1) / kInPart, [&](std::int64_t part) {
    for (std::int64_t i = part * kInPart; i < std::min((part + 1) * kInPart, std::ssize(values)); ++i) {
      const double u = (2 * random.UniformAt(i)) - 1;
      values[i] = static_cast<float>(initializer.mean +
                                     (initializer.spread * (initializer.uniform ? u : TruncatedNormal(u))));
    }
  });
}

}  // namespace swarmflow::cpu
