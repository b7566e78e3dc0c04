#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include <nlohmann/json_fwd.hpp>

namespace swarmflow::training {

// A tokenizer.json's pre_tokenizer: it cuts text into the words that are merged each on its own. For one
// thread.
class WordSplitter {
 public:
  using Take = std::function<void(std::string_view)>;

  // Throws std::invalid_argument unless it is ByteLevel, perhaps after some of Split and Digits.
  explicit WordSplitter(const nlohmann::json& pre_tokenizer);
  ~WordSplitter();

  // The text must be UTF-8. Throws InputError if a pattern is too slow for it.
  void Split(std::string_view text, const Take& take) const { SplitFrom(0, text, take); }

 private:
  class Pattern;
  struct Step {
    std::unique_ptr<Pattern> pattern;  // If any, its matches and what lies between them are words.
    bool adds_space = false;
  };

  void AddStep(const nlohmann::json& step, bool is_last);
  void SplitFrom(std::size_t step, std::string_view text, const Take& take) const;

  std::vector<Step> steps_;
};

}  // namespace swarmflow::training
