#include "activities/data/corpus.h"

#include "activities/data/data_program.h"
#include "activities/data/reading.h"
#include "activities/storage/digest.h"
#include "activities/storage/errors.h"

namespace swarmflow::training {
namespace {

// Rows of examples are padded to a multiple of this, so that a backend that compiles for each length meets
// few.
constexpr std::int64_t kPadding = 32;

}  // namespace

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

std::array<RowEntry, 2> TokenReader::BoundsOf(std::uint64_t row) {
  std::array<RowEntry, 2> bounds;
  const std::array start = {static_cast<std::int64_t>(kExampleHeaderBytes + (sizeof(RowEntry) * row))};
  if (std::cmp_greater(start[0] + sizeof bounds, file_.offset()))
    throw InputError("{} has no row {}", file_.path(), row);
  std::memcpy(bounds.data(), Unchanged()->Read(start, sizeof bounds).data(), sizeof bounds);
  return bounds;
}

std::uint64_t TokenReader::TargetsIn(std::uint64_t row) {
  const auto [first, end] = BoundsOf(row);
  return end.targets - first.targets;
}

std::vector<TokenId> TokenReader::Row(std::uint64_t row, std::int64_t context) {
  const auto [first, end] = BoundsOf(row);
  if (first.words >= end.words || end.words > file_.count() ||
      std::cmp_greater(end.words - first.words, context + 1))
    throw InputError("row {} of {} is damaged; put the original back", row, file_.path());
  std::vector<TokenId> words(end.words - first.words);
  const auto start = static_cast<std::int64_t>(first.words);
  const std::string bytes = Unchanged()->Read(std::array{OffsetOf(start)}, std::ssize(words) * file_.width());
  Unchanged();
  std::memcpy(words.data(), bytes.data(), sizeof(TokenId) * words.size());
  for (std::int64_t index = start; const TokenId word : words) std::ignore = Checked(word & kIdBits, index++);
  return words;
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
  if (run.tokens().rows() > 0) return;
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
    : first_epoch_step_(run.first_epoch_step()),
      config_(std::move(config)),
      split_(config_, run),
      training_(run.tokens(), config_.model.vocab) {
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

std::vector<std::uint64_t> Corpus::RowsOf(std::int64_t step, std::uint32_t draw) const {
  const std::int64_t size = config_.RowsPerStep();
  const auto [epoch, within] = std::div(step - first_epoch_step_, split_.steps_per_epoch);
  KeyedRandom random = KeyedRandom(config_.seed, "epochs").Branch(epoch);
  if (draw > 0) random = random.Branch(~std::uint64_t{draw});
  std::vector<std::uint64_t> rows;
  for (std::int64_t place = within * size; place < std::min((within + 1) * size, split_.samples); ++place)
    rows.push_back(random.Permute(place, split_.samples));
  return rows;
}

TokenBatch Corpus::ExampleBatch(TokenReader& reader, std::span<const std::uint64_t> rows, std::int64_t count,
                                float weight) const {
  std::vector<std::vector<TokenId>> read;
  std::int64_t longest = 1;
  bool packed = false;
  for (const std::uint64_t row : rows) {
    const std::vector<TokenId>& words = read.emplace_back(reader.Row(row, config_.model.context));
    longest = std::max(longest, std::ssize(words) - 1);
    packed = packed ||
             std::ranges::count_if(words, [](TokenId word) { return (word & kFirstOfExample) != 0; }) > 1;
  }
  read.resize(count);
  const std::int64_t time = std::min((longest + kPadding - 1) / kPadding * kPadding, config_.model.context);
  TokenBatch batch{.rows = count};
  for (std::vector<TokenId>& words : read) {
    words.resize(time + 1, kFirstOfExample);
    for (const TokenId word : words) batch.tokens.push_back(word & kIdBits);
    for (std::int64_t i = 0; i < time; ++i) {
      batch.weights.push_back(words[i + 1] >= kTarget ? weight : 0);
      if (packed)
        batch.positions.push_back(i == 0 || (words[i] & kFirstOfExample) != 0 ? 0
                                                                              : batch.positions.back() + 1);
    }
  }
  return batch;
}

TokenBatch Corpus::TrainingBatch(std::int64_t step, std::int64_t microbatch, std::uint32_t draw) {
  if (split_.samples > 0) {
    std::shared_ptr<const Step> whole = last_step_;
    if (!whole || whole->key != std::pair(step, draw)) {
      Step next{{step, draw}, RowsOf(step, draw)};
      for (const std::uint64_t row : next.rows) next.targets += training_.TargetsIn(row);
      last_step_ = whole = std::make_shared<Step>(std::move(next));
    }
    // A step's loss is the mean of its microbatches', so this weight makes it the mean over all its targets.
    const auto weight =
        static_cast<float>(static_cast<double>(config_.islands.count * config_.batch.microbatches) /
                           static_cast<double>(whole->targets));
    const std::int64_t size = config_.batch.microbatch_size;
    return ExampleBatch(training_,
                        std::span(whole->rows) | std::views::drop(microbatch * size) | std::views::take(size),
                        size, weight);
  }
  const std::int64_t length = config_.model.context + 1;
  TokenBatch windows = training_.Read(TrainingStarts(step, microbatch, draw), length);
  training_.Expect(TrainingStarts(step + 1, microbatch, 0), length);
  return windows;
}

TokenBatch Corpus::ValidationBatch(std::int64_t batch) {
  const std::int64_t rows = config_.batch.microbatch_size;
  if (split_.samples > 0) {
    const auto chosen = std::views::iota(batch * rows, std::min(split_.windows, (batch + 1) * rows)) |
                        std::ranges::to<std::vector<std::uint64_t>>();
    return ExampleBatch(validation_.value(), chosen, std::ssize(chosen), 1);
  }
  std::vector<std::int64_t> starts;
  for (std::int64_t window = batch * rows; window < std::min(split_.windows, (batch + 1) * rows); ++window) {
    starts.push_back(split_.WindowStart(window));
  }
  return (validation_ ? *validation_ : training_).Read(starts, config_.model.context + 1);
}

}  // namespace swarmflow::training
