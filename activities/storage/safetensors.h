#pragma once

// The safetensors format: the length of a JSON header as 8 little-endian bytes, the header, and the
// tensors' bytes. The tensors that we write are float32.

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "activities/arithmetic/values.h"
#include "activities/storage/store.h"

namespace swarmflow::training {

// Hands `write` the file's bytes, piece by piece. Equal tensors always make equal bytes.
void WriteSafetensors(const std::vector<TensorView>& tensors,
                      const std::function<void(std::string_view)>& write);

// A stored file. Throws std::system_error if it cannot be read, and InputError for what it holds.
class SafetensorsFile {
 public:
  struct Entry {
    std::string type;
    std::vector<std::int64_t> sizes;
    std::string_view bytes;
  };

  explicit SafetensorsFile(const fs::path& path) : SafetensorsFile(path, StoreOf(path).Open(path)) {}
  SafetensorsFile(std::string name, std::unique_ptr<Blob> file);

  [[nodiscard]] const std::map<std::string, Entry>& Entries() const { return entries_; }
  [[nodiscard]] std::string_view Bytes() const { return file_->Bytes(); }

  // The bytes of a float32 tensor that must have these sizes.
  [[nodiscard]] std::string_view Floats(const std::string& name,
                                        const std::vector<std::int64_t>& sizes) const;
  // All but Adam's moments, in the order in which they lie. They must be float32.
  [[nodiscard]] std::vector<TensorView> Weights() const;

 private:
  void ParseHeader();

  std::string path_;
  std::unique_ptr<Blob> file_;
  std::map<std::string, Entry> entries_;
};

}  // namespace swarmflow::training
