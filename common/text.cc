#include "common/text.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <format>
#include <numeric>
#include <ranges>

namespace swarmflow {
namespace {

bool IsContinuation(char byte) { return (static_cast<unsigned char>(byte) & 0xc0) == 0x80; }

struct CodePoint {
  char32_t value = 0;
  std::size_t size = 0;  // 0 if the text does not start with a valid code point.
};

CodePoint DecodeFirst(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return {lead, 1};
  const auto size = static_cast<std::size_t>(std::countl_one(lead));
  if (size < 2 || size > 4 || size > text.size()) return {};
  char32_t value = lead & (0x7fU >> size);
  for (const char byte : text.substr(1, size - 1)) {
    if (!IsContinuation(byte)) return {};
    value = (value << 6) | (static_cast<unsigned char>(byte) & 0x3fU);
  }
  constexpr std::array<char32_t, 5> kSmallest = {0, 0, 0x80, 0x800, 0x10000};
  if (value < kSmallest[size] || value > 0x10ffff || (value >= 0xd800 && value < 0xe000)) return {};
  return {value, size};
}

template <class Predicate>
std::string EscapeUnless(std::string_view text, Predicate allowed) {
  std::string out;
  while (!text.empty()) {
    const CodePoint point = DecodeFirst(text);
    const std::string_view bytes = text.substr(0, std::max<std::size_t>(point.size, 1));
    if (point.size > 0 && allowed(point.value)) {
      out += bytes;
    } else {
      for (const char byte : bytes) out += std::format("\\x{:02x}", static_cast<unsigned char>(byte));
    }
    text.remove_prefix(bytes.size());
  }
  return out;
}

std::size_t EditDistance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::ranges::iota(row, 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string Printable(std::string_view text, std::string_view keep) {
  return EscapeUnless(text, [keep](char32_t point) {
    if (point < 0x20) return keep.contains(static_cast<char>(point));
    return point < 0x7f || point >= 0xa0;
  });
}

std::string ValidUtf8(std::string_view text) {
  return EscapeUnless(text, [](char32_t) { return true; });
}

std::string Abbreviate(std::string_view text, std::size_t size) {
  if (text.size() <= size) return std::string(text);
  while (size > 0 && IsContinuation(text[size])) --size;
  return std::string(text.substr(0, size)) + "...";
}

std::string Nearest(std::string_view text, const std::vector<std::string>& choices) {
  const std::string wanted = absl::AsciiStrToLower(text.substr(0, 100));
  return std::ranges::min(choices, {},
                          [&](const std::string& choice) { return EditDistance(wanted, choice); });
}

std::string FormatBytes(std::uint64_t bytes) {
  if (bytes < 1024) return std::format("{} B", bytes);
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  double size = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; size >= 1024 && unit + 1 < kUnits.size(); ++unit) size /= 1024;
  return std::format("{:.1f} {}", size, kUnits[unit]);
}

std::string FormatCount(std::int64_t count) {
  std::string digits = std::to_string(count);
  const std::size_t sign = count < 0 ? 1 : 0;
  for (std::size_t end = digits.size(); end > 3 + sign; end -= 3) digits.insert(end - 3, ",");
  return digits;
}

}  // namespace swarmflow
