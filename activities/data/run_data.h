#pragma once

// Turns the data that a configuration names into the token files that its run samples. Everything here throws
// InputError or std::system_error.

#include "activities/data/reading.h"
#include "swarmflow/v1/stage.pb.h"

namespace swarmflow::training {

// `name` is "byte", "char" or a path. The "char" tokenizer takes its characters from all of `readings`.
std::unique_ptr<Tokenizer> MakeTokenizer(const std::string& name, const std::vector<Reading>& readings);

// Refuses token files whose format or saved tokenizer shows that they cannot have come from this tokenizer.
void ExpectTokenizer(const std::vector<Source>& sources, const Tokenizer& tokenizer, std::int64_t vocab,
                     const PathCheck& check = nullptr);

// Where a run keeps its own copies of its data and of converted weights, and its tokenizer unless that is
// "byte".
inline fs::path RunInputs(const fs::path& checkpoint_dir) { return checkpoint_dir / "run-inputs"; }
inline fs::path RunTokenizerPath(const fs::path& checkpoint_dir) {
  return RunInputs(checkpoint_dir) / "tokenizer.json";
}
inline constexpr const char* kTrainingCopy = "train.npy";
inline constexpr const char* kValidationCopy = "validation.npy";
// Describes the run's kTrainingCopy or kValidationCopy, for sampling. Empty if the run has no such copy.
v1::TokenFile OwnCopy(const fs::path& checkpoint_dir, const char* name);

// Returns the tokenizer that the checkpoints in `checkpoint_dir` were trained with, or null if the data was
// token files that came without a tokenizer.
std::unique_ptr<Tokenizer> RunTokenizer(const Config& config, const fs::path& checkpoint_dir);

class RunData {
 public:
  using Progress = std::function<void(std::int64_t done, std::int64_t total)>;

  // The checkpoint that a run starts from. The run keeps that checkpoint's tokenizer and, unless
  // `reread_data` is set, exactly the same data.
  struct Origin {
    std::string folder;
    bool reread_data;
  };

  // Looks at the beginning of each file.
  explicit RunData(Config config, const Origin& origin = {}, PathCheck check = nullptr,
                   Progress progress = nullptr);

  // Refuses a tokenizer whose ids mean other things than they did to the weights that the run starts with.
  // The `char` tokenizer depends on the data, so Measure and Prepare check it instead.
  void CheckTokenizer() const;

  // Whether the files are sampled where they lie. Other data is tokenized into checkpoint.dir.
  [[nodiscard]] bool InPlace() const { return InPlace(training_) && InPlace(validation_); }

  // Whether the run reuses the copies of the data that checkpoint.dir already has.
  [[nodiscard]] bool KeepsInputs() const { return origin_inputs_ == RunInputs(config_.checkpoint.dir); }

  // Measure and Prepare both check the data, and fill in the run's `data`, `tokens` and `validation`. Measure
  // writes no files, and gives only counts.
  void Measure(v1::RunIdentity& run) const { Describe(run, /*write=*/false); }
  void Prepare(v1::RunIdentity& run) const { Describe(run, /*write=*/true); }

 private:
  [[nodiscard]] bool InPlace(const std::vector<Source>& sources) const;
  void TakeFromOrigin(const Origin& origin);
  void FindOriginalSources();
  void CheckTokenizer(const Tokenizer& tokenizer) const;
  [[nodiscard]] v1::TokenFile Describe(const Reading& reading, Tokenizer& tokenizer, const char* name,
                                       bool write) const;
  void Describe(v1::RunIdentity& run, bool write) const;

  Config config_;
  PathCheck check_;
  Progress progress_;
  std::vector<Source> training_;
  std::vector<Source> validation_;
  fs::path origin_inputs_;  // Set if the sources above are the origin run's copies.
  // The fingerprint that the training data must have, if the run keeps the origin's data.
  std::optional<v1::Fingerprint> origin_data_;
  std::string weights_tokenizer_;  // The starting weights' tokenizer, if known: "byte" or a path.
};

}  // namespace swarmflow::training
