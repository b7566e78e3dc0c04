#pragma once

// A prepared run's tokens. Everything here is safe on any thread, and throws InputError, or a
// std::system_error from the store.

#include <memory>
#include <mutex>

#include "activities/backends/values.h"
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
  // Checks the ids in the first 256 MiB. The rest are checked as they are read.
  static void CheckBeginning(const v1::TokenFile& file, std::int64_t vocab);

 private:
  std::shared_ptr<Ranges> Unchanged();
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
  // times that an operator has had the step's samples replaced.
  TokenBatch TrainingBatch(std::int64_t step, std::int64_t microbatch, std::uint32_t draw = 0);
  TokenBatch ValidationBatch(std::int64_t batch);

 private:
  [[nodiscard]] std::vector<std::int64_t> TrainingStarts(std::int64_t step, std::int64_t microbatch,
                                                         std::uint32_t draw) const;

  const Config config_;
  const DataSplit split_;
  TokenReader training_;
  std::optional<TokenReader> validation_;
};

// Refuses data that has no room for a sample, to train on or to validate on.
void CheckLength(const Config& config, const v1::RunIdentity& run);

}  // namespace swarmflow::training
