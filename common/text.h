#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace swarmflow {

// Makes text safe for a terminal: control characters other than those in `keep`, and bytes that are
// not UTF-8, become \xNN.
std::string Printable(std::string_view text, std::string_view keep = "");

// Makes text fit for a Protobuf or JSON string: bytes that are not UTF-8 become \xNN.
std::string ValidUtf8(std::string_view text);

// At most `size` bytes and an ellipsis, cut between characters.
std::string Abbreviate(std::string_view text, std::size_t size);

// The choice that the fewest edits turn `text` into. `choices` must not be empty.
std::string Nearest(std::string_view text, const std::vector<std::string>& choices);

// "512 B" or "1.5 MiB"
std::string FormatBytes(std::uint64_t bytes);
// "1,234,567"
std::string FormatCount(std::int64_t count);

}  // namespace swarmflow
