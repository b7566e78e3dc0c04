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

  // Size and Stamp describe the file as it was when opened. The store changes the stamp with each write.
  [[nodiscard]] virtual std::int64_t Size() const = 0;
  [[nodiscard]] virtual std::string Stamp() const = 0;
  // Whether the file may have changed since it was opened. If so, reopen it and distrust what was read.
  [[nodiscard]] virtual bool Touched() const = 0;

  // `length` bytes from each of `starts`, joined. All must lie within the file.
  virtual std::string Read(std::span<const std::int64_t> starts, std::int64_t length) = 0;
  // Reads a range without caching it, for a single pass through the file.
  virtual std::string Scan(std::int64_t start, std::int64_t length) = 0;
  // A prefetch hint: names the ranges that will be read soon. Returns at once, and never fails.
  virtual void Expect(std::span<const std::int64_t> /*starts*/, std::int64_t /*length*/) {}
};

// Writes a file that appears under its name whole and durable, or not at all. Not thread-safe.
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
  // Also creates the file's parent folders.
  virtual std::unique_ptr<Upload> Create(const fs::path& file) = 0;
  // Writes a file unless it exists, and says whether it did. Of two such calls at once, only one does.
  virtual bool WriteNew(const fs::path& file, std::string_view bytes) = 0;
  // The names of the folder's direct children, in no order. A missing folder is empty.
  virtual std::vector<std::string> List(const fs::path& folder) = 0;
  // Deletes a file, or a folder with all in it, if it exists.
  virtual void Delete(const fs::path& path) = 0;
};

inline bool IsObjectUrl(const fs::path& path) { return path.native().starts_with("s3://"); }

// A model on the Hugging Face hub. It is no store's, and activities/data/hub.h fetches it.
inline bool IsHubUrl(const fs::path& path) { return path.native().starts_with("hf://"); }

// Throws InputError if a file that begins with `head` only stands in for one that Git LFS has not fetched.
void RefuseLfsPointer(const std::string& name, std::string_view head);

Store& StoreOf(const fs::path& path);

bool IsFolder(const fs::path& path);

// Use this for a file that may well be missing: without the right to list a bucket, S3 denies access instead
// of reporting a missing object.
bool IsReadable(const fs::path& file);

inline constexpr std::int64_t kScanBytes = 8 << 20;

// Hands `take` those bytes of the file, kScanBytes at a time.
void ScanRange(Ranges& file, std::int64_t start, std::int64_t length,
               const std::function<void(std::string_view)>& take);

std::string ReadStored(const fs::path& file);
void WriteStored(const fs::path& file, std::string_view bytes);

// Whether the same call may well succeed later, unaided: the store is full, or does not answer.
bool IsTransient(const std::system_error& error);

}  // namespace swarmflow::training
