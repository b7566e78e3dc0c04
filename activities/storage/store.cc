#include "activities/storage/store.h"

#include "activities/storage/errors.h"
#include "activities/storage/s3_store.h"

namespace swarmflow::training {
namespace {

class MappedBytes final : public Blob, public Ranges {
 public:
  explicit MappedBytes(const fs::path& file) : file_(file) {}

  [[nodiscard]] std::string_view Bytes() const override { return file_.Bytes(); }
  [[nodiscard]] std::int64_t Size() const override { return std::ssize(file_.Bytes()); }
  [[nodiscard]] std::string Stamp() const override { return file_.Stamp(); }
  // A mapping shows writes to its file, and reading past a new end would kill the process.
  [[nodiscard]] bool Touched() const override { return file_.Modified(); }

  std::string Read(std::span<const std::int64_t> starts, std::int64_t length) override {
    std::string bytes;
    for (const std::int64_t start : starts) bytes += file_.Bytes().substr(start, length);
    return bytes;
  }
  std::string Scan(std::int64_t start, std::int64_t length) override { return file_.Copy(start, length); }

 private:
  MappedFile file_;
};

class FileUpload final : public Upload {
 public:
  explicit FileUpload(const fs::path& file) : file_(file) {}

  void Append(std::string_view bytes) override { file_.Append(bytes); }
  void Commit() override { file_.Commit(); }

 private:
  AtomicFile file_;
};

class FileStore final : public Store {
 public:
  std::optional<std::uint64_t> SizeOf(const fs::path& file) override {
    std::error_code error;
    const std::uint64_t size = fs::file_size(file, error);
    return error ? std::nullopt : std::optional(size);
  }

  std::unique_ptr<Blob> Open(const fs::path& file) override { return std::make_unique<MappedBytes>(file); }
  std::unique_ptr<Ranges> OpenRanges(const fs::path& file) override {
    return std::make_unique<MappedBytes>(file);
  }

  std::unique_ptr<Upload> Create(const fs::path& file) override {
    MakeDirectories(fs::absolute(file).parent_path());
    return std::make_unique<FileUpload>(file);
  }

  bool WriteNew(const fs::path& file, std::string_view bytes) override {
    MakeDirectories(fs::absolute(file).parent_path());
    AtomicFile out(file);
    out.Append(bytes);
    return out.CommitIfNew();
  }

  std::vector<std::string> List(const fs::path& folder) override {
    std::vector<std::string> names;
    if (std::error_code ignored; !fs::is_directory(folder, ignored)) return names;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder))
      names.push_back(entry.path().filename());
    return names;
  }

  void Delete(const fs::path& path) override { fs::remove_all(path); }
};

}  // namespace

Store& StoreOf(const fs::path& path) {
  static FileStore files;
  return IsObjectUrl(path) ? S3Store() : files;
}

void RefuseLfsPointer(const std::string& name, std::string_view head) {
  if (head.starts_with("version https://git-lfs"))
    throw InputError("{} is only a Git LFS pointer; run `git lfs pull` in its repository", name);
}

bool IsFolder(const fs::path& path) {
  if (std::error_code ignored; !IsObjectUrl(path)) return fs::is_directory(path, ignored);
  const bool is_bucket = path.native().find('/', std::string_view("s3://").size()) == std::string::npos;
  return is_bucket || (!S3Store().SizeOf(path) && !S3Store().List(path).empty());
}

bool IsReadable(const fs::path& file) {
  try {
    return StoreOf(file).SizeOf(file).has_value();
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::permission_denied) throw;
    return false;
  }
}

void ScanRange(Ranges& file, std::int64_t start, std::int64_t length,
               const std::function<void(std::string_view)>& take) {
  for (std::int64_t done = 0; done < length; done += kScanBytes)
    take(file.Scan(start + done, std::min(kScanBytes, length - done)));
}

std::string ReadStored(const fs::path& file) {
  return IsObjectUrl(file) ? std::string(S3Store().Open(file)->Bytes()) : ReadFile(file);
}

void WriteStored(const fs::path& file, std::string_view bytes) {
  const std::unique_ptr<Upload> upload = StoreOf(file).Create(file);
  upload->Append(bytes);
  upload->Commit();
}

bool IsTransient(const std::system_error& error) {
  return error.code() == std::errc::no_space_on_device || error.code().value() == EDQUOT ||
         error.code() == std::errc::resource_unavailable_try_again;
}

}  // namespace swarmflow::training
