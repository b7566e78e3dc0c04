#include "tests/fuzz/parsers.h"

#include <nlohmann/json.hpp>

#include "activities/data/token_file.h"
#include "activities/storage/errors.h"
#include "activities/storage/safetensors.h"

namespace swarmflow::test {
namespace {

using training::InputError;
using training::Tokenizer;

void Sound(bool condition, const char* what) {
  if (!condition) throw std::logic_error(what);
}

struct BytesInMemory final : training::Blob {
  explicit BytesInMemory(std::string_view given) : bytes(given) {}
  [[nodiscard]] std::string_view Bytes() const override { return bytes; }
  std::string_view bytes;
};

bool CheckSafetensors(std::string_view bytes) try {
  const training::SafetensorsFile file("file", std::make_unique<BytesInMemory>(bytes));
  for (const std::string& name : file.Index().Weights()) {
    const training::SafetensorsIndex::Entry& entry = file.Index().Entries().at(name);
    Sound(entry.start >= 0 && entry.start + entry.length <= std::ssize(bytes),
          "a tensor lies outside the file");
    Sound(entry.length == std::ranges::fold_left(entry.sizes, std::int64_t{4}, std::multiplies()),
          "a tensor does not fill its shape");
  }
  return true;
} catch (const InputError&) {
  return false;
}

bool CheckTokenFile(std::string_view bytes) try {
  const training::TokenLayout layout =
      training::ParseTokenFile("file", bytes.substr(0, training::kTokenHeaderBytes), std::ssize(bytes));
  Sound(layout.offset >= 0 && layout.count >= 0 &&
            layout.offset + (layout.count * layout.width) == std::ssize(bytes),
        "the ids do not fill the file");
  return true;
} catch (const InputError&) {
  return false;
}

bool CheckTokenizerFile(std::string_view bytes) try {
  const std::unique_ptr<Tokenizer> tokenizer = Tokenizer::Parse(std::string(bytes), "file");
  std::vector<training::TokenId> ids;
  if (tokenizer->Native()) tokenizer->Encode("aéa", ids);
  Sound(std::ranges::all_of(ids, [&](training::TokenId id) { return id < tokenizer->Size(); }),
        "an id is beyond the vocabulary");
  return true;
} catch (const InputError&) {
  return false;
} catch (const training::UnknownText&) {
  return true;
}

}  // namespace

std::string SampleBpe() {
  nlohmann::json file = nlohmann::json::parse(Tokenizer::OfBytes()->Json());
  file["pre_tokenizer"]["use_regex"] = true;
  file["model"]["merges"] = {"h e", "t he", "Ġ the", "Ġ Ġ", "Ċ Ċ"};
  file["model"]["vocab"].update({{"he", 256}, {"the", 257}, {"Ġthe", 258}, {"ĠĠ", 259}, {"ĊĊ", 260}});
  file["added_tokens"] = {{{"id", 261},
                           {"content", "<|endoftext|>"},
                           {"special", true},
                           {"normalized", false},
                           {"single_word", false},
                           {"lstrip", false},
                           {"rstrip", false}}};
  return file.dump();
}

std::string NpyFile(const std::string& type, const std::string& shape, std::string_view values) {
  const std::string header =
      std::format("{{'descr': '{}', 'fortran_order': False, 'shape': {}, }}\n", type, shape);
  return "\x93NUMPY" + std::string{1, 0, static_cast<char>(header.size()), 0} + header + std::string(values);
}

std::string LlmcFile(std::uint32_t magic, std::uint32_t version, std::uint32_t count,
                     std::string_view values) {
  const std::array<std::uint32_t, 256> header = {magic, version, count};
  return std::string(reinterpret_cast<const char*>(header.data()), sizeof header) + std::string(values);
}

std::vector<Parser> Parsers() {
  const std::string values(24, 'v');
  const std::string tensors = training::SafetensorsHeader({{"w", {2, 3}}, {"b", {6}}}) + values + values;

  return {{"safetensors", CheckSafetensors, {tensors}},
          {"tokens",
           CheckTokenFile,
           {NpyFile("<u2", "(12,)", values), NpyFile("<i4", "(2, 3)", values),
            LlmcFile(20240520, 1, 12, values)}},
          {"tokenizer", CheckTokenizerFile, {SampleBpe(), Tokenizer::OfCharacters({U'a', U'é'})->Json()}}};
}

}  // namespace swarmflow::test
