#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include <nlohmann/json_fwd.hpp>

namespace swarmflow::training {

// Implements a tokenizer.json's pre_tokenizer, which splits text into the words that BPE merges
// separately. Not thread-safe.
class WordSplitter {
 public:
  using Take = std::function<void(std::string_view)>;

  // Throws std::invalid_argument unless `pre_tokenizer` is ByteLevel, optionally after Split
  // and Digits steps.
  explicit WordSplitter(const nlohmann::json& pre_tokenizer);
  ~WordSplitter();

  // The text must be UTF-8. Throws InputError if a pattern is too slow for it.
  void Split(std::string_view text, const Take& take) const { SplitFrom(0, text, take); }

 private:
  class Pattern;
  struct Step {
    std::unique_ptr<Pattern> pattern;  // If set, each match and each gap between matches is a word.
    bool adds_space = false;
  };

  void AddStep(const nlohmann::json& step, bool is_last);
  void SplitFrom(std::size_t step, std::string_view text, const Take& take) const;

  std::vector<Step> steps_;
};

}  // namespace swarmflow::training
