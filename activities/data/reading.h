#pragma once

// Streams data from its first byte to its last, in memory that does not grow with the data's size. Any fault
// in the data throws an InputError that names the file and the position.

#include "activities/data/sources.h"

namespace swarmflow::training {

// What a reading has met.
struct DataCounts {
  std::int64_t documents = 0;    // Of text, or token files.
  std::int64_t examples = 0;     // Chats, and prompts with completions.
  std::int64_t empty = 0;        // Records that were skipped.
  std::int64_t cut = 0;          // Examples that were longer than the context.
  std::int64_t dropped = 0;      // Examples that had no target, or none within the context.
  std::int64_t passed_over = 0;  // Records whose text was taken, though they hold an example too.
  std::set<std::string> formats;

  // What of that a user should be told, each as a sentence.
  [[nodiscard]] std::vector<std::string> Warnings() const;
};

struct Reading {
  struct Sink {
    // A part of a document, or a whole example whose targets have kTarget. A dropped example only ends.
    std::function<void(std::span<const TokenId>)> take;
    std::function<void(bool is_example)> end;
  };

  // Every id is below `vocab`. Where there are several documents, each ends with the tokenizer's end-of-text
  // token, or else with a line break. NOLINTBEGIN(modernize-use-nodiscard): the counts are incidental.
  DataCounts Read(const Tokenizer& tokenizer, std::int64_t vocab, const Sink& sink) const;
  // The same, for documents alone. It refuses an example.
  DataCounts Tokens(const Tokenizer& tokenizer, std::int64_t vocab,
                    const std::function<void(std::span<const TokenId>)>& take) const;
  // NOLINTEND(modernize-use-nodiscard)

  // Adds to `characters` every character that a character-level tokenizer needs to encode this data.
  void Characters(std::set<char32_t>& characters) const;

  const std::vector<Source>& sources;
  std::string field;  // The field that holds a record's text.
  // Called with the bytes read so far and the total. The callback may throw to stop the reading.
  std::function<void(std::int64_t, std::int64_t)> progress;
  // For examples.
  std::int64_t context = 1024;
  LossOn loss_on = LossOn::kAnswers;
  // If set, a file's fault goes here, and the reading goes on with the next file.
  std::vector<std::string>* problems = nullptr;
};

// Throws the error for an id that is not below `vocab`. `index` is its position among the file's ids.
[[noreturn]] void RefuseId(const std::string& file, std::uint64_t id, std::int64_t index, std::int64_t byte,
                           std::int64_t vocab);

}  // namespace swarmflow::training
