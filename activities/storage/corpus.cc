#include "activities/storage/corpus.h"

#include "activities/storage/digest.h"
#include "activities/storage/errors.h"

namespace swarmflow::training {

Corpus::Corpus(Config config, const v1::Fingerprint* expected) : config_(std::move(config)) {
  Open(expected);
  CheckLength();
}

void Corpus::Open(const v1::Fingerprint* expected) {
  std::unique_ptr<MappedFile> file;
  try {
    file = std::make_unique<MappedFile>(config_.data.path);
  } catch (const std::system_error& error) {
    throw InputError("cannot read the data file {}: {}; data.path or --data must name a regular file",
                     config_.data.path, error.code().message());
  }
  const v1::Fingerprint found = FingerprintOf(file->Bytes());
  if (expected != nullptr) ExpectUnchanged("the data file", config_.data.path, *expected, found);
  file_ = std::move(file);
  fingerprint_ = found;
}

void Corpus::CheckLength() const {
  const std::string& path = config_.data.path;
  if (fingerprint_.size() == 0) throw InputError("the data file {} is empty; give one with text in it", path);
  const DataSplit split = Split();
  const std::int64_t window = split.context + 1;
  if (split.training < window) {
    throw InputError(
        "the data file {} is too short: {} of its {} bytes are for training, and one sample takes {}; use "
        "more "
        "data, or lower model.context",
        path, split.training, fingerprint_.size(), window);
  }
  if (config_.data.validation_fraction > 0 && split.windows == 0) {
    throw InputError(
        "the data file {} is too short: {} of its {} bytes are held out for validation, and one sample takes "
        "{}; "
        "use more data, or set data.validation_fraction higher or to 0",
        path, split.held_out, fingerprint_.size(), window);
  }
}

void Corpus::CheckTokens(std::size_t start, std::size_t count) const {
  if (config_.model.vocab > 255) return;
  for (std::size_t offset = start; offset < start + count; ++offset) {
    const auto token = static_cast<unsigned char>(file_->Bytes()[offset]);
    if (token < config_.model.vocab) continue;
    throw InputError("the data file {} has byte value {} at offset {}, and model.vocab is {}; set it to 256",
                     config_.data.path, int{token}, offset, config_.model.vocab);
  }
}

Windows Corpus::Read(const std::vector<std::int64_t>& starts) {
  // A mapping shows writes to its file, and reading past a new end would kill the process.
  if (file_->Modified()) Open(&fingerprint_);
  const std::size_t length = config_.model.context + 1;
  Windows windows{.rows = std::ssize(starts)};
  for (const std::int64_t start : starts) {
    CheckTokens(start, length);
    for (const char byte : file_->Bytes().substr(start, length))
      windows.tokens.push_back(static_cast<unsigned char>(byte));
  }
  if (file_->Modified()) Open(&fingerprint_);
  return windows;
}

Windows Corpus::TrainingBatch(std::int64_t step, std::int64_t microbatch) {
  const KeyedRandom random = KeyedRandom(config_.seed, "samples").Branch(step);
  const std::int64_t rows = config_.batch.microbatch_size;
  const auto choices = static_cast<std::uint64_t>(Split().training - config_.model.context);
  std::vector<std::int64_t> starts(rows);
  for (std::int64_t row = 0; row < rows; ++row)
    starts[row] = static_cast<std::int64_t>(random.At((microbatch * rows) + row) % choices);
  return Read(starts);
}

Windows Corpus::ValidationBatch(std::int64_t batch) {
  const DataSplit split = Split();
  const std::int64_t rows = config_.batch.microbatch_size;
  std::vector<std::int64_t> starts;
  for (std::int64_t window = batch * rows; window < std::min(split.windows, (batch + 1) * rows); ++window) {
    starts.push_back(split.WindowStart(window));
  }
  return Read(starts);
}

}  // namespace swarmflow::training
