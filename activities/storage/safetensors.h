#pragma once

// The safetensors format: the length of a JSON header as 8 little-endian bytes, the header, and the
// tensors' bytes. The tensors that we write are float32, but for frozen ones.

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "activities/backends/values.h"
#include "activities/storage/store.h"

namespace swarmflow::training {

// Returns the bytes that precede the tensors' data. Only the tensors' names and sizes are read.
std::string SafetensorsHeader(const std::vector<TensorView>& tensors);

// What a file's header says. Its methods throw InputError.
class SafetensorsIndex {
 public:
  struct Entry {
    std::string type;
    std::vector<std::int64_t> sizes;
    std::int64_t start = 0;  // Within the file.
    std::int64_t length = 0;
  };

  // `read(start, length)` gives bytes of a file of `size`.
  SafetensorsIndex(std::string name, std::int64_t size,
                   const std::function<std::string(std::int64_t, std::int64_t)>& read);
  SafetensorsIndex(std::string name, Ranges& file)
      : SafetensorsIndex(std::move(name), file.Size(), std::bind_front(&Ranges::Scan, &file)) {}

  [[nodiscard]] const std::map<std::string, Entry>& Entries() const { return entries_; }
  // A tensor that must have these sizes, and that type.
  [[nodiscard]] const Entry& Floats(const std::string& name, const std::vector<std::int64_t>& sizes,
                                    bool bfloat16 = false) const;
  // The names of all tensors except Adam's moments, in file order. These tensors must be float32.
  [[nodiscard]] std::vector<std::string> Weights() const;

 private:
  std::string path_;
  std::map<std::string, Entry> entries_;
};

// A whole stored file. Throws std::system_error if it cannot be read, and InputError for invalid content.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(const fs::path& path) : SafetensorsFile(path, StoreOf(path).Open(path)) {}
  SafetensorsFile(std::string name, std::unique_ptr<Blob> file);

  [[nodiscard]] const SafetensorsIndex& Index() const { return index_; }
  [[nodiscard]] std::string_view Bytes() const { return file_->Bytes(); }
  [[nodiscard]] std::string_view Bytes(const SafetensorsIndex::Entry& entry) const {
    return Bytes().substr(entry.start, entry.length);
  }
  [[nodiscard]] std::string_view Floats(const std::string& name,
                                        const std::vector<std::int64_t>& sizes) const {
    return Bytes(index_.Floats(name, sizes));
  }

 private:
  std::unique_ptr<Blob> file_;
  SafetensorsIndex index_;
};

}  // namespace swarmflow::training
