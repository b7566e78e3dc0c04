#include "activities/data/tokenizers/tokenizer.h"

#include <unordered_map>

#include "activities/data/tokenizers/bpe.h"
#include "activities/data/tokenizers/unicode.h"
#include "activities/storage/errors.h"
#include "activities/storage/store.h"
#include "common/json.h"
#include "common/text.h"

namespace swarmflow::training {
namespace {

constexpr std::uint64_t kMaxTokenizerBytes = 64 << 20;

// A BPE without merges, which is how Hugging Face's format says "one token for each symbol".
std::string SymbolsJson(const std::vector<char32_t>& symbols, const nlohmann::json& pre_tokenizer,
                        const nlohmann::json& decoder) {
  nlohmann::json vocabulary = nlohmann::json::object();
  for (std::size_t id = 0; id < symbols.size(); ++id) vocabulary[ToUtf8(symbols[id])] = id;
  const nlohmann::json file{
      {"version", "1.0"},
      {"added_tokens", nlohmann::json::array()},
      {"pre_tokenizer", pre_tokenizer},
      {"decoder", decoder},
      {"model", {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", nlohmann::json::array()}}}};
  return file.dump(1) + '\n';
}

class ByteTokenizer final : public Tokenizer {
 public:
  ByteTokenizer() {
    for (int byte = 0; byte < 256; ++byte) Define(byte, std::string(1, static_cast<char>(byte)));
  }

  void Encode(std::string_view text, std::vector<TokenId>& ids) override {
    for (const char byte : text) ids.push_back(static_cast<unsigned char>(byte));
  }
  std::size_t SafeCut(std::string_view text) override { return text.size(); }
  [[nodiscard]] bool TakesAnyBytes() const override { return true; }
};

class CharacterTokenizer final : public Tokenizer {
 public:
  explicit CharacterTokenizer(const nlohmann::json& file) {
    const nlohmann::json& model = file.at("model");
    const auto lacks = [&](const char* key) { return file.value(key, nlohmann::json()).empty(); };
    if (!model.at("merges").empty() || !lacks("normalizer") || !lacks("added_tokens"))
      throw std::invalid_argument(
          "it has no ByteLevel pre_tokenizer, as is usual for one made from SentencePiece");
    for (const auto& [token, id] : model.at("vocab").items()) {
      std::string_view rest = token;
      const std::optional<char32_t> character = TakeCharacter(rest);
      if (!character || !rest.empty()) throw std::invalid_argument("a token is not one character");
      Define(id.get<std::int64_t>(), token);
      ids_[*character] = id;
    }
    if (ids_.empty()) throw std::invalid_argument("it has no vocabulary");
  }

  void Encode(std::string_view text, std::vector<TokenId>& ids) override {
    while (const std::optional<char32_t> character = TakeCharacter(text)) {
      const auto found = ids_.find(*character);
      if (found == ids_.end()) throw UnknownText(ToUtf8(*character));
      ids.push_back(found->second);
    }
  }
  std::size_t SafeCut(std::string_view text) override { return text.size(); }

 private:
  std::unordered_map<char32_t, TokenId> ids_;
};

}  // namespace

std::unique_ptr<Tokenizer> Tokenizer::OfBytes() {
  std::vector<char32_t> symbols;
  for (int byte = 0; byte < 256; ++byte) symbols.push_back(SymbolOfByte(static_cast<unsigned char>(byte)));
  const nlohmann::json byte_level{
      {"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", true}, {"use_regex", false}};
  std::unique_ptr<Tokenizer> tokenizer = std::make_unique<ByteTokenizer>();
  tokenizer->json_ = SymbolsJson(symbols, byte_level, byte_level);
  return tokenizer;
}

std::unique_ptr<Tokenizer> Tokenizer::OfCharacters(const std::set<char32_t>& characters) {
  return Parse(SymbolsJson({characters.begin(), characters.end()}, nullptr, {{"type", "Fuse"}}),
               "the data's characters");
}

std::unique_ptr<Tokenizer> Tokenizer::Parse(std::string json, const std::string& name) {
  if (json.starts_with("\xef\xbb\xbf")) json.erase(0, 3);
  if (json == OfBytes()->Json()) return OfBytes();
  std::unique_ptr<Tokenizer> tokenizer;
  try {
    const nlohmann::json file = ReadJson(json);
    if (!file.contains("model")) throw std::invalid_argument(R"(it has no "model")");
    const std::string type = file["model"].value("type", "BPE");
    if (type != "BPE") throw std::invalid_argument("its model is " + Abbreviate(type, 40));
    tokenizer = file.value("pre_tokenizer", nlohmann::json()).is_null()
                    ? std::make_unique<CharacterTokenizer>(file)
                    : MakeByteLevelBpe(file);
  } catch (const std::exception& error) {
    throw InputError(
        "{} cannot be used: {}; give the tokenizer.json of a byte-level BPE, or tokenize elsewhere and give "
        "a token file",
        name, error.what());
  }
  tokenizer->json_ = std::move(json);
  return tokenizer;
}

std::unique_ptr<Tokenizer> Tokenizer::Read(const fs::path& file) {
  if (IsFolder(file)) return Read(file / "tokenizer.json");
  const std::optional<std::uint64_t> size = StoreOf(file).SizeOf(file);
  if (!size)
    throw InputError("there is no file {}; a tokenizer is byte, char or the path of a tokenizer.json",
                     file.string());
  if (*size > kMaxTokenizerBytes)
    throw InputError("{} is too large for a tokenizer.json, which is at most 64 MiB", file.string());
  return Parse(ReadStored(file), file);
}

std::string Tokenizer::Decode(std::span<const TokenId> ids) const {
  std::string text;
  for (const TokenId id : ids) {
    if (id < texts_.size()) text += texts_[id];
  }
  return text;
}

void Tokenizer::Define(std::int64_t id, std::string text) {
  if (id < 0 || id >= kMaxSize)
    throw std::invalid_argument(
        std::format("it has the id {}, and the highest allowed is {}", id, kMaxSize - 1));
  if (id >= Size()) texts_.resize(id + 1);
  texts_[id] = std::move(text);
}

}  // namespace swarmflow::training
