#pragma once

// From the data that a configuration names to the token files that its run samples. Everything here throws
// InputError or std::system_error.

#include "activities/data/reading.h"
#include "swarmflow/v1/stage.pb.h"

namespace swarmflow::training {

// `name` is "byte", "char" or a path. A tokenizer of characters takes those of all the readings.
std::unique_ptr<Tokenizer> MakeTokenizer(const std::string& name, const std::vector<Reading>& readings);

// Refuses token files that cannot have come from this tokenizer, as far as they say.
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
// One of those two, for sampling. It is empty if the run has no such copy.
v1::TokenFile OwnCopy(const fs::path& checkpoint_dir, const char* name);

// The one that the checkpoints in that folder were trained with. Null for token files that came without one.
std::unique_ptr<Tokenizer> RunTokenizer(const Config& config, const fs::path& checkpoint_dir);

class RunData {
 public:
  using Progress = std::function<void(std::int64_t done, std::int64_t total)>;

  // A run that starts from a checkpoint keeps that one's tokenizer and, unless told otherwise, its very data.
  struct Origin {
    std::string folder;
    bool reread_data;
  };

  // Looks at the beginning of each file.
  explicit RunData(Config config, const Origin& origin = {}, PathCheck check = nullptr,
                   Progress progress = nullptr);

  // Refuses a tokenizer whose ids mean other things than they did to the weights that the run starts with.
  // It leaves `char` to the next two, which read the data.
  void CheckTokenizer() const;

  // Whether the files are sampled where they lie. Other data is tokenized into checkpoint.dir.
  [[nodiscard]] bool InPlace() const { return InPlace(training_) && InPlace(validation_); }

  // Whether it goes on with the copies that checkpoint.dir already has.
  [[nodiscard]] bool KeepsInputs() const { return origin_inputs_ == RunInputs(config_.checkpoint.dir); }

  // Both check the data, and fill in the run's `data`, `tokens` and `validation`. The first writes nothing,
  // and gives only counts.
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
  fs::path origin_inputs_;  // Set if those are the origin's copies.
  // What the training data must be, if it is to be the origin's.
  std::optional<v1::Fingerprint> origin_data_;
  std::string weights_tokenizer_;  // "byte" or a path, if it is known.
};

}  // namespace swarmflow::training
