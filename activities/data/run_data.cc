#include "activities/data/run_data.h"

#include <absl/strings/ascii.h>

#include "activities/data/corpus.h"
#include "activities/data/weights_record.h"
#include "activities/storage/digest.h"
#include "activities/storage/errors.h"
#include "activities/storage/run_folder.h"
#include "activities/storage/sharing.h"
#include "training_sdk/config_json.h"

namespace swarmflow::training {
namespace {

// A local file that is sampled in place is copied too, up to this size, so that the run's folder can do
// without it.
constexpr std::int64_t kMaxSpareCopyBytes = 256 << 20;

// Computing the digest requires reading the whole file.
v1::TokenFile TokenFileAt(const fs::path& path, const TokenLayout& layout, bool with_digest = true) {
  v1::TokenFile file;
  file.set_path(path);
  file.set_offset(layout.offset);
  file.set_count(layout.count);
  file.set_width(layout.width);
  if (with_digest) *file.mutable_fingerprint() = DataFingerprintOf(path, *OpenData(path));
  return file;
}

bool HasSameSources(const DataConfig& left, const DataConfig& right) {
  return std::tie(left.path, left.validation_path, left.format, left.field) ==
         std::tie(right.path, right.validation_path, right.format, right.field);
}

// Returns a path that identifies the source, whatever names or links lead to it.
fs::path IdentityOf(const Source& source) {
  return IsObjectUrl(source.path) ? source.path : fs::canonical(source.path);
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

v1::TokenFile OwnCopy(const fs::path& checkpoint_dir, const char* name) {
  const fs::path path = RunInputs(checkpoint_dir) / name;
  return IsReadable(path) ? TokenFileAt(path, FindSources(path, DataFormat::kTokens).front().layout)
                          : v1::TokenFile();
}

std::unique_ptr<Tokenizer> RunTokenizer(const Config& config, const fs::path& checkpoint_dir) {
  if (config.data.tokenizer == "byte") {
    const std::string path = absl::AsciiStrToLower(config.data.path);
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
    if (!IsReadable(beside)) continue;
    if (check) check(beside);
    if (ReadStored(beside) != tokenizer.Json()) {
      throw InputError(
          "{} was made with another tokenizer than the one in use, so its ids mean other things; prepare all "
          "the data with one, and name that as the tokenizer. Its own is {}",
          source.path.string(), beside);
    }
  }
}

RunData::RunData(Config config, const Origin& origin, PathCheck check, Progress progress)
    : config_(std::move(config)), check_(std::move(check)), progress_(std::move(progress)) {
  if (!origin.folder.empty()) {
    TakeFromOrigin(origin);
  } else if (!config_.model.init_weights.empty()) {
    weights_tokenizer_ = RecordedTokenizer(config_.model.init_weights, check_).value_or("");
  }
  if (origin_inputs_.empty()) FindOriginalSources();
  if (const DataConfig& data = config_.data; check_ && NamesTokenizerFile(data))
    check_(IsFolder(data.tokenizer) ? fs::path(data.tokenizer) / "tokenizer.json" : fs::path(data.tokenizer));
}

void RunData::TakeFromOrigin(const Origin& origin) {
  const Checkpoint checkpoint = OpenOrigin(origin.folder, config_);
  const Config& theirs = checkpoint.GetConfig();
  const fs::path folder = fs::path(origin.folder).parent_path();
  DataConfig& data = config_.data;
  if (theirs.data.tokenizer == "byte") {
    weights_tokenizer_ = RunTokenizer(theirs, folder) ? "byte" : "";
  } else {
    // Prefer the origin run's saved tokenizer: the file that it came from may have changed, and a `char`
    // tokenizer built from other data would number the characters differently.
    const bool keeps = data.tokenizer == theirs.data.tokenizer || data.tokenizer == "char";
    const fs::path own = RunTokenizerPath(folder);
    if (check_) check_(own);
    if (IsReadable(own)) weights_tokenizer_ = own;
    if (keeps && weights_tokenizer_.empty())
      throw InputError(
          "{} is missing; copy it along with the checkpoint, or set data.tokenizer to a copy of it",
          own.string());
    if (keeps) data.tokenizer = own;
  }

  if (origin.reread_data || !HasSameSources(theirs.data, data)) return;
  const std::optional<v1::RunIdentity> owner = RunFolder(folder).Owner();
  origin_data_ = checkpoint.Data();
  // The manifests of release 0.1 have no data fingerprint, so take it from the folder's owner.
  if (!origin_data_ && owner && owner->data().size() > 0 &&
      nlohmann::json::parse(owner->config())["data"]["path"] == theirs.data.path)
    origin_data_ = owner->data();
  // A later run may have taken the folder over, with other data.
  const fs::path inputs = RunInputs(folder);
  if (!origin_data_ || !owner || !IsSame(*origin_data_, owner->data()) ||
      !IsReadable(inputs / kTrainingCopy) ||
      (!data.validation_path.empty() && !IsReadable(inputs / kValidationCopy)))
    return;
  origin_inputs_ = inputs;
  training_ = FindSources(inputs / kTrainingCopy, DataFormat::kTokens, check_);
  if (!data.validation_path.empty())
    validation_ = FindSources(inputs / kValidationCopy, DataFormat::kTokens, check_);
}

void RunData::FindOriginalSources() {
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
  const auto held_out = validation_ | std::views::transform(IdentityOf) | std::ranges::to<std::set>();
  std::erase_if(training_, [&](const Source& source) { return held_out.contains(IdentityOf(source)); });
  if (training_.empty()) {
    throw InputError(
        "all of {} is in data.validation_path, so nothing would be held out; name other files there, or "
        "leave it "
        "out and use data.validation_fraction",
        data.path);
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
}

void RunData::CheckTokenizer() const {
  if (config_.data.tokenizer != "char") CheckTokenizer(*MakeTokenizer(config_.data.tokenizer, {}));
}

void RunData::CheckTokenizer(const Tokenizer& tokenizer) const {
  // Token files that name no tokenizer may have come from any tokenizer.
  const bool unknown = config_.data.tokenizer == "byte" && training_.front().format == DataFormat::kTokens &&
                       origin_inputs_.empty();
  if (weights_tokenizer_.empty() || unknown) return;
  std::unique_ptr<Tokenizer> theirs;
  try {
    theirs = MakeTokenizer(weights_tokenizer_, {});
  } catch (const InputError&) {
    return;  // The weights' tokenizer is of a kind that we cannot read, so there is nothing to compare.
  }
  if (tokenizer.Extends(*theirs)) return;
  throw InputError(
      "the weights were trained with another tokenizer than {}, so its ids would mean other things to them; "
      "set data.tokenizer to {}",
      config_.data.tokenizer, weights_tokenizer_);
}

bool RunData::InPlace(const std::vector<Source>& sources) const {
  if (sources.size() != 1) return sources.empty();
  if (!origin_inputs_.empty()) return KeepsInputs();
  const DataFormat format = sources.front().format;
  return format == DataFormat::kTokens || (format == DataFormat::kText && config_.data.tokenizer == "byte");
}

v1::TokenFile RunData::Describe(const Reading& reading, Tokenizer& tokenizer, const char* name,
                                bool write) const {
  const std::int64_t vocab = config_.model.vocab;
  const fs::path copy = RunInputs(config_.checkpoint.dir) / name;
  const Source& first = reading.sources.front();
  const bool in_place = InPlace(reading.sources);
  ExpectTokenizer(reading.sources, tokenizer, vocab, check_);
  v1::TokenFile file;
  if (in_place) {
    file = TokenFileAt(first.path, first.layout, /*with_digest=*/write || origin_data_);
    TokenReader::CheckBeginning(file, vocab);
    if (!write || first.path == copy) return file;
    if (IsObjectUrl(first.path) || first.size > kMaxSpareCopyBytes) {
      if (IsReadable(copy)) StoreOf(copy).Delete(copy);  // An earlier owner of the folder left this copy.
      return file;
    }
  }
  std::optional<TokenWriter> writer;
  if (write) writer.emplace(copy, vocab, /*mode=*/0600);
  std::uint64_t count = 0;
  // A text's bytes are copied as the ids that they are, whatever the vocabulary.
  std::vector<Source> sources = reading.sources;
  if (in_place) sources.front().format = DataFormat::kTokens;
  Reading{sources, reading.field, reading.progress}.Tokens(tokenizer, vocab,
                                                           [&](std::span<const TokenId> ids) {
                                                             count += ids.size();
                                                             if (writer) writer->Append(ids);
                                                           });
  if (!writer) {
    file.set_count(count);
    return file;
  }
  const TokenLayout layout = writer->Commit();
  ShareLikeSources(copy, sources | std::views::transform(&Source::path) | std::ranges::to<std::vector>());
  return in_place ? file : TokenFileAt(copy, layout);
}

void RunData::Describe(v1::RunIdentity& run, bool write) const {
  const Reading training{training_, config_.data.field, progress_};
  const Reading validation{validation_, config_.data.field, progress_};
  const std::unique_ptr<Tokenizer> tokenizer = MakeTokenizer(config_.data.tokenizer, {training, validation});
  CheckTokenizer(*tokenizer);
  *run.mutable_tokens() = Describe(training, *tokenizer, kTrainingCopy, write);
  *run.mutable_data() = origin_inputs_.empty() ? run.tokens().fingerprint() : origin_data_.value();
  if (origin_data_ && run.data().size() > 0 && !IsSame(*origin_data_, run.data())) {
    throw InputError(
        "{} has changed since the checkpoint was trained on it; put the original back, or name it with "
        "--data to go on with it as it is",
        config_.data.path);
  }
  if (!validation_.empty())
    *run.mutable_validation() = Describe(validation, *tokenizer, kValidationCopy, write);
  CheckLength(config_, run);
  if (write && config_.data.tokenizer != "byte")
    WriteStored(RunTokenizerPath(config_.checkpoint.dir), tokenizer->Json());
}

}  // namespace swarmflow::training
