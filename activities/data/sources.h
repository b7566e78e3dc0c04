#pragma once

#include <functional>
#include <vector>

#include "activities/data/token_file.h"
#include "activities/storage/store.h"
#include "swarmflow/training/config.h"

namespace swarmflow::training {

// One of the files that a user has given as data.
struct Source {
  fs::path path;
  // With kAuto, it is compressed or may be JSON, and DataProgram decides.
  DataFormat format = DataFormat::kText;
  std::int64_t size = 0;
  TokenLayout layout;  // For text, describes the bytes after any byte order mark.
  bool compressed = false;

  [[nodiscard]] bool IsPlain() const {
    return !compressed && (format == DataFormat::kText || format == DataFormat::kTokens);
  }
};

struct SourceOptions {
  // Shell patterns, for a name or for a path within the folder.
  std::vector<std::string> exclude;
  // If set, a file that cannot be used is left out, and its error goes here.
  std::vector<std::string>* problems = nullptr;
};

// Lists the file at `path`, or all files under that folder except hidden ones, sorted by name. Throws one
// InputError for all the files whose beginnings show that they are not data, and one for token files mixed
// with text.
std::vector<Source> FindSources(const fs::path& path, DataFormat format, const PathCheck& check = nullptr,
                                const SourceOptions& options = {});

// Throws InputError for a local file that cannot be read.
std::unique_ptr<Ranges> OpenData(const fs::path& file);

// Where `swarmctl data prepare` leaves the tokenizer of a token file.
inline std::string TokenizerBeside(const fs::path& token_file) {
  return token_file.string() + ".tokenizer.json";
}

// Whether `name` is that of the temporary file that an upload leaves when its process is killed.
inline bool IsPartialFile(std::string_view name) {
  return name.starts_with('.') && name.ends_with(".partial");
}

// Throws InputError if what is written to `output` would become part of the data.
void ExpectOutside(const fs::path& data, const fs::path& output);

}  // namespace swarmflow::training
