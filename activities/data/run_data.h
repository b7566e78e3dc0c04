#pragma once

// From the data that a configuration names to the token files that its run samples. Everything here throws
// InputError or std::system_error.

#include "activities/data/reading.h"

namespace swarmflow::training {

// `name` is "byte", "char" or a path. A tokenizer of characters takes those of all the readings.
std::unique_ptr<Tokenizer> MakeTokenizer(const std::string& name, const std::vector<Reading>& readings);

// Refuses token files that cannot have come from this tokenizer, as far as they say.
void ExpectTokenizer(const std::vector<Source>& sources, const Tokenizer& tokenizer, std::int64_t vocab,
                     const PathCheck& check = nullptr);

// Where a run keeps what it had to convert, and its tokenizer unless that is "byte".
inline fs::path RunInputs(const fs::path& checkpoint_dir) { return checkpoint_dir / "run-inputs"; }
inline fs::path RunTokenizerPath(const fs::path& checkpoint_dir) {
  return RunInputs(checkpoint_dir) / "tokenizer.json";
}
// The one that the checkpoints in that folder were trained with. Null for token files that came without one.
std::unique_ptr<Tokenizer> RunTokenizer(const Config& config, const fs::path& checkpoint_dir);

class RunData {
 public:
  using Progress = std::function<void(std::int64_t done, std::int64_t total)>;

  // Looks at the beginning of each file. `origin` is the checkpoint that the run starts from, if any.
  explicit RunData(Config config, const std::string& origin = "", PathCheck check = nullptr,
                   Progress progress = nullptr);

  // Whether the files are sampled where they lie. Other data is tokenized into checkpoint.dir.
  [[nodiscard]] bool InPlace() const { return InPlace(training_) && InPlace(validation_); }

  // Both check the data, and fill in the run's `data`, `tokens` and `validation`. The first writes nothing,
  // so it gives only counts for data that is not in place.
  void Measure(v1::RunIdentity& run) const { Describe(run, /*write=*/false); }
  void Prepare(v1::RunIdentity& run) const { Describe(run, /*write=*/true); }

 private:
  [[nodiscard]] bool InPlace(const std::vector<Source>& sources) const;
  void Describe(v1::RunIdentity& run, bool write) const;

  Config config_;
  PathCheck check_;
  Progress progress_;
  std::vector<Source> training_;
  std::vector<Source> validation_;
};

}  // namespace swarmflow::training
