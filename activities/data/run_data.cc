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

void ExpectTokenizer(const std::vector<Source>& sources, const Tokenizer& tokenizer, std::int64_t vocab,
                     const PathCheck& check) {
  for (const Source& source : sources) {
    if (source.format != DataFormat::kTokens) continue;
    if (source.layout.offset == 0 && vocab > 1 << 16)
      throw InputError(
          "{} has no header, so its ids are taken to have 16 bits, too few for a vocabulary of {}; save them "
          "as .npy",
          source.path.string(), vocab);
    const std::string beside = TokenizerBeside(source.path);
    if (!StoreOf(beside).SizeOf(beside)) continue;
    if (check) check(beside);
    if (ReadStored(beside) != tokenizer.Json()) {
      throw InputError(
          "{} was made with another tokenizer than the one in use, so its ids mean other things; prepare all "
          "the data with one, and name that as the tokenizer. Its own is {}",
          source.path.string(), beside);
    }
  }
}

RunData::RunData(Config config, const std::string& origin, PathCheck check, Progress progress)
    : config_(std::move(config)), check_(std::move(check)), progress_(std::move(progress)) {
  DataConfig& data = config_.data;
  for (const auto& [path, sources] :
       {std::tie(data.path, training_), std::tie(data.validation_path, validation_)}) {
    if (path.empty()) continue;
    if (!config_.checkpoint.dir.empty() && IsFolder(path)) ExpectOutside(path, config_.checkpoint.dir);
    sources = FindSources(path, data.format, check_);
    if (!config_.checkpoint.dir.empty() && !InPlace(sources) &&
        fs::path(path).native().starts_with(RunInputs(config_.checkpoint.dir).native()))
      throw InputError("{} is where the run writes its own files; choose another checkpoint.dir", path);
  }
  if (IsFolder(data.path)) {
    const auto held_out = validation_ | std::views::transform(&Source::path) | std::ranges::to<std::set>();
    std::erase_if(training_, [&](const Source& source) { return held_out.contains(source.path); });
    if (training_.empty())
      throw InputError("all of {} is in data.validation_path, which leaves nothing to train on", data.path);
  }
  const auto is_text = [](const std::vector<Source>& sources) {
    return !sources.empty() && sources.front().format != DataFormat::kTokens;
  };
  const bool has_ids = !is_text(training_) || (!validation_.empty() && !is_text(validation_)) ||
                       IsFolder(config_.model.init_weights);
  if (data.tokenizer == "byte" && config_.model.vocab > 256 && has_ids &&
      (is_text(training_) || is_text(validation_)))
    throw InputError(
        "the text would be read as bytes, which is not what the ids of the model or of its other data mean; "
        "set data.tokenizer to their tokenizer.json");
  // Other data would number the characters differently from how the weights know them.
  if (!origin.empty() && data.tokenizer == "char")
    data.tokenizer = RunTokenizerPath(fs::path(origin).parent_path());
  if (check_ && NamesTokenizerFile(data))
    check_(IsFolder(data.tokenizer) ? RunTokenizerPath(data.tokenizer) : fs::path(data.tokenizer));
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
    ExpectTokenizer(reading.sources, *tokenizer, vocab, check_);
    if (InPlace(reading.sources)) {
      const v1::TokenFile file = TokenFileAt(reading.sources.front().path, reading.sources.front().layout);
      TokenReader(file, vocab).CheckBeginning();
      return file;
    }
    std::optional<TokenWriter> writer;
    if (write) writer.emplace(RunInputs(folder) / name, vocab);
    v1::TokenFile counted;
    counted.set_path(&reading == &training ? config_.data.path : config_.data.validation_path);
    reading.Tokens(*tokenizer, vocab, [&](std::span<const TokenId> ids) {
      counted.set_count(counted.count() + ids.size());
      if (writer) writer->Append(ids);
    });
    return writer ? TokenFileAt(RunInputs(folder) / name, writer->Commit()) : counted;
  };
  *run.mutable_tokens() = describe(training, "train.npy");
  *run.mutable_data() = run.tokens().fingerprint();
  if (!validation_.empty()) *run.mutable_validation() = describe(validation, "validation.npy");
  CheckLength(config_, run);
  if (write && config_.data.tokenizer != "byte") WriteStored(RunTokenizerPath(folder), tokenizer->Json());
}

}  // namespace swarmflow::training
