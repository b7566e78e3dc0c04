#pragma once

// Elementary functions that give the same bits on every machine, as the C library's do not. They use only the
// operations that IEEE 754 defines exactly, so code that includes this is compiled with -ffp-contract=off.
// Each is within a few units in the last place.

#include <cmath>
#include <cstdint>
#include <numbers>

namespace swarmflow::portable {

// For |x| up to 700.
inline double Exp(double x) {
  // NOLINTNEXTLINE(modernize-use-std-numbers)
  constexpr double kShortLn2 = 0x1.62e42feep-1;  // Its product with a small whole number is exact.
  constexpr double kRestOfLn2 = 0x1.a39ef35793c76p-33;
  const double whole = std::round(x * std::numbers::log2e);
  const double rest = (x - (whole * kShortLn2)) - (whole * kRestOfLn2);
  double series = 1;
  for (int term = 14; term > 0; --term) series = 1 + (series * rest / term);
  return std::ldexp(series, static_cast<int>(whole));
}

// For x above 0. The result is not finite if x is not.
inline double Log(double x) {
  int exponent = 0;
  double fraction = std::frexp(x, &exponent);
  if (fraction < std::numbers::sqrt2 / 2) {
    fraction *= 2;
    --exponent;
  }
  const double ratio = (fraction - 1) / (fraction + 1);
  double series = 0;
  for (int term = 23; term > 0; term -= 2) series = (1.0 / term) + (series * ratio * ratio);
  return (exponent * std::numbers::ln2) + (2 * ratio * series);
}

// For an exponent of 0 or more.
inline double Power(double base, std::int64_t exponent) {
  double result = 1;
  for (; exponent > 0; exponent /= 2, base *= base) result *= exponent % 2 == 1 ? base : 1;
  return result;
}

struct SineAndCosine {
  double sine;
  double cosine;
};

// For |x| up to a million. Beyond that the error grows with x.
inline SineAndCosine SinCos(double x) {
  constexpr double kShortQuarterTurn = 0x1.921fb544p0;
  constexpr double kRestOfQuarterTurn = 0x1.0b4611a626331p-34;
  const double quarters = std::round(x * 2 * std::numbers::inv_pi);
  const double rest = (x - (quarters * kShortQuarterTurn)) - (quarters * kRestOfQuarterTurn);
  double sine = 1;
  double cosine = 1;
  for (int term = 18; term > 0; term -= 2) {
    sine = 1 - (sine * rest * rest / (term * (term + 1)));
    cosine = 1 - (cosine * rest * rest / (term * (term - 1)));
  }
  sine *= rest;
  switch (static_cast<std::int64_t>(quarters) & 3) {
    case 0: return {sine, cosine};
    case 1: return {cosine, -sine};
    case 2: return {-sine, -cosine};
    default: return {-cosine, sine};
  }
}

}  // namespace swarmflow::portable
