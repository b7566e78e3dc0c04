#include "activities/data/run_data.h"

#include <absl/strings/ascii.h>

#include "activities/data/corpus.h"
#include "activities/data/example_file.h"
#include "activities/data/weights_record.h"
#include "activities/storage/digest.h"
#include "activities/storage/errors.h"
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
  return std::tie(left.path, left.validation_path, left.format, left.field, left.exclude) ==
         std::tie(right.path, right.validation_path, right.format, right.field, right.exclude);
}

bool MakesSameRows(const Config& left, const Config& right) {
  return left.model.context == right.model.context && left.data.loss_on == right.data.loss_on &&
         left.data.packing.value_or(false) == right.data.packing.value_or(false);
}

std::vector<fs::path> PathsIn(const std::vector<Source>& sources) {
  return sources | std::views::transform(&Source::path) | std::ranges::to<std::vector>();
}

// Cuts the documents to rows. If no whole ones could be held out, their last pieces are.
void MakeExamples(const Config& config, std::vector<SpooledItem>& training,
                  std::vector<SpooledItem>& held_out, const DataCounts& counts) {
  const DataConfig& data = config.data;
  for (std::vector<SpooledItem>* items : {&training, &held_out}) CutDocuments(*items, config.model.context);
  if (training.empty()) {
    throw InputError(
        "the data {} has nothing to train on{}", data.path,
        counts.dropped > 0
            ? ", since no example has an answer within model.context; raise that, or set data.loss_on to all"
        : counts.empty > 0 ? ", since its records or their answers are empty; fill them in"
                           : "; give more");
  }
  if (!held_out.empty() || (data.validation_path.empty() && data.validation_fraction == 0)) return;
  if (!data.validation_path.empty())
    throw InputError("the validation data {} has nothing to validate on; give more", data.validation_path);
  if (training.size() == 1)
    throw InputError(
        "the data {} is too short to hold any out; use more data, or set data.validation_fraction to 0",
        data.path);
  const auto count = std::max<std::size_t>(
      static_cast<std::size_t>(data.validation_fraction * static_cast<double>(training.size())), 1);
  held_out.assign(training.end() - static_cast<std::ptrdiff_t>(count), training.end());
  training.resize(training.size() - count);
}

// Returns a path that identifies the source, whatever names or links lead to it.
fs::path IdentityOf(const Source& source) {
  return IsObjectUrl(source.path) ? source.path : fs::canonical(source.path);
}

}  // namespace

