#pragma once

// Goes through data from its first byte to its last, in memory that does not grow with it. Whatever is wrong
// with the data is an InputError that names the file and the place.

#include "activities/data/sources.h"

namespace swarmflow::training {

struct Reading {
  // Gives `take` the ids, some at a time, each below `vocab`. Where there are several documents, each ends
  // with the tokenizer's end of text, or else with a line break. Returns how many there are.
  std::int64_t Tokens(Tokenizer& tokenizer, std::int64_t vocab,
                      const std::function<void(std::span<const TokenId>)>& take) const;

  // Adds all that Tokens would need in a tokenizer of characters.
  void Characters(std::set<char32_t>& characters) const;

  const std::vector<Source>& sources;
  std::string field;  // Of each line of JSON Lines.
  // Gets the bytes that have been read, and all that there are. It may throw, to stop.
  std::function<void(std::int64_t, std::int64_t)> progress;
};

// For the id at `index` among a file's ids, which is not below `vocab`.
[[noreturn]] void RefuseId(const std::string& file, std::uint64_t id, std::int64_t index, std::int64_t byte,
                           std::int64_t vocab);

}  // namespace swarmflow::training
