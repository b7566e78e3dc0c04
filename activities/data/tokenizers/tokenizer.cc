#include "activities/data/tokenizers/tokenizer.h"

#include "activities/data/hub.h"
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

// The format writes a byte as the character with its number if that is printable, and the others from 256 on.
const std::string& BytesJson() {
  static const std::string json = [] {
    std::vector<char32_t> symbols;
    for (char32_t byte = 0, spare = 256; byte < 256; ++byte)
      symbols.push_back((byte > 32 && byte < 127) || (byte > 160 && byte != 173) ? byte : spare++);
    const nlohmann::json byte_level{
        {"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", true}, {"use_regex", false}};
    return SymbolsJson(symbols, byte_level, byte_level);
  }();
  return json;
}

std::vector<std::string> TokensIn(const nlohmann::json& file) {
  std::vector<std::string> tokens;
  const auto define = [&](std::int64_t id, const std::string& token) {
    if (id < 0 || id >= Tokenizer::kMaxSize)
      throw std::invalid_argument(
          std::format("it has the id {}, and the highest allowed is {}", id, Tokenizer::kMaxSize - 1));
    tokens.resize(std::max<std::size_t>(tokens.size(), id + 1));
    tokens[id] = token;
  };
  if (!file.contains("model") || !file["model"].contains("vocab"))
    throw std::invalid_argument("it has no vocabulary");
  const nlohmann::json& vocabulary = file["model"]["vocab"];
  // A Unigram model lists its tokens in order, each with a score.
  for (const auto& [token, entry] : vocabulary.items())
    define(vocabulary.is_array() ? std::ssize(tokens) : entry.get<std::int64_t>(),
           vocabulary.is_array() ? entry.at(0).get<std::string>() : token);
  for (const nlohmann::json& added : file.value("added_tokens", nlohmann::json()))
    define(added.at("id"), added.at("content"));
  if (tokens.empty()) throw std::invalid_argument("it has no vocabulary");
  return tokens;
}

// Empty unless the file is of the kind that OfCharacters makes.
std::unordered_map<char32_t, TokenId> CharactersIn(const nlohmann::json& file,
                                                   const std::vector<std::string>& tokens) {
  const auto lacks = [](const nlohmann::json& object, const char* key) {
    return !object.contains(key) || object[key].empty();
  };
  if (file["model"].value("type", "BPE") != "BPE" || !lacks(file["model"], "merges") ||
      !lacks(file["model"], "unk_token") || !lacks(file, "normalizer") || !lacks(file, "pre_tokenizer") ||
      !lacks(file, "added_tokens"))
    return {};
  std::unordered_map<char32_t, TokenId> ids;
  for (TokenId id = 0; std::string_view token : tokens) {
    const std::optional<char32_t> character = TakeCharacter(token);
    if (!token.empty()) return {};
    if (character) ids[*character] = id;
    ++id;
  }
  return ids;
}

std::string ReadTokenizerFile(const fs::path& file, const PathCheck& check) {
  if (check) check(file);
  const std::optional<std::uint64_t> size = StoreOf(file).SizeOf(file);
  if (!size) {
    throw InputError(
        "there is no file {}; a tokenizer is byte, char, a tokenizer.json, or a model that has one. "
        "transformers writes one with save_pretrained",
        file.string());
  }
  if (*size > kMaxTokenizerBytes)
    throw InputError("{} is too large for a tokenizer's file, which is at most 64 MiB", file.string());
  return ReadStored(file);
}

}  // namespace

std::unique_ptr<Tokenizer> Tokenizer::OfBytes() { return Parse(BytesJson(), "byte"); }

std::unique_ptr<Tokenizer> Tokenizer::OfCharacters(const std::set<char32_t>& characters) {
  return Parse(SymbolsJson({characters.begin(), characters.end()}, nullptr, {{"type", "Fuse"}}), "char");
}

std::unique_ptr<Tokenizer> Tokenizer::Parse(std::string json, const std::string& name) {
  RefuseLfsPointer(name, json);
  if (json.starts_with("\xef\xbb\xbf")) json.erase(0, 3);
  auto tokenizer = std::make_unique<Tokenizer>();
  try {
    const nlohmann::json file = ReadJson(json);
    tokenizer->tokens_ = TokensIn(file);
    tokenizer->characters_ = CharactersIn(file, tokenizer->tokens_);
  } catch (const std::exception& error) {
    throw InputError("{} cannot be used: {}; give a tokenizer.json that Hugging Face's libraries wrote", name,
                     error.what());
  }
  tokenizer->kind_ = json == BytesJson()              ? Kind::kBytes
                     : tokenizer->characters_.empty() ? Kind::kOther
                                                      : Kind::kCharacters;
  tokenizer->name_ = name;
  tokenizer->json_ = std::move(json);
  return tokenizer;
}

const std::vector<std::string>& Tokenizer::CompanionNames() {
  static const std::vector<std::string> names = {"tokenizer_config.json",
                                                 "special_tokens_map.json",
                                                 "added_tokens.json",
                                                 "chat_template.jinja",
                                                 "vocab.json",
                                                 "merges.txt",
                                                 "tokenizer.model",
                                                 "generation_config.json",
                                                 "config.json"};
  return names;
}

std::unique_ptr<Tokenizer> Tokenizer::Read(const fs::path& source, const PathCheck& check) {
  const PathCheck local_check = IsHubUrl(source) ? nullptr : check;
  const fs::path place = LocalModel(source, /*with_weights=*/false);
  const fs::path file = IsFolder(place) ? place / "tokenizer.json" : place;
  std::unique_ptr<Tokenizer> tokenizer =
      Parse(ReadTokenizerFile(file, local_check), IsHubUrl(source) ? source : file);
  if (file.filename() != "tokenizer.json") return tokenizer;
  for (const std::string& name : CompanionNames()) {
    if (!IsReadable(file.parent_path() / name)) continue;
    std::string text = ReadTokenizerFile(file.parent_path() / name, local_check);
    // Many a folder has a config.json that is no model's.
    if (name != "config.json" || text.contains("\"model_type\""))
      tokenizer->companions_[name] = std::move(text);
  }
  return tokenizer;
}

void Tokenizer::Save(const fs::path& folder, std::string_view kept) const {
  for (const std::string& name : CompanionNames()) {
    if (name == kept) continue;
    if (companions_.contains(name)) {
      WriteStored(folder / name, companions_.at(name));
    } else if (IsReadable(folder / name)) {
      StoreOf(folder).Delete(folder / name);
    }
  }
  WriteStored(folder / "tokenizer.json", json_);
}

void Tokenizer::Encode(std::string_view text, std::vector<TokenId>& ids) const {
  if (TakesAnyBytes()) {
    for (const char byte : text) ids.push_back(static_cast<unsigned char>(byte));
    return;
  }
  while (const std::optional<char32_t> character = TakeCharacter(text)) {
    const auto found = characters_.find(*character);
    if (found == characters_.end()) throw UnknownText(ToUtf8(*character));
    ids.push_back(found->second);
  }
}

std::string Tokenizer::Decode(std::span<const TokenId> ids) const {
  std::string text;
  for (const TokenId id : ids) {
    if (id < tokens_.size()) text += TakesAnyBytes() ? std::string(1, static_cast<char>(id)) : tokens_[id];
  }
  return text;
}

std::optional<TokenId> Tokenizer::IdOf(std::string_view token) const {
  const auto found = std::ranges::find(tokens_, token);
  return found == tokens_.end() ? std::nullopt : std::optional(static_cast<TokenId>(found - tokens_.begin()));
}

}  // namespace swarmflow::training
