#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "common/files.h"

namespace swarmflow::training {

using TokenId = std::uint32_t;

// Text that a tokenizer has no id for.
class UnknownText : public std::runtime_error {
 public:
  explicit UnknownText(std::string_view text) : std::runtime_error("no token"), bytes(text) {}

  std::string bytes;
};

// Converts between text and token ids. Not thread-safe.
class Tokenizer {
 public:
  static constexpr std::int64_t kMaxSize = 1 << 20;

  static std::unique_ptr<Tokenizer> OfBytes();
  // Makes a character-level tokenizer, which numbers `characters` in order.
  static std::unique_ptr<Tokenizer> OfCharacters(const std::set<char32_t>& characters);
  // Parse and Read take a Hugging Face tokenizer.json. They throw InputError if it is damaged, or is neither
  // a byte-level BPE nor a tokenizer that OfCharacters made.
  static std::unique_ptr<Tokenizer> Parse(std::string json, const std::string& name);
  static std::unique_ptr<Tokenizer> Read(const fs::path& file);

  virtual ~Tokenizer() = default;

  // Appends the ids. Unless TakesAnyBytes, the text must be UTF-8. Throws UnknownText.
  virtual void Encode(std::string_view text, std::vector<TokenId>& ids) = 0;
  // An id that has no token decodes to no text.
  [[nodiscard]] std::string Decode(std::span<const TokenId> ids) const;

  // Returns the length of a prefix, ending near the end of `text`, that encodes to the same ids whatever
  // follows it. Returns 0 if there is no such prefix.
  virtual std::size_t SafeCut(std::string_view text) = 0;

  [[nodiscard]] virtual bool TakesAnyBytes() const { return false; }
  [[nodiscard]] virtual std::optional<TokenId> EndOfText() const { return std::nullopt; }
  // One more than the highest id.
  [[nodiscard]] std::int64_t Size() const { return std::ssize(texts_); }
  // Whether each id of `earlier` stands for the same text here.
  [[nodiscard]] bool Extends(const Tokenizer& earlier) const {
    return Size() >= earlier.Size() &&
           std::equal(earlier.texts_.begin(), earlier.texts_.end(), texts_.begin());
  }
  // The tokenizer, serialized as a tokenizer.json.
  [[nodiscard]] const std::string& Json() const { return json_; }

 protected:
  // Throws std::invalid_argument past kMaxSize.
  void Define(std::int64_t id, std::string text);

 private:
  std::vector<std::string> texts_;  // By id.
  std::string json_;
};

}  // namespace swarmflow::training
