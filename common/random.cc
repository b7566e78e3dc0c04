#include "common/random.h"

#include <sys/random.h>

#include <format>

#include "common/check.h"

namespace swarmflow {

std::uint64_t SystemRandom() {
  std::uint64_t value = 0;
  SWARMFLOW_CHECK(getrandom(&value, sizeof value, 0) == sizeof value);
  return value;
}

std::string MakeUuid(TimePoint now, const RandomSource& random) {
  const auto millis = static_cast<std::uint64_t>(ToMillis(now));
  const std::uint64_t high = random();
  const std::uint64_t low = random();
  return std::format("{:08x}-{:04x}-7{:03x}-{:04x}-{:012x}", (millis >> 16) & 0xffffffff, millis & 0xffff,
                     high & 0xfff, 0x8000 | (high >> 50), low >> 16);
}

TimePoint TimeOfUuid(std::string_view uuid) {
  if (!IsUuid(uuid)) return {};
  return FromMillis(std::stoll(std::format("{}{}", uuid.substr(0, 8), uuid.substr(9, 4)), nullptr, 16));
}

bool IsUuid(std::string_view text) {
  constexpr std::string_view kShape = "00000000-0000-0000-0000-000000000000";
  if (text.size() != kShape.size()) return false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const std::string_view allowed = kShape[i] == '-' ? "-" : "0123456789abcdef";
    if (!allowed.contains(text[i])) return false;
  }
  return true;
}

}  // namespace swarmflow
