#pragma once

// Files of token ids: NumPy's .npy, llm.c's .bin with its header, and nanoGPT's .bin of bare 16-bit ids.

#include <cstring>
#include <optional>
#include <span>

#include "activities/data/tokenizers/tokenizer.h"

namespace swarmflow::training {

struct TokenLayout {
  std::string_view format;  // The format's name, for display.
  std::int64_t offset = 0;
  std::int64_t count = 0;
  int width = 1;  // The bytes of one id.
};

// The maximum length of a token file's header.
inline constexpr std::int64_t kTokenHeaderBytes = 4096;

bool HasTokenHeader(std::string_view head);

// `head` is the beginning of a file of `size` bytes. Throws InputError, which begins with `name`, unless the
// file has just the ids that its header announces.
TokenLayout ParseTokenFile(const std::string& name, std::string_view head, std::int64_t size);

// Reads the id at `index`. A negative id comes out as a value too large for any vocabulary.
inline std::uint64_t IdAt(std::string_view ids, std::int64_t index, std::size_t width) {
  std::uint64_t id = 0;
  std::memcpy(&id, ids.data() + (index * width), width);
  return id;
}

// Writes a .npy file or, if the name ends in .bin, bare 16-bit ids. The file appears whole or not at all.
// Throws InputError or std::system_error.
class TokenWriter {
 public:
  // Every id will be below `vocab`.
  TokenWriter(fs::path file, std::int64_t vocab, mode_t mode = 0666);

  void Append(std::span<const TokenId> ids);
  TokenLayout Commit();

 private:
  const fs::path file_;
  // Holds the file locally when it is bound for an object store, where the header cannot be written last.
  std::optional<ScratchFolder> scratch_;
  AtomicFile out_;
  TokenLayout layout_;
  std::string buffer_;
};

}  // namespace swarmflow::training
