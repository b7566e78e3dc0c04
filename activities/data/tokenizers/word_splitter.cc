#include "activities/data/tokenizers/word_splitter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <nlohmann/json.hpp>

#include "activities/storage/errors.h"
#include "common/text.h"

namespace swarmflow::training {
namespace {

constexpr std::size_t kMaxSteps = 16;
constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// The patterns are written for Oniguruma, whose \s is Unicode's white space. PCRE2's has one character more.
std::string WithUnicodeSpace(std::string_view pattern) {
  std::string result;
  while (!pattern.empty()) {
    const std::string_view unit = pattern.substr(0, pattern.front() == '\\' ? 2 : 1);
    result += unit == R"(\s)" ? R"(\p{White_Space})" : unit == R"(\S)" ? R"(\P{White_Space})" : unit;
    pattern.remove_prefix(unit.size());
  }
  return result;
}

std::string PcreMessage(int code) {
  std::array<PCRE2_UCHAR, 256> text{};
  return {text.begin(), text.begin() + std::max(pcre2_get_error_message(code, text.data(), text.size()), 0)};
}

}  // namespace

class WordSplitter::Pattern {
 public:
  Pattern(std::string_view source, bool literal) {
    const std::string text = literal ? std::string(source) : WithUnicodeSpace(source);
    int error = 0;
    PCRE2_SIZE place = 0;
    code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                              PCRE2_UTF | (literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C),
                              &error, &place, nullptr));
    if (!code_)
      throw std::invalid_argument(
          std::format("the pattern {} is wrong: {}", Abbreviate(source, 80), PcreMessage(error)));
    // Where JIT compilation is forbidden, PCRE2 interprets the pattern instead.
    pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
  }

  void Split(std::string_view text, const Take& take) const {
    for (std::size_t done = 0; done < text.size();) {
      const int found = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), done,
                                    PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match_.get(), nullptr);
      if (found < 0 && found != PCRE2_ERROR_NOMATCH)
        throw InputError("the tokenizer's pattern fails on {:?}: {}", Abbreviate(text.substr(done), 40),
                         PcreMessage(found));
      const PCRE2_SIZE* span = pcre2_get_ovector_pointer(match_.get());
      const auto [start, end] = found < 0 ? std::pair(text.size(), text.size()) : std::pair(span[0], span[1]);
      if (start > done) take(text.substr(done, start - done));
      if (end > start) take(text.substr(start, end - start));
      done = end;
    }
  }

 private:
  std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code_{nullptr, &pcre2_code_free};
  std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match_{
      pcre2_match_data_create(1, nullptr), &pcre2_match_data_free};
};

WordSplitter::WordSplitter(const nlohmann::json& pre_tokenizer) {
  if (pre_tokenizer.at("type") != "Sequence") {
    AddStep(pre_tokenizer, true);
    return;
  }
  const nlohmann::json& steps = pre_tokenizer.at("pretokenizers");
  if (steps.empty() || steps.size() > kMaxSteps)
    throw std::invalid_argument("its pre_tokenizer must have 1 to 16 steps");
  for (const nlohmann::json& step : steps) AddStep(step, steps_.size() + 1 == steps.size());
}

WordSplitter::~WordSplitter() = default;

void WordSplitter::AddStep(const nlohmann::json& step, bool is_last) {
  const std::string type = step.at("type");
  Step& added = steps_.emplace_back();
  if (is_last && type == "ByteLevel") {
    added.adds_space = step.value("add_prefix_space", true);
    if (step.value("use_regex", true)) added.pattern = std::make_unique<Pattern>(kGpt2Words, false);
  } else if (!is_last && type == "Digits") {
    added.pattern =
        std::make_unique<Pattern>(step.value("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)", false);
  } else if (!is_last && type == "Split" && step.at("behavior") == "Isolated" &&
             !step.value("invert", false)) {
    const bool literal = step.at("pattern").contains("String");
    added.pattern = std::make_unique<Pattern>(
        step["pattern"].at(literal ? "String" : "Regex").get<std::string>(), literal);
  } else {
    throw std::invalid_argument(std::format("its pre_tokenizer has {}", Abbreviate(step.dump(), 120)));
  }
}

void WordSplitter::SplitFrom(std::size_t step, std::string_view text, const Take& take) const {
  const Step& own = steps_[step];
  const std::string spaced = own.adds_space && !text.starts_with(' ') ? " " + std::string(text) : "";
  if (!spaced.empty()) text = spaced;
  const Take next = [&](std::string_view word) { SplitFrom(step + 1, word, take); };
  if (own.pattern) {
    own.pattern->Split(text, step + 1 == steps_.size() ? take : next);
  } else {
    take(text);
  }
}

}  // namespace swarmflow::training
