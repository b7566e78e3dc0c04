#pragma once

// Where data and checkpoints are kept: a file system, or an object store whose paths are s3://BUCKET/KEY.
// Everything here is safe on any thread. Every failure is a std::system_error that names the path.

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/files.h"

namespace swarmflow::training {

// A whole file.
class Blob {
 public:
  virtual ~Blob() = default;

  [[nodiscard]] virtual std::string_view Bytes() const = 0;
};

// A file that may be far larger than memory, read in pieces.
class Ranges {
 public:
  virtual ~Ranges() = default;

  // Both as it was when opened. The stamp is what the store changes with each write.
  [[nodiscard]] virtual std::int64_t Size() const = 0;
  [[nodiscard]] virtual std::string Stamp() const = 0;
  // Whether the file must be opened again, and what has been read from it must be doubted.
  [[nodiscard]] virtual bool Touched() const = 0;

  // `length` bytes from each of `starts`, joined. All must lie within the file.
  virtual std::string Read(std::span<const std::int64_t> starts, std::int64_t length) = 0;
  // For going through the file once: it keeps nothing.
  virtual std::string Scan(std::int64_t start, std::int64_t length) = 0;
  // Says what will be read soon. It returns at once, and never fails.
  virtual void Expect(std::span<const std::int64_t> /*starts*/, std::int64_t /*length*/) {}
};

// A file that appears under its name whole and durable, or not at all. For one thread.
class Upload {
 public:
  virtual ~Upload() = default;

  virtual void Append(std::string_view bytes) = 0;
  virtual void Commit() = 0;
};

class Store {
 public:
  virtual ~Store() = default;

  // Empty if there is no such file.
  virtual std::optional<std::uint64_t> SizeOf(const fs::path& file) = 0;
  virtual std::unique_ptr<Blob> Open(const fs::path& file) = 0;
  virtual std::unique_ptr<Ranges> OpenRanges(const fs::path& file) = 0;
  // Makes the folders above it too.
  virtual std::unique_ptr<Upload> Create(const fs::path& file) = 0;
  // Writes a file unless it exists, and says whether it did. Of two such calls at once, only one does.
  virtual bool WriteNew(const fs::path& file, std::string_view bytes) = 0;
  // The names of what lies directly in it, in no order. A missing folder is empty.
  virtual std::vector<std::string> List(const fs::path& folder) = 0;
  // Deletes a file, or a folder with all in it, if it exists.
  virtual void Delete(const fs::path& path) = 0;
};

inline bool IsObjectUrl(const fs::path& path) { return path.native().starts_with("s3://"); }

Store& StoreOf(const fs::path& path);

bool IsFolder(const fs::path& path);

// For a file that may well be missing. Without the right to list a bucket, S3 refuses to say that one is.
bool IsReadable(const fs::path& file);

// Hands `take` those bytes of the file, a few MiB at a time.
void ScanRange(Ranges& file, std::int64_t start, std::int64_t length,
               const std::function<void(std::string_view)>& take);

std::string ReadStored(const fs::path& file);
void WriteStored(const fs::path& file, std::string_view bytes);

// Whether the same call may well succeed later, unaided: the store is full, or does not answer.
bool MayPass(const std::system_error& error);

}  // namespace swarmflow::training
