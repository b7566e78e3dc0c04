#include "activities/data/tokenizers/bpe.h"

#include <absl/strings/str_split.h>

#include <queue>
#include <ranges>
#include <unordered_map>

#include <nlohmann/json.hpp>

#include "activities/data/tokenizers/unicode.h"
#include "activities/data/tokenizers/word_splitter.h"
#include "common/text.h"

namespace swarmflow::training {
namespace {

constexpr TokenId kNoToken = ~TokenId{0};
// These limits bound the memory of the cache of encoded words.
constexpr std::size_t kMaxCachedWords = 1 << 17;
constexpr std::size_t kMaxCachedWordBytes = 64;

void Require(bool condition, const std::string& complaint) {
  if (!condition) throw std::invalid_argument(complaint);
}

// A token with characters outside the byte alphabet is an added token, and stands for its own text.
std::string BytesOfToken(const std::string& token) {
  static const auto bytes_by_symbol =
      std::views::iota(0, 256) | std::views::transform([](int byte) {
        return std::pair(SymbolOfByte(static_cast<unsigned char>(byte)), static_cast<char>(byte));
      }) |
      std::ranges::to<std::unordered_map<char32_t, char>>();
  std::string bytes;
  for (std::string_view rest = token; !rest.empty();) {
    const auto found = bytes_by_symbol.find(TakeCharacter(rest).value_or(0));
    if (found == bytes_by_symbol.end()) return token;
    bytes += found->second;
  }
  return bytes;
}

bool ComposesCharacters(const nlohmann::json& normalizer) {
  if (normalizer.is_null()) return false;
  if (normalizer.at("type") == "NFC") return true;
  Require(normalizer["type"] == "Sequence", "its normalizer has " + Abbreviate(normalizer.dump(), 120));
  return std::ranges::count_if(normalizer.at("normalizers"), ComposesCharacters) > 0;
}

// Tokens such as <|endoftext|>, which are found in the text before it is split into words.
class AddedTokens {
 public:
  struct Token {
    std::string text;
    TokenId id = 0;
    bool takes_space_before = false;
    bool takes_space_after = false;
  };

  void Add(Token token) {
    std::vector<Token>& alike = by_first_byte_[static_cast<unsigned char>(token.text.front())];
    const auto place =
        std::ranges::find_if(alike, [&](const Token& each) { return each.text.size() < token.text.size(); });
    alike.insert(place, std::move(token));
  }

  // Appends the ids of the added tokens in `text`, and has `encode` append the ids of the text between them.
  void Encode(std::string_view text, std::vector<TokenId>& ids, const WordSplitter::Take& encode) const {
    for (std::size_t at = 0; at < text.size();) {
      const std::vector<Token>& alike = by_first_byte_[static_cast<unsigned char>(text[at])];
      const auto found = std::ranges::find_if(
          alike, [&](const Token& each) { return text.substr(at).starts_with(each.text); });
      if (found == alike.end()) {
        ++at;
        continue;
      }
      const std::string_view before =
          found->takes_space_before ? WithoutTrailingSpace(text.substr(0, at)) : text.substr(0, at);
      if (!before.empty()) encode(before);
      ids.push_back(found->id);
      text.remove_prefix(std::exchange(at, 0) + found->text.size());
      if (found->takes_space_after) text = WithoutLeadingSpace(text);
    }
    if (!text.empty()) encode(text);
  }

 private:
  std::array<std::vector<Token>, 256> by_first_byte_;  // The longest first.
};

class ByteLevelBpe final : public Tokenizer {
 public:
  explicit ByteLevelBpe(const nlohmann::json& file)
      : splitter_(file.at("pre_tokenizer")),
        composes_(ComposesCharacters(file.value("normalizer", nlohmann::json()))) {
    ReadModel(file.at("model"));
    for (const nlohmann::json& token : file.value("added_tokens", nlohmann::json::array()))
      ReadAddedToken(token);
  }

