#pragma once

// Files that survive a crash. Every failure is a std::system_error that names the path.

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace swarmflow {

namespace fs = std::filesystem;

// Throws "cannot <action> <path>: <what errno means>".
[[noreturn]] void ThrowErrno(std::string_view action, const fs::path& path);

class Descriptor {
 public:
  Descriptor() = default;
  // Close-on-exec is always added to `flags`. `mode` is for a file that it creates.
  Descriptor(const fs::path& path, int flags, mode_t mode = 0666);
  // Takes ownership of an open descriptor, or of -1.
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  [[nodiscard]] int Get() const { return fd_; }
  [[nodiscard]] int Release() { return std::exchange(fd_, -1); }

 private:
  int fd_ = -1;
};

// A file that appears under its name whole and synced, or not at all.
class AtomicFile {
 public:
  explicit AtomicFile(fs::path path, mode_t mode = 0666);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void Append(std::string_view bytes);
  // Replaces the first bytes, which must have been appended.
  void OverwriteStart(std::string_view bytes);
  void Commit();
  // Like Commit, but does nothing if a file already has that name. Returns whether the name was free.
  bool CommitIfNew();

 private:
  fs::path path_;
  fs::path temporary_;
  Descriptor file_;
};

// A regular file, mapped for reading.
class MappedFile {
 public:
  explicit MappedFile(const fs::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  [[nodiscard]] std::string_view Bytes() const { return bytes_; }
  // Reads without the mapping, which would keep the pages in this process's resident memory.
  [[nodiscard]] std::string Copy(std::int64_t start, std::int64_t length) const;
  // The file's inode and change time when it was mapped. A writer cannot keep that time unchanged.
  [[nodiscard]] const std::string& Stamp() const { return stamp_; }
  // Whether the file's size or stamp has changed since it was mapped.
  [[nodiscard]] bool Modified() const;

 private:
  fs::path path_;
  Descriptor file_;
  std::string_view bytes_;
  std::string stamp_;
};

// A new folder that only its owner can enter, deleted with all in it when this is destroyed.
class ScratchFolder {
 public:
  explicit ScratchFolder(const fs::path& parent);
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  [[nodiscard]] const fs::path& Path() const { return path_; }

 private:
  fs::path path_;
};

void WriteFile(const fs::path& path, std::string_view bytes);

// Reads to the end, so `path` may be a pipe. Refuses more than `limit` bytes.
std::string ReadFile(const fs::path& path, std::size_t limit = std::size_t{64} << 20);

// Creates what is missing of `path`, durably, and checks that it can be written to.
void MakeDirectories(const fs::path& path);
void SyncDirectory(const fs::path& path);

// Holds an exclusive lock until the result is destroyed or the process dies. Empty if the lock is taken.
std::optional<Descriptor> TryLock(const fs::path& path);

}  // namespace swarmflow
