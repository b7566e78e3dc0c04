#pragma once

// A prepared run's tokens. Everything here is safe on any thread, and throws InputError, or a
// std::system_error from the store.

#include <atomic>
#include <memory>
#include <mutex>

#include "activities/backends/values.h"
#include "activities/data/example_file.h"
#include "activities/storage/store.h"
#include "training_sdk/data_split.h"

namespace swarmflow::training {

// Refuses a file that differs from its fingerprint, and an id beyond the vocabulary.
class TokenReader {
 public:
  TokenReader(v1::TokenFile file, std::int64_t vocab);

  // Reads `length` token ids from each of `starts`.
  TokenBatch Read(const std::vector<std::int64_t>& starts, std::int64_t length);
  void Expect(const std::vector<std::int64_t>& starts, std::int64_t length);
  // For a file of examples: a row's words, and how many targets it has.
  std::vector<TokenId> Row(std::uint64_t row, std::int64_t context);
  std::uint64_t TargetsIn(std::uint64_t row);
  // Checks the ids in the first 256 MiB. The rest are checked as they are read.
  static void CheckBeginning(const v1::TokenFile& file, std::int64_t vocab);

 private:
  std::shared_ptr<Ranges> Unchanged();
  std::array<RowEntry, 2> BoundsOf(std::uint64_t row);
  [[nodiscard]] std::int64_t OffsetOf(std::int64_t index) const;
  [[nodiscard]] std::vector<std::int64_t> OffsetsOf(std::vector<std::int64_t> starts) const;
  [[nodiscard]] std::int64_t Checked(std::uint64_t id, std::int64_t index) const;

  const v1::TokenFile file_;
  const std::int64_t vocab_;
  std::mutex mutex_;
  std::shared_ptr<Ranges> opened_;
};

class Corpus {
 public:
  Corpus(Config config, const v1::RunIdentity& run);

  // The batch depends only on the seed, the step and each sample's number within the step. `draw` counts the
  // times that an operator has had the step's samples replaced. Each island's microbatches follow those of
  // the one before.
  TokenBatch TrainingBatch(std::int64_t step, std::int64_t microbatch, std::uint32_t draw = 0);
  TokenBatch ValidationBatch(std::int64_t batch);

 private:
  [[nodiscard]] std::vector<std::int64_t> TrainingStarts(std::int64_t step, std::int64_t microbatch,
                                                         std::uint32_t draw) const;
  // The rows of a whole step. An epoch's last step may have fewer than the batch has room for.
  [[nodiscard]] std::vector<std::uint64_t> RowsOf(std::int64_t step, std::uint32_t draw) const;
  TokenBatch ExampleBatch(TokenReader& reader, std::span<const std::uint64_t> rows, std::int64_t count,
                          float weight) const;

  struct Step {
    std::pair<std::int64_t, std::uint32_t> key;  // The step and the draw.
    std::vector<std::uint64_t> rows;
    std::uint64_t targets = 0;
  };

  const std::int64_t first_epoch_step_;
  std::atomic<std::shared_ptr<const Step>> last_step_;
  const Config config_;
  const DataSplit split_;
  TokenReader training_;
  std::optional<TokenReader> validation_;
};

// Refuses data that has no room for a sample, to train on or to validate on.
void CheckLength(const Config& config, const v1::RunIdentity& run);

}  // namespace swarmflow::training