  void Encode(std::string_view text, std::vector<TokenId>& ids) override {
    const WordSplitter::Take encode_word = [&](std::string_view word) { EncodeWord(word, ids); };
    added_.Encode(text, ids, [&](std::string_view part) {
      const std::string composed = composes_ ? ToNfc(part) : "";
      normalized_added_.Encode(composes_ ? composed : part, ids,
                               [&](std::string_view words) { splitter_.Split(words, encode_word); });
    });
  }

  // Where text can be cut depends on the split pattern, so try the likely places, and check each candidate
  // against the text around it.
  std::size_t SafeCut(std::string_view text) override {
    constexpr std::size_t kAround = 512;
    const auto blank = [](char letter) { return letter == ' ' || (letter >= '\t' && letter <= '\r'); };
    int tries = 0;
    for (std::size_t cut = std::max(text.size(), 2 * kAround) - kAround - 1; cut > kAround && tries < 1000;
         --cut) {
      if (blank(text[cut]) == blank(text[cut - 1])) continue;
      const std::size_t start = CharacterStart(text, cut - kAround);
      const std::size_t end = CharacterStart(text, cut + kAround);
      std::vector<TokenId> whole;
      std::vector<TokenId> parts;
      Encode(text.substr(start, end - start), whole);
      Encode(text.substr(start, cut - start), parts);
      Encode(text.substr(cut, end - cut), parts);
      if (whole == parts) return cut;
      ++tries;
    }
    return 0;
  }

  [[nodiscard]] std::optional<TokenId> EndOfText() const override { return end_of_text_; }

 private:
  struct Merge {
    std::size_t rank = 0;
    TokenId result = 0;
  };

  static std::uint64_t PairOf(TokenId left, TokenId right) { return (std::uint64_t{left} << 32) | right; }

  void ReadModel(const nlohmann::json& model) {
    for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix", "byte_fallback"}) {
      const nlohmann::json value = model.value(key, nlohmann::json());
      Require(value.is_null() || value == nlohmann::json("") || value == 0 || value == nlohmann::json(false),
              std::format("it uses {}", key));
    }
    const nlohmann::json& vocabulary = model.at("vocab");
    const bool whole_words = model.value("ignore_merges", false);
    Require(vocabulary.is_object() && !vocabulary.empty(), "it has no vocabulary");
    byte_ids_.fill(kNoToken);
    for (const auto& [token, id] : vocabulary.items()) {
      const std::string bytes = BytesOfToken(token);
      Define(id.get<std::int64_t>(), bytes);
      if (bytes.size() == 1 && token == ToUtf8(SymbolOfByte(bytes[0])))
        byte_ids_[static_cast<unsigned char>(bytes[0])] = id;
      if (whole_words) whole_words_[bytes] = id;
    }
    const auto id_of = [&](const std::string& token) -> TokenId {
      const auto found = vocabulary.find(token);
      if (found != vocabulary.end()) return *found;
      throw std::invalid_argument(
          std::format("a merge needs the token {:?}, which it lacks", Abbreviate(token, 60)));
    };
    for (std::size_t rank = 0; const nlohmann::json& merge : model.at("merges")) {
      const auto pair = merge.is_string()
                            ? std::vector<std::string>(absl::StrSplit(merge.get<std::string>(), ' '))
                            : merge.get<std::vector<std::string>>();
      Require(pair.size() == 2, "a merge is not of two tokens");
      merges_[PairOf(id_of(pair[0]), id_of(pair[1]))] = {rank++, id_of(pair[0] + pair[1])};
    }
  }

  void ReadAddedToken(const nlohmann::json& token) {
    const std::string text = token.at("content");
    Require(!text.empty() && !token.value("single_word", false),
            "it has an added token that is empty or a single_word");
    Define(token.at("id").get<std::int64_t>(), text);
    const bool normalized = token.value("normalized", false);
    (normalized ? normalized_added_ : added_)
        .Add({normalized && composes_ ? ToNfc(text) : text, token["id"], token.value("lstrip", false),
              token.value("rstrip", false)});
    if (text == "<|endoftext|>" || (!end_of_text_ && (text == "<|end_of_text|>" || text == "</s>")))
      end_of_text_ = token["id"].get<TokenId>();
  }

