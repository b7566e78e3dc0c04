#pragma once

#include <memory>
#include <mutex>

#include "activities/arithmetic/values.h"
#include "activities/storage/store.h"
#include "workflows/data_split.h"

namespace swarmflow::training {

// A run's data: a file whose bytes are the tokens. Safe on any thread. Every method throws InputError, or a
// std::system_error from the store.
class Corpus {
 public:
  // Checks that the file is long enough for the configuration, and is as `expected` if that is given.
  explicit Corpus(Config config, const v1::Fingerprint* expected = nullptr);

  [[nodiscard]] const v1::Fingerprint& GetFingerprint() const { return fingerprint_; }
  [[nodiscard]] DataSplit Split() const { return {config_, static_cast<std::int64_t>(fingerprint_.size())}; }

  // Checks the first 256 MiB, where the vocabulary is too small for some bytes. The rest is checked as it
  // is read.
  void CheckVocabulary();

  // A function of the seed, the step and each sample's number within the step. `draw` counts the times that
  // an operator has had the step's samples replaced.
  Windows TrainingBatch(std::int64_t step, std::int64_t microbatch, std::uint32_t draw = 0);
  Windows ValidationBatch(std::int64_t batch);

 private:
  [[nodiscard]] std::shared_ptr<Ranges> Open() const;
  std::shared_ptr<Ranges> Unchanged();
  void CheckLength() const;
  [[nodiscard]] std::vector<std::int64_t> TrainingStarts(std::int64_t step, std::int64_t microbatch,
                                                         std::uint32_t draw) const;
  Windows Read(const std::vector<std::int64_t>& starts, std::int64_t length);

  const Config config_;
  std::mutex mutex_;
  std::shared_ptr<Ranges> file_;
  const v1::Fingerprint fingerprint_;
};

}  // namespace swarmflow::training
