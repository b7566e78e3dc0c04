#include "activities/data/corpus.h"

#include "activities/data/reading.h"
#include "activities/storage/digest.h"
#include "activities/storage/errors.h"

namespace swarmflow::training {

TokenReader::TokenReader(v1::TokenFile file, std::int64_t vocab) : file_(std::move(file)), vocab_(vocab) {
  const std::uint64_t size = file_.fingerprint().size();
  if (!std::has_single_bit(file_.width()) || file_.width() > 8 || file_.offset() > size ||
      file_.count() > (size - file_.offset()) / file_.width())
    throw InputError("the run's description of {} does not fit the file", file_.path());
  Unchanged();
}

std::shared_ptr<Ranges> TokenReader::Unchanged() {
  const std::scoped_lock lock(mutex_);
  if (!opened_ || opened_->Touched()) {
    std::shared_ptr<Ranges> opened = OpenData(file_.path());
    ExpectUnchanged("the data file", file_.path(), file_.fingerprint(), *opened, DataFingerprintOf);
    opened_ = std::move(opened);
  }
  return opened_;
}

std::int64_t TokenReader::OffsetOf(std::int64_t index) const {
  return static_cast<std::int64_t>(file_.offset() + (index * file_.width()));
}

std::vector<std::int64_t> TokenReader::OffsetsOf(std::vector<std::int64_t> starts) const {
  for (std::int64_t& start : starts) start = OffsetOf(start);
  return starts;
}

std::int64_t TokenReader::Checked(std::uint64_t id, std::int64_t index) const {
  if (std::cmp_greater_equal(id, vocab_)) RefuseId(file_.path(), id, index, OffsetOf(index), vocab_);
  return static_cast<std::int64_t>(id);
}

TokenBatch TokenReader::Read(const std::vector<std::int64_t>& starts, std::int64_t length) {
  const std::string bytes = Unchanged()->Read(OffsetsOf(starts), length * file_.width());
  Unchanged();
  TokenBatch windows{std::ssize(starts), std::vector<std::int64_t>(bytes.size() / file_.width())};
  for (std::int64_t i = 0; i < std::ssize(windows.tokens); ++i)
    windows.tokens[i] = Checked(IdAt(bytes, i, file_.width()), starts[i / length] + (i % length));
  return windows;
}

void TokenReader::Expect(const std::vector<std::int64_t>& starts, std::int64_t length) {
  Unchanged()->Expect(OffsetsOf(starts), length * file_.width());
}

void TokenReader::CheckBeginning(const v1::TokenFile& file, std::int64_t vocab) {
  if (file.width() < 4 && vocab >= 1 << (8 * file.width())) return;
  const auto length =
      std::min<std::int64_t>(static_cast<std::int64_t>(file.count() * file.width()), 256 << 20);
  std::int64_t index = 0;
  ScanRange(*OpenData(file.path()), static_cast<std::int64_t>(file.offset()), length,
            [&](std::string_view ids) {
              for (std::int64_t i = 0; i < std::ssize(ids) / file.width(); ++i, ++index) {
                if (const std::uint64_t id = IdAt(ids, i, file.width()); std::cmp_greater_equal(id, vocab))
                  RefuseId(file.path(), id, index,
                           static_cast<std::int64_t>(file.offset() + (index * file.width())), vocab);
              }
            });
}

void CheckLength(const Config& config, const v1::RunIdentity& run) {
  const DataSplit split(config, run);
  const std::uint64_t count = run.tokens().count();
  const std::int64_t window = split.context + 1;
  if (split.training < window) {
    throw InputError(
        "the data {} is too short: {} of its {} tokens are for training, and one sample takes {}; use more "
        "data, or lower model.context",
        config.data.path, split.training, count, window);
  }
  if (split.windows > 0) return;
  if (run.has_validation()) {
    throw InputError(
        "the validation data {} is too short: it has {} tokens, and one sample takes {}; use more",
        config.data.validation_path, split.held_out, window);
  }
  if (config.data.validation_fraction > 0) {
    throw InputError(
        "the data {} is too short: {} of its {} tokens are held out for validation, and one sample takes {}; "
        "use more data, or set data.validation_fraction higher or to 0",
        config.data.path, split.held_out, count, window);
  }
}

Corpus::Corpus(Config config, const v1::RunIdentity& run)
    : config_(std::move(config)), split_(config_, run), training_(run.tokens(), config_.model.vocab) {
  if (run.has_validation()) validation_.emplace(run.validation(), config_.model.vocab);
  CheckLength(config_, run);
}

std::vector<std::int64_t> Corpus::TrainingStarts(std::int64_t step, std::int64_t microbatch,
                                                 std::uint32_t draw) const {
  KeyedRandom random = KeyedRandom(config_.seed, "samples").Branch(step);
  if (draw > 0) random = random.Branch(~std::uint64_t{draw});
  const std::int64_t rows = config_.batch.microbatch_size;
  const auto choices = static_cast<std::uint64_t>(split_.training - config_.model.context);
  std::vector<std::int64_t> starts(rows);
  for (std::int64_t row = 0; row < rows; ++row)
    starts[row] = static_cast<std::int64_t>(random.At((microbatch * rows) + row) % choices);
  return starts;
}

TokenBatch Corpus::TrainingBatch(std::int64_t step, std::int64_t microbatch, std::uint32_t draw) {
  const std::int64_t length = config_.model.context + 1;
  TokenBatch windows = training_.Read(TrainingStarts(step, microbatch, draw), length);
  training_.Expect(TrainingStarts(step + 1, microbatch, 0), length);
  return windows;
}

TokenBatch Corpus::ValidationBatch(std::int64_t batch) {
  const std::int64_t rows = config_.batch.microbatch_size;
  std::vector<std::int64_t> starts;
  for (std::int64_t window = batch * rows; window < std::min(split_.windows, (batch + 1) * rows); ++window) {
    starts.push_back(split_.WindowStart(window));
  }
  return (validation_ ? *validation_ : training_).Read(starts, config_.model.context + 1);
}

}  // namespace swarmflow::training