  void EncodeWord(std::string_view word, std::vector<TokenId>& ids) {
    const std::string key(word);
    if (const auto whole = whole_words_.find(key); whole != whole_words_.end()) {
      ids.push_back(whole->second);
    } else if (const auto cached = cache_.find(key); cached != cache_.end()) {
      ids.append_range(cached->second);
    } else {
      std::vector<TokenId> merged = MergeBytes(word);
      ids.append_range(merged);
      if (cache_.size() == kMaxCachedWords) cache_.clear();
      if (word.size() <= kMaxCachedWordBytes) cache_.emplace(key, std::move(merged));
    }
  }

  // Makes the merge of the lowest rank, the leftmost among equals, until none is left.
  [[nodiscard]] std::vector<TokenId> MergeBytes(std::string_view word) const {
    struct Symbol {
      TokenId id;  // kNoToken once this symbol has merged into the previous symbol.
      std::size_t before;
      std::size_t after;
    };
    std::vector<Symbol> symbols;
    for (std::size_t at = 0; at < word.size(); ++at) {
      symbols.push_back({byte_ids_[static_cast<unsigned char>(word[at])], at - 1, at + 1});
      if (symbols.back().id != kNoToken) continue;
      std::string_view rest = word.substr(CharacterStart(word, at));
      throw UnknownText(ToUtf8(TakeCharacter(rest).value_or(U'?')));
    }
    const auto merge_at = [&](std::size_t at) -> const Merge* {
      if (at >= symbols.size() || symbols[at].after == symbols.size()) return nullptr;
      const auto found = merges_.find(PairOf(symbols[at].id, symbols[symbols[at].after].id));
      return found == merges_.end() ? nullptr : &found->second;
    };
    using Offer = std::pair<std::size_t, std::size_t>;  // A rank and a place.
    std::priority_queue<Offer, std::vector<Offer>, std::greater<>> offers;
    const auto offer = [&](std::size_t at) {
      if (const Merge* merge = merge_at(at)) offers.emplace(merge->rank, at);
    };
    for (std::size_t at = 0; at < symbols.size(); ++at) offer(at);
    while (!offers.empty()) {
      const auto [rank, at] = offers.top();
      offers.pop();
      const Merge* merge = merge_at(at);
      // Skip a stale offer: one of its two symbols has changed since.
      if (merge == nullptr || merge->rank != rank) continue;
      Symbol& right = symbols[symbols[at].after];
      symbols[at] = {merge->result, symbols[at].before, right.after};
      right.id = kNoToken;
      if (right.after < symbols.size()) symbols[right.after].before = at;
      offer(symbols[at].before);
      offer(at);
    }
    std::vector<TokenId> ids;
    for (std::size_t at = 0; at < symbols.size(); at = symbols[at].after) ids.push_back(symbols[at].id);
    return ids;
  }

  WordSplitter splitter_;
  bool composes_;
  AddedTokens added_;
  AddedTokens normalized_added_;
  std::optional<TokenId> end_of_text_;
  std::array<TokenId, 256> byte_ids_{};
  std::unordered_map<std::uint64_t, Merge> merges_;
  std::unordered_map<std::string, TokenId> whole_words_;  // With ignore_merges.
  std::unordered_map<std::string, std::vector<TokenId>> cache_;
};

}  // namespace

// Bytes that show in Latin-1 stand for themselves, and the others take the characters from U+0100 on, in
// order.
char32_t SymbolOfByte(unsigned char byte) {
  if (byte <= 0x20) return 0x100 + byte;
  if (byte >= 0x7f && byte <= 0xa0) return 0x121 + byte - 0x7f;
  return byte == 0xad ? 0x143 : byte;
}

std::unique_ptr<Tokenizer> MakeByteLevelBpe(const nlohmann::json& file) {
  return std::make_unique<ByteLevelBpe>(file);
}

}  // namespace swarmflow::training
