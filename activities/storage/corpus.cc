#include "activities/storage/corpus.h"

#include "activities/storage/digest.h"
#include "activities/storage/errors.h"

namespace swarmflow::training {

Corpus::Corpus(Config config, const v1::Fingerprint* expected)
    : config_(std::move(config)), file_(Open()), fingerprint_(file_->Fingerprint()) {
  if (expected != nullptr) ExpectUnchanged("the data file", config_.data.path, *expected, fingerprint_);
  CheckLength();
}

std::shared_ptr<Ranges> Corpus::Open() const {
  try {
    return StoreOf(config_.data.path).OpenRanges(config_.data.path);
  } catch (const std::system_error& error) {
    if (IsObjectUrl(config_.data.path)) throw;
    throw InputError("cannot read the data file {}: {}; data.path or --data must name a regular file",
                     config_.data.path, error.code().message());
  }
}

std::shared_ptr<Ranges> Corpus::Unchanged() {
  const std::scoped_lock lock(mutex_);
  if (file_->Touched()) {
    std::shared_ptr<Ranges> file = Open();
    ExpectUnchanged("the data file", config_.data.path, fingerprint_, file->Fingerprint());
    file_ = std::move(file);
  }
  return file_;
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

void Corpus::CheckVocabulary() {
  constexpr std::int64_t kPiece = 4 << 20;
  const auto size = std::min<std::int64_t>(static_cast<std::int64_t>(fingerprint_.size()), 64 * kPiece);
  for (std::int64_t start = 0; config_.model.vocab < 256 && start < size; start += kPiece)
    Read({start}, std::min(kPiece, size - start));
}

Windows Corpus::Read(const std::vector<std::int64_t>& starts, std::int64_t length) {
  const std::string bytes = Unchanged()->Read(starts, length);
  Unchanged();
  Windows windows{.rows = std::ssize(starts)};
  windows.tokens.reserve(bytes.size());
  for (std::int64_t i = 0; i < std::ssize(bytes); ++i) {
    const std::int64_t token = windows.tokens.emplace_back(static_cast<unsigned char>(bytes[i]));
    if (token < config_.model.vocab) continue;
    throw InputError("the data file {} has byte value {} at offset {}, and model.vocab is {}; set it to 256",
                     config_.data.path, token, starts[i / length] + (i % length), config_.model.vocab);
  }
  return windows;
}

std::vector<std::int64_t> Corpus::TrainingStarts(std::int64_t step, std::int64_t microbatch,
                                                 std::uint32_t draw) const {
  KeyedRandom random = KeyedRandom(config_.seed, "samples").Branch(step);
  if (draw > 0) random = random.Branch(~std::uint64_t{draw});
  const std::int64_t rows = config_.batch.microbatch_size;
  const auto choices = static_cast<std::uint64_t>(Split().training - config_.model.context);
  std::vector<std::int64_t> starts(rows);
  for (std::int64_t row = 0; row < rows; ++row)
    starts[row] = static_cast<std::int64_t>(random.At((microbatch * rows) + row) % choices);
  return starts;
}

Windows Corpus::TrainingBatch(std::int64_t step, std::int64_t microbatch, std::uint32_t draw) {
  const std::int64_t length = config_.model.context + 1;
  Windows windows = Read(TrainingStarts(step, microbatch, draw), length);
  Unchanged()->Expect(TrainingStarts(step + 1, microbatch, 0), length);
  return windows;
}

Windows Corpus::ValidationBatch(std::int64_t batch) {
  const DataSplit split = Split();
  const std::int64_t rows = config_.batch.microbatch_size;
  std::vector<std::int64_t> starts;
  for (std::int64_t window = batch * rows; window < std::min(split.windows, (batch + 1) * rows); ++window) {
    starts.push_back(split.WindowStart(window));
  }
  return Read(starts, config_.model.context + 1);
}

}  // namespace swarmflow::training