std::unique_ptr<Tokenizer> MakeTokenizer(const std::string& name, const std::vector<Reading>& readings,
                                         const PathCheck& check) {
  if (name == "byte") return Tokenizer::OfBytes();
  if (name != "char") return Tokenizer::Read(name, check);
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

bool HasOwnData(const fs::path& checkpoint_dir) {
  return IsReadable(RunInputs(checkpoint_dir) / kTrainingCopy) ||
         IsReadable(RunInputs(checkpoint_dir) / kTrainingExamples);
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

  first_epoch_step_ = checkpoint.Step();
  const fs::path inputs = RunInputs(folder);
  const bool had_examples = origin_had_examples_ = checkpoint.FirstEpochStep().has_value();
  // Documents that were held out are not in the copy of the training data.
  const bool held_out =
      data.validation_path.empty() && (had_examples || IsReadable(inputs / kValidationCopy));
  if (origin.reread_data || !HasSameSources(theirs.data, data) ||
      (had_examples && !MakesSameRows(theirs, config_)) ||
      (held_out && theirs.data.validation_fraction != data.validation_fraction))
    return;
  if (had_examples && theirs.seed == config_.seed && theirs.TokensPerStep() == config_.TokensPerStep())
    first_epoch_step_ = checkpoint.FirstEpochStep().value_or(0);
  const std::optional<v1::RunIdentity> owner = RunFolder(folder).Owner();
  origin_data_ = checkpoint.Data();
  // The manifests of release 0.1 have no data fingerprint, so take it from the folder's owner.
  if (!origin_data_ && owner && owner->data().size() > 0 &&
      nlohmann::json::parse(owner->config())["data"]["path"] == theirs.data.path)
    origin_data_ = owner->data();
  // A later run may have taken the folder over, with other data.
  const bool validates = held_out ? data.validation_fraction > 0 : !data.validation_path.empty();
  if (!origin_data_ || !owner || !IsSame(*origin_data_, owner->data()) ||
      !IsReadable(inputs / (had_examples ? kTrainingExamples : kTrainingCopy)) ||
      (validates && !IsReadable(inputs / (had_examples ? kValidationExamples : kValidationCopy))))
    return;
  origin_inputs_ = inputs;
  if (had_examples) return;
  training_ = FindSources(inputs / kTrainingCopy, DataFormat::kTokens, check_);
  if (validates) validation_ = FindSources(inputs / kValidationCopy, DataFormat::kTokens, check_);
}

void RunData::FindOriginalSources() {
  DataConfig& data = config_.data;
  for (const auto& [path, sources] :
       {std::tie(data.path, training_), std::tie(data.validation_path, validation_)}) {
    if (path.empty()) continue;
    if (!config_.checkpoint.dir.empty() && IsFolder(path)) ExpectOutside(path, config_.checkpoint.dir);
    sources = FindSources(path, data.format, check_, {data.exclude});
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
                       IsHubUrl(config_.model.init_weights) || IsFolder(config_.model.init_weights);
  if (data.tokenizer == "byte" && config_.model.vocab > 256 && has_ids &&
      (is_text(training_) || is_text(validation_)))
    throw InputError(
        "the text would be read as bytes, which is not what the ids of the model or of its other data mean; "
        "set data.tokenizer to their tokenizer.json");
}

void RunData::CheckTokenizer() const {
  if (config_.data.tokenizer != "char") CheckTokenizer(*MakeTokenizer(config_.data.tokenizer, {}, check_));
}

void RunData::CheckTokenizer(const Tokenizer& tokenizer) const {
  // Token files that name no tokenizer may have come from any tokenizer.
  const bool unknown = config_.data.tokenizer == "byte" && origin_inputs_.empty() &&
                       training_.front().format == DataFormat::kTokens;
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
  return sources.front().IsPlain() && (format == DataFormat::kTokens || config_.data.tokenizer == "byte");
}

bool RunData::NeedsSpool() const {
  const bool holds_out_documents = training_.size() > 1 && training_.front().format != DataFormat::kTokens &&
                                   validation_.empty() && config_.data.validation_fraction > 0;
  return WantsExamples() || holds_out_documents || !std::ranges::all_of(training_, &Source::IsPlain) ||
         !std::ranges::all_of(validation_, &Source::IsPlain);
}

Reading RunData::ReadingOf(const std::vector<Source>& sources) const {
  return {sources, config_.data.field, progress_, config_.model.context, config_.data.loss_on};
}

v1::TokenFile RunData::Describe(const Reading& reading, const Tokenizer& tokenizer, const char* name,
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
  ShareLikeSources(copy, PathsIn(sources));
  return in_place ? file : TokenFileAt(copy, layout);
}

DataCounts RunData::Convert(v1::RunIdentity& run, const Tokenizer& tokenizer, bool write) const {
  const fs::path inputs = RunInputs(config_.checkpoint.dir);
  const std::int64_t vocab = config_.model.vocab;
  for (const std::vector<Source>* sources : {&training_, &validation_})
    ExpectTokenizer(*sources, tokenizer, vocab, check_);
  Spool spool(!write ? fs::path() : IsObjectUrl(inputs) ? fs::temp_directory_path() : inputs);
  DataCounts counts;
  DataCounts other;
  std::vector<SpooledItem> training = spool.Add(ReadingOf(training_), tokenizer, vocab, counts);
  std::vector<SpooledItem> held_out = validation_.empty()
                                          ? HoldOut(config_, training)
                                          : spool.Add(ReadingOf(validation_), tokenizer, vocab, other);
  const bool as_examples = WantsExamples() || counts.examples + counts.dropped + other.examples > 0;
  if (as_examples) MakeExamples(config_, training, held_out, counts);

  const auto save = [&](std::vector<SpooledItem> items, bool validates) {
    const fs::path copy = inputs / (as_examples ? (validates ? kValidationExamples : kTrainingExamples)
                                                : (validates ? kValidationCopy : kTrainingCopy));
    v1::TokenFile file;
    if (as_examples) {
      const std::int64_t most = validates ? config_.eval.max_tokens : INT64_MAX;
      const RowLayout layout(config_, std::move(items), /*shuffled=*/validates);
      if (!write) return layout.Measure(most);
      layout.Write(spool, copy);
      file = DescribeExamples(copy, most);
    } else {
      file.set_count(TokensIn(items));
      if (!write) return file;
      TokenWriter writer(copy, vocab, /*mode=*/0600);
      for (const SpooledItem& item : items)
        spool.Read(item, [&](std::span<TokenId> ids) { writer.Append(ids); });
      file = TokenFileAt(copy, writer.Commit());
    }
    ShareLikeSources(copy, PathsIn(validates && !validation_.empty() ? validation_ : training_));
    return file;
  };
  *run.mutable_tokens() = save(std::move(training), /*validates=*/false);
  if (!held_out.empty() || !validation_.empty())
    *run.mutable_validation() = save(std::move(held_out), /*validates=*/true);
  return counts;
}

void RunData::CopyOriginExamples(v1::RunIdentity& run, bool write) const {
  const auto take = [&](const char* name, std::int64_t max_tokens) {
    const fs::path original = origin_inputs_ / name;
    const fs::path copy = RunInputs(config_.checkpoint.dir) / name;
    if (check_) check_(original);
    if (!write || KeepsInputs()) return DescribeExamples(original, max_tokens);
    const std::unique_ptr<Ranges> file = OpenData(original);
    WritePrivate(copy, [&](const auto& append) { ScanRange(*file, 0, file->Size(), append); });
    ShareLikeSources(copy, {original});
    return DescribeExamples(copy, max_tokens);
  };
  *run.mutable_tokens() = take(kTrainingExamples, INT64_MAX);
  if (config_.data.validation_fraction > 0 || !config_.data.validation_path.empty())
    *run.mutable_validation() = take(kValidationExamples, config_.eval.max_tokens);
}

// An earlier owner of the folder may have left them, and a later run would take them for this one's.
void RunData::DeleteUnusedCopies(const v1::RunIdentity& run) const {
  const bool examples = run.tokens().rows() > 0;
  const bool validates = run.has_validation();
  for (const auto& [name, used] : {std::pair(kTrainingCopy, !examples),
                                   {kValidationCopy, !examples && validates},
                                   {kTrainingExamples, examples},
                                   {kValidationExamples, examples && validates}}) {
    const fs::path copy = RunInputs(config_.checkpoint.dir) / name;
    const bool is_source = std::ranges::contains(training_, copy, &Source::path) ||
                           std::ranges::contains(validation_, copy, &Source::path);
    if (!used && !is_source && IsReadable(copy)) StoreOf(copy).Delete(copy);
  }
}

DataCounts RunData::Describe(v1::RunIdentity& run, bool write) const {
  const Reading training = ReadingOf(training_);
  const Reading validation = ReadingOf(validation_);
  const std::unique_ptr<Tokenizer> tokenizer =
      MakeTokenizer(config_.data.tokenizer, {training, validation}, check_);
  CheckTokenizer(*tokenizer);
  DataCounts counts;
  if (ReusesExamples()) {
    CopyOriginExamples(run, write);
  } else if (NeedsSpool()) {
    counts = Convert(run, *tokenizer, write);
  } else {
    *run.mutable_tokens() = Describe(training, *tokenizer, kTrainingCopy, write);
    if (!validation_.empty())
      *run.mutable_validation() = Describe(validation, *tokenizer, kValidationCopy, write);
  }
  if (run.tokens().rows() > 0) run.set_first_epoch_step(first_epoch_step_);
  *run.mutable_data() = origin_inputs_.empty() ? run.tokens().fingerprint() : origin_data_.value();
  // The origin sampled the source where it lay, and this run cuts it into rows.
  const bool is_recast =
      origin_data_ && origin_inputs_.empty() && !origin_had_examples_ && run.tokens().rows() > 0;
  const v1::Fingerprint now =
      is_recast ? DataFingerprintOf(training_.front().path, *OpenData(training_.front().path)) : run.data();
  if (origin_data_ && now.size() > 0 && !IsSame(*origin_data_, now)) {
    throw InputError(
        "{} has changed since the checkpoint was trained on it; put the original back, or name it with "
        "--data to go on with it as it is",
        config_.data.path);
  }
  CheckLength(config_, run);
  if (!write) return counts;
  DeleteUnusedCopies(run);
  if (config_.data.tokenizer != "byte") tokenizer->Save(RunInputs(config_.checkpoint.dir));
  return counts;
}

}  // namespace swarmflow::training
