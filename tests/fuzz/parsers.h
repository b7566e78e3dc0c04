#pragma once

// What must hold of each parser for any bytes: it refuses them with an InputError, or gives something sound.
// libFuzzer drives these in `./dev fuzz`, and seeded changes to the samples do in unit_test.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace swarmflow::test {

struct Parser {
  std::string_view name;
  // Says whether the bytes were taken. Throws std::logic_error if the result is not sound.
  bool (*check)(std::string_view bytes);
  std::vector<std::string> samples;  // Each is taken.
};

std::vector<Parser> Parsers();

// A small byte-level BPE, whose ids below 256 are the bytes.
std::string SampleBpe();
std::string NpyFile(const std::string& type, const std::string& shape, std::string_view values);
std::string LlmcFile(std::uint32_t magic, std::uint32_t version, std::uint32_t count,
                     std::string_view values);

}  // namespace swarmflow::test
