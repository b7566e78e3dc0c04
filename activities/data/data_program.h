#pragma once

#include <functional>
#include <nlohmann/json.hpp>

#include "activities/data/tokenizers/tokenizer.h"
#include "common/process.h"

namespace swarmflow::training {

// swarmflow-data, as a child of this process. It reads records, tokenizes and downloads with the libraries
// that define those formats. It is looked for beside this program, and then on PATH. Use it on the thread
// that made it.
//
// A request is a line of JSON. The reply is messages, each a Kind, 4 bytes of length and a payload, up to a
// result or a refusal. A refusal is thrown as InputError, and the child's being killed as a std::system_error
// that is transient.
class DataProgram {
 public:
  enum class Kind : char {
    kText = 'T',  // A part of a document, for a native tokenizer.
    kIds = 'I',   // A part of a document, or an example, as 32-bit ids. An example's targets have kTarget.
    kEndOfDocument = 'D',
    kEndOfExample = 'E',  // One that is dropped has no ids before it.
    kProgress = 'P',      // How many of the file's bytes have been read, in decimal.
    kResult = 'R',        // JSON.
    kRefusal = 'X',
  };
  using Listener = std::function<void(Kind, std::string_view payload)>;

  explicit DataProgram(const Tokenizer* tokenizer = nullptr);

  // After an exception from `listener`, no further request may be made.
  nlohmann::json Ask(const nlohmann::json& request, const Listener& listener = nullptr);

  // The text that `ids` add after `before`.
  std::string Decode(std::span<const TokenId> ids, std::span<const TokenId> before = {});

  // A private folder for files that the child is to read.
  [[nodiscard]] const fs::path& Scratch() const { return scratch_.Path(); }

 private:
  std::string Receive(std::size_t size);
  [[noreturn]] void ThrowEnded();

  ScratchFolder scratch_{fs::temp_directory_path()};
  Descriptor socket_;
  std::optional<Process> child_;
  std::string received_;
  std::size_t taken_ = 0;
};

inline constexpr TokenId kTarget = 1U << 31;

}  // namespace swarmflow::training
