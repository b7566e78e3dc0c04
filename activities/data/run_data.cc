#include "activities/data/run_data.h"

#include "activities/data/corpus.h"
#include "activities/storage/errors.h"
#include "common/text.h"
#include "workflows/config_json.h"

namespace swarmflow::training {
namespace {

v1::TokenFile TokenFileAt(const fs::path& path, const TokenLayout& layout) {
  v1::TokenFile file;
  file.set_path(path);
  file.set_offset(layout.offset);
  file.set_count(layout.count);
  file.set_width(layout.width);
  *file.mutable_fingerprint() = OpenData(path)->Fingerprint();
  return file;
}

}  // namespace

std::unique_ptr<Tokenizer> MakeTokenizer(const std::string& name, const std::vector<Reading>& readings) {
  if (name == "byte") return Tokenizer::OfBytes();
  if (name != "char") return Tokenizer::Read(name);
  std::set<char32_t> characters;
  for (const Reading& reading : readings) {
    if (!reading.sources.empty() && reading.sources.front().format == DataFormat::kTokens)
      throw InputError(
          "{} holds ids, which have no characters to count; name the tokenizer.json that made them, or none",
          reading.sources.front().path.string());
    reading.Characters(characters);
  }
  return Tokenizer::OfCharacters(characters);
}

std::unique_ptr<Tokenizer> RunTokenizer(const Config& config, const fs::path& checkpoint_dir) {
  if (config.data.tokenizer == "byte") {
    const std::string path = Lowercase(config.data.path);
    const bool ids =
        config.data.format == DataFormat::kTokens ||
        (config.data.format == DataFormat::kAuto && (path.ends_with(".bin") || path.ends_with(".npy")));
    return ids && config.model.vocab != 256 ? nullptr : Tokenizer::OfBytes();
  }
  const fs::path file = RunTokenizerPath(checkpoint_dir);
  if (!StoreOf(file).SizeOf(file))
    throw InputError("{} is missing; copy it along with the checkpoints, or give --tokenizer", file.string());
  return Tokenizer::Read(file);
}

RunData::RunData(Config config, const std::string& origin, const PathCheck& check, Progress progress)
    : config_(std::move(config)), progress_(std::move(progress)) {
  DataConfig& data = config_.data;
  for (const auto& [path, sources] :
       {std::tie(data.path, training_), std::tie(data.validation_path, validation_)}) {
    if (path.empty()) continue;
    if (!config_.checkpoint.dir.empty() && IsFolder(path)) ExpectOutside(path, config_.checkpoint.dir);
    sources = FindSources(path, data.format, check);
  }
  // Other data would number the characters differently from how the weights know them.
  if (!origin.empty() && data.tokenizer == "char")
    data.tokenizer = RunTokenizerPath(fs::path(origin).parent_path());
  if (check && NamesTokenizerFile(data))
    check(IsFolder(data.tokenizer) ? RunTokenizerPath(data.tokenizer) : fs::path(data.tokenizer));
}

bool RunData::InPlace(const std::vector<Source>& sources) const {
  if (sources.size() != 1) return sources.empty();
  const DataFormat format = sources.front().format;
  return format == DataFormat::kTokens || (format == DataFormat::kText && config_.data.tokenizer == "byte");
}

void RunData::Describe(v1::RunIdentity& run, bool write) const {
  const fs::path folder = config_.checkpoint.dir;
  const std::int64_t vocab = config_.model.vocab;
  const Reading training{training_, config_.data.field, progress_};
  const Reading validation{validation_, config_.data.field, progress_};
  const std::unique_ptr<Tokenizer> tokenizer = MakeTokenizer(config_.data.tokenizer, {training, validation});
  const auto describe = [&](const Reading& reading, const char* name) {
    if (InPlace(reading.sources)) {
      const v1::TokenFile file = TokenFileAt(reading.sources.front().path, reading.sources.front().layout);
      TokenReader(file, vocab).CheckBeginning();
      return file;
    }
    std::optional<TokenWriter> writer;
    if (write) writer.emplace(folder / "data" / name, vocab);
    v1::TokenFile counted;
    counted.set_path(&reading == &training ? config_.data.path : config_.data.validation_path);
    reading.Tokens(*tokenizer, vocab, [&](std::span<const TokenId> ids) {
      counted.set_count(counted.count() + ids.size());
      if (writer) writer->Append(ids);
    });
    return writer ? TokenFileAt(folder / "data" / name, writer->Commit()) : counted;
  };
  *run.mutable_tokens() = describe(training, "train.npy");
  *run.mutable_data() = run.tokens().fingerprint();
  if (!validation_.empty()) *run.mutable_validation() = describe(validation, "validation.npy");
  CheckLength(config_, run);
  if (write && config_.data.tokenizer != "byte") WriteStored(RunTokenizerPath(folder), tokenizer->Json());
}

}  // namespace swarmflow::training
