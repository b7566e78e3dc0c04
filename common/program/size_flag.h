#pragma once

#include <CLI/CLI.hpp>
#include <charconv>
#include <cmath>

namespace swarmflow {

// Turns a size such as 24GiB or 1.5 GB into its bytes.
inline CLI::Validator SizeInBytes() {
  const auto convert = [](std::string& text) -> std::string {
    double count = -1;
    const char* unit = std::from_chars(text.data(), text.data() + text.size(), count).ptr;
    std::string one = std::string("1") + unit;
    const bool known = unit != text.data() && CLI::AsSizeValue(/*kb_is_1000=*/true)(one).empty();
    const double bytes = known ? count * std::stod(one) : -1;
    if (std::isnan(bytes) || bytes < 0 || bytes >= 0x1p63)
      return "write a size and its unit, as in 24GiB or 1.5GB";
    text = std::to_string(static_cast<std::uint64_t>(bytes));
    return "";
  };
  return {convert, ""};
}

}  // namespace swarmflow
