#pragma once

// Streams data from its first byte to its last, in memory that does not grow with the data's size. Any fault
// in the data throws an InputError that names the file and the position.

#include "activities/data/sources.h"

namespace swarmflow::training {

struct Reading {
  // Passes the token ids to `take` in chunks, each id below `vocab`. Where there are several documents, each
  // ends with the tokenizer's end-of-text token, or else with a line break. Returns the number of documents.
  std::int64_t Tokens(Tokenizer& tokenizer, std::int64_t vocab,
                      const std::function<void(std::span<const TokenId>)>& take) const;

  // Adds to `characters` every character that a character-level tokenizer needs to encode this data.
  void Characters(std::set<char32_t>& characters) const;

  const std::vector<Source>& sources;
  std::string field;  // The field that holds the text in each JSON Lines record.
  // Called with the bytes read so far and the total. The callback may throw to stop the reading.
  std::function<void(std::int64_t, std::int64_t)> progress;
};

// Throws the error for an id that is not below `vocab`. `index` is its position among the file's ids.
[[noreturn]] void RefuseId(const std::string& file, std::uint64_t id, std::int64_t index, std::int64_t byte,
                           std::int64_t vocab);

}  // namespace swarmflow::training
