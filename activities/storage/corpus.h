#pragma once

#include <memory>

#include "activities/arithmetic/values.h"
#include "common/files.h"
#include "swarmflow/v1/stage.pb.h"
#include "workflows/data_split.h"

namespace swarmflow::training {

// A run's data: a memory-mapped file whose bytes are the tokens. Every method throws InputError.
class Corpus {
 public:
  // Checks that the file is long enough for the configuration, and is as `expected` if that is given.
  explicit Corpus(Config config, const v1::Fingerprint* expected = nullptr);

  [[nodiscard]] const v1::Fingerprint& GetFingerprint() const { return fingerprint_; }
  [[nodiscard]] DataSplit Split() const { return {config_, static_cast<std::int64_t>(fingerprint_.size())}; }

  // Checks every token, where the vocabulary is too small for some bytes.
  void CheckVocabulary() const { CheckTokens(0, fingerprint_.size()); }

  // A function of the seed, the step and each sample's number within the step.
  Windows TrainingBatch(std::int64_t step, std::int64_t microbatch);
  Windows ValidationBatch(std::int64_t batch);

 private:
  void Open(const v1::Fingerprint* expected);
  void CheckLength() const;
  void CheckTokens(std::size_t start, std::size_t count) const;
  Windows Read(const std::vector<std::int64_t>& starts);

  Config config_;
  std::unique_ptr<MappedFile> file_;
  v1::Fingerprint fingerprint_;
};

}  // namespace swarmflow::training
