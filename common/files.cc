#include "common/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <format>
#include <system_error>

#include "common/random.h"

namespace swarmflow {
namespace {

std::string StampOf(const struct stat& status) {
  return std::format("{} {}.{:09}", status.st_ino, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

}  // namespace

void ThrowErrno(std::string_view action, const fs::path& path) {
  const int error = errno;
  throw std::system_error(error, std::generic_category(), std::format("cannot {} {}", action, path.string()));
}

Descriptor::Descriptor(const fs::path& path, int flags, mode_t mode)
    : fd_(open(path.c_str(), flags | O_CLOEXEC, mode)) {
  if (fd_ < 0) ThrowErrno((flags & O_CREAT) != 0 ? "write" : "read", path);
}

Descriptor::~Descriptor() {
  if (fd_ >= 0) close(fd_);
}

AtomicFile::AtomicFile(fs::path path, mode_t mode)
    : path_(std::move(path)),
      temporary_(fs::absolute(path_).parent_path() / std::format(".{:016x}.partial", SystemRandom())) {
  try {
    file_ = Descriptor(temporary_, O_WRONLY | O_CREAT | O_EXCL, mode);
  } catch (const std::system_error& error) {
    errno = error.code().value();
    ThrowErrno("write", path_);
  }
}

AtomicFile::~AtomicFile() { unlink(temporary_.c_str()); }

void AtomicFile::Append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file_.Get(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) ThrowErrno("write", path_);
    if (written > 0) bytes.remove_prefix(written);
  }
}

void AtomicFile::OverwriteStart(std::string_view bytes) {
  if (pwrite(file_.Get(), bytes.data(), bytes.size(), 0) != std::ssize(bytes)) ThrowErrno("write", path_);
}

void AtomicFile::Commit() {
  if (fsync(file_.Get()) != 0 || rename(temporary_.c_str(), path_.c_str()) != 0) ThrowErrno("write", path_);
  SyncDirectory(temporary_.parent_path());
}

bool AtomicFile::CommitIfNew() {
  if (fsync(file_.Get()) != 0) ThrowErrno("write", path_);
  if (link(temporary_.c_str(), path_.c_str()) == 0) {
    SyncDirectory(temporary_.parent_path());
    return true;
  }
  if (errno == EEXIST || fs::exists(path_)) return false;
  Commit();  // Some file systems have no links.
  return true;
}

// Without O_NONBLOCK, opening a named pipe would wait for a writer.
MappedFile::MappedFile(const fs::path& path) : path_(path), file_(path, O_RDONLY | O_NONBLOCK) {
  struct stat status{};
  if (fstat(file_.Get(), &status) != 0) ThrowErrno("read", path);
  if (!S_ISREG(status.st_mode)) {
    errno = S_ISDIR(status.st_mode) ? EISDIR : ESPIPE;
    ThrowErrno("map", path);
  }
  stamp_ = StampOf(status);
  if (status.st_size == 0) return;
  void* start = mmap(nullptr, status.st_size, PROT_READ, MAP_SHARED, file_.Get(), 0);
  if (start == MAP_FAILED) ThrowErrno("map", path);
  bytes_ = {static_cast<const char*>(start), static_cast<std::size_t>(status.st_size)};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

std::string MappedFile::Copy(std::int64_t start, std::int64_t length) const {
  std::string bytes(length, '\0');
  for (std::int64_t done = 0; done < length;) {
    errno = ENODATA;  // The error to report if the file has become shorter.
    const ssize_t count = pread(file_.Get(), bytes.data() + done, length - done, start + done);
    if (count <= 0 && errno != EINTR) ThrowErrno("read", path_);
    done += std::max<ssize_t>(count, 0);
  }
  return bytes;
}

bool MappedFile::Modified() const {
  struct stat status{};
  return fstat(file_.Get(), &status) != 0 || std::cmp_not_equal(status.st_size, bytes_.size()) ||
         StampOf(status) != stamp_;
}

ScratchFolder::ScratchFolder(const fs::path& parent) {
  std::string name = fs::canonical(parent) / "swarmflow-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) ThrowErrno("create a directory in", parent);
  path_ = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

void WriteFile(const fs::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.Append(bytes);
  file.Commit();
}

std::string ReadFile(const fs::path& path, std::size_t limit) {
  const Descriptor file(path, O_RDONLY);
  std::string bytes;
  std::array<char, 16384> buffer{};
  while (const ssize_t count = read(file.Get(), buffer.data(), buffer.size())) {
    if (count < 0 && errno != EINTR) ThrowErrno("read", path);
    if (count > 0) bytes.append(buffer.data(), count);
    if (bytes.size() > limit) {
      errno = EFBIG;
      ThrowErrno(std::format("read more than {} bytes of", limit), path);
    }
  }
  return bytes;
}

void MakeDirectories(const fs::path& path) {
  fs::path made;
  for (const fs::path& part : fs::absolute(path)) {
    made /= part;
    std::error_code ignored;
    if (fs::is_directory(made, ignored)) continue;
    if (mkdir(made.c_str(), 0777) != 0) {
      if (errno == EEXIST && fs::is_directory(made, ignored)) continue;  // Another process was first.
      if (errno == EEXIST) errno = ENOTDIR;
      ThrowErrno("create the directory", path);
    }
    SyncDirectory(made.parent_path());
  }
  if (access(path.c_str(), W_OK | X_OK) != 0) ThrowErrno("write to the directory", path);
}

void SyncDirectory(const fs::path& path) {
  const Descriptor directory(path, O_RDONLY | O_DIRECTORY);
  // Some network file systems cannot sync a directory, and have no need to.
  if (fsync(directory.Get()) != 0 && errno != EINVAL) ThrowErrno("sync", path);
}

std::optional<Descriptor> TryLock(const fs::path& path) {
  Descriptor file(path, O_RDWR | O_CREAT);
  if (flock(file.Get(), LOCK_EX | LOCK_NB) == 0) return file;
  if (errno != EWOULDBLOCK) ThrowErrno("lock", path);
  return std::nullopt;
}

}  // namespace swarmflow
