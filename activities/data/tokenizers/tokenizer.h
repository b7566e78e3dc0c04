#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <vector>

#include "common/files.h"

namespace swarmflow::training {

using TokenId = std::uint32_t;

// Throws if the path may not be read.
using PathCheck = std::function<void(const fs::path&)>;

// Text that a tokenizer has no id for.
class UnknownText : public std::runtime_error {
 public:
  explicit UnknownText(std::string_view text) : std::runtime_error("no token"), bytes(text) {}

  std::string bytes;
};

// A tokenizer's vocabulary and files. It converts text itself only if it is native, which those of bytes and
// of characters are. DataProgram applies any other.
class Tokenizer {
 public:
  static constexpr std::int64_t kMaxSize = 1 << 20;

  static std::unique_ptr<Tokenizer> OfBytes();
  // Makes a character-level tokenizer, which numbers `characters` in order.
  static std::unique_ptr<Tokenizer> OfCharacters(const std::set<char32_t>& characters);
  // Takes a Hugging Face tokenizer.json. Throws InputError if its vocabulary cannot be read.
  static std::unique_ptr<Tokenizer> Parse(std::string json, const std::string& name);
  // Takes such a file, its folder, or a model on the hub. A file named tokenizer.json brings its companions.
  static std::unique_ptr<Tokenizer> Read(const fs::path& source, const PathCheck& check = nullptr);

  // The files that belong with a tokenizer.json: its settings, its chat template, and its model's settings.
  static const std::vector<std::string>& CompanionNames();

  [[nodiscard]] bool Native() const { return kind_ != Kind::kOther; }
  [[nodiscard]] bool TakesAnyBytes() const { return kind_ == Kind::kBytes; }
  // These two are for a native one. Encode appends the ids. Unless TakesAnyBytes, its text must be UTF-8, and
  // it may throw UnknownText. An id that has no token decodes to no text.
  void Encode(std::string_view text, std::vector<TokenId>& ids) const;
  [[nodiscard]] std::string Decode(std::span<const TokenId> ids) const;

  // One more than the highest id.
  [[nodiscard]] std::int64_t Size() const { return std::ssize(tokens_); }
  [[nodiscard]] std::optional<TokenId> IdOf(std::string_view token) const;
  // Whether each id of `earlier` stands for the same token here.
  [[nodiscard]] bool Extends(const Tokenizer& earlier) const {
    return Size() >= earlier.Size() &&
           std::equal(earlier.tokens_.begin(), earlier.tokens_.end(), tokens_.begin());
  }

  [[nodiscard]] const std::string& Name() const { return name_; }
  [[nodiscard]] const std::string& Json() const { return json_; }
  [[nodiscard]] const std::map<std::string, std::string>& Companions() const { return companions_; }
  // Writes tokenizer.json and its companions, and deletes those of another tokenizer. `kept` is left alone.
  void Save(const fs::path& folder, std::string_view kept = "") const;

 private:
  enum class Kind : std::uint8_t { kBytes, kCharacters, kOther };

  Kind kind_ = Kind::kOther;
  std::string name_;
  std::string json_;
  std::map<std::string, std::string> companions_;
  std::vector<std::string> tokens_;  // By id, as the file writes them.
  std::unordered_map<char32_t, TokenId> characters_;
};

}  // namespace swarmflow::training
