#pragma once

// Turns the data that a configuration names into the token files that its run samples. Everything here throws
// InputError or std::system_error.

#include "activities/data/reading.h"
#include "activities/storage/run_folder.h"
#include "swarmflow/v1/stage.pb.h"

namespace swarmflow::training {

// `name` is "byte", "char" or a path. The "char" tokenizer takes its characters from all of `readings`.
std::unique_ptr<Tokenizer> MakeTokenizer(const std::string& name, const std::vector<Reading>& readings,
                                         const PathCheck& check = nullptr);

// Refuses token files whose format or saved tokenizer shows that they cannot have come from this tokenizer.
void ExpectTokenizer(const std::vector<Source>& sources, const Tokenizer& tokenizer, std::int64_t vocab,
                     const PathCheck& check = nullptr);

// Where a run keeps its tokenizer, unless that is "byte".
inline fs::path RunTokenizerPath(const fs::path& checkpoint_dir) {
  return RunInputs(checkpoint_dir) / "tokenizer.json";
}
inline constexpr const char* kTrainingCopy = "train.npy";
inline constexpr const char* kValidationCopy = "validation.npy";
inline constexpr const char* kTrainingExamples = "train.examples";
inline constexpr const char* kValidationExamples = "validation.examples";
bool HasOwnData(const fs::path& checkpoint_dir);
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
  [[nodiscard]] bool InPlace() const {
    return !NeedsSpool() && !ReusesExamples() && InPlace(training_) && InPlace(validation_);
  }

  // Whether the run reuses the copies of the data that checkpoint.dir already has.
  [[nodiscard]] bool KeepsInputs() const { return origin_inputs_ == RunInputs(config_.checkpoint.dir); }

  // Measure and Prepare both check the data, and fill in the run's `data`, `tokens`, `validation` and
  // `first_epoch_step`. Measure writes no files, and gives only counts. NOLINTBEGIN(modernize-use-nodiscard):
  // the counts are incidental.
  DataCounts Measure(v1::RunIdentity& run) const { return Describe(run, /*write=*/false); }
  DataCounts Prepare(v1::RunIdentity& run) const { return Describe(run, /*write=*/true); }
  // NOLINTEND(modernize-use-nodiscard)

 private:
  [[nodiscard]] bool InPlace(const std::vector<Source>& sources) const;
  void TakeFromOrigin(const Origin& origin);
  void FindOriginalSources();
  void CheckTokenizer(const Tokenizer& tokenizer) const;
  [[nodiscard]] v1::TokenFile Describe(const Reading& reading, const Tokenizer& tokenizer, const char* name,
                                       bool write) const;
  // Whether all the data must be read before it is known what goes where.
  [[nodiscard]] bool NeedsSpool() const;
  [[nodiscard]] bool WantsExamples() const { return config_.epochs > 0 || config_.data.packing.has_value(); }
  // If so, there are no sources.
  [[nodiscard]] bool ReusesExamples() const { return origin_had_examples_ && !origin_inputs_.empty(); }
  [[nodiscard]] Reading ReadingOf(const std::vector<Source>& sources) const;
  DataCounts Convert(v1::RunIdentity& run, const Tokenizer& tokenizer, bool write) const;
  void CopyOriginExamples(v1::RunIdentity& run, bool write) const;
  void DeleteUnusedCopies(const v1::RunIdentity& run) const;
  DataCounts Describe(v1::RunIdentity& run, bool write) const;

  Config config_;
  PathCheck check_;
  Progress progress_;
  std::vector<Source> training_;
  std::vector<Source> validation_;
  fs::path origin_inputs_;  // Set if the sources above are the origin run's copies.
  bool origin_had_examples_ = false;
  std::int64_t first_epoch_step_ = 0;
  // The fingerprint that the training data must have, if the run keeps the origin's data.
  std::optional<v1::Fingerprint> origin_data_;
  std::string weights_tokenizer_;  // The starting weights' tokenizer, if known: "byte" or a path.
};

}  // namespace swarmflow::training
