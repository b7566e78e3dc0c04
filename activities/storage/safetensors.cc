#include "activities/storage/safetensors.h"

#include <bit>
#include <cstring>

#include "activities/storage/errors.h"
#include "common/json.h"
#include "common/text.h"

namespace swarmflow::training {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr std::int64_t kMaxValues = std::int64_t{1} << 48;

}  // namespace

void WriteSafetensors(const std::vector<TensorView>& tensors,
                      const std::function<void(std::string_view)>& write) {
  nlohmann::ordered_json header{{"__metadata__", {{"format", "pt"}, {"swarmflow_format", "1"}}}};
  std::size_t offset = 0;
  for (const TensorView& tensor : tensors) {
    header[tensor.name] = {
        {"dtype", "F32"}, {"shape", tensor.sizes}, {"data_offsets", {offset, offset + tensor.bytes.size()}}};
    offset += tensor.bytes.size();
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const std::uint64_t length = text.size();
  write({reinterpret_cast<const char*>(&length), sizeof length});
  write(text);
  for (const TensorView& tensor : tensors) write(tensor.bytes);
}

SafetensorsFile::SafetensorsFile(std::string name, std::unique_ptr<Blob> file)
    : path_(std::move(name)), file_(std::move(file)) {
  try {
    ParseHeader();
  } catch (const std::exception& error) {
    throw InputError("{} is not a whole safetensors file: {}", path_, error.what());
  }
}

void SafetensorsFile::ParseHeader() {
  std::string_view rest = file_->Bytes();
  std::uint64_t length = 0;
  if (rest.size() < sizeof length) throw InputError("it has only {} bytes", rest.size());
  std::memcpy(&length, rest.data(), sizeof length);
  rest.remove_prefix(sizeof length);
  if (length > std::min<std::uint64_t>(rest.size(), kMaxHeaderBytes))
    throw InputError("its header claims {} bytes", length);
  const nlohmann::json header = ReadJson(rest.substr(0, length));
  if (!header.is_object()) throw InputError("its header is not a JSON object");
  rest.remove_prefix(length);

  for (const auto& [name, fields] : header.items()) {
    if (name == "__metadata__") continue;
    const auto [begin, end] = fields.at("data_offsets").get<std::pair<std::uint64_t, std::uint64_t>>();
    if (begin > end || end > rest.size())
      throw InputError("tensor {} lies beyond its end", Abbreviate(name, 100));
    const Entry& entry =
        entries_[name] = {fields.at("dtype"), fields.at("shape"), rest.substr(begin, end - begin)};
    std::int64_t count = 1;
    for (const std::int64_t size : entry.sizes) {
      if (size < 0 || __builtin_mul_overflow(count, size, &count) || count > kMaxValues)
        throw InputError("tensor {} has an impossible shape", Abbreviate(name, 100));
    }
  }
}

std::string_view SafetensorsFile::Floats(const std::string& name,
                                         const std::vector<std::int64_t>& sizes) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) throw InputError("{} has no tensor {}, which the model needs", path_, name);
  const Entry& entry = found->second;
  if (entry.type != "F32")
    throw InputError("{} has {} as {:.20}; convert it to F32", path_, name, entry.type);
  if (entry.sizes != sizes) {
    throw InputError("{} has {} with shape {}, and the model needs {}", path_, name,
                     Abbreviate(std::format("{}", entry.sizes), 100), sizes);
  }
  std::size_t bytes = sizeof(float);
  for (const std::int64_t size : sizes) bytes *= size;
  if (entry.bytes.size() != bytes)
    throw InputError("{} has {} bytes for {}, whose shape takes {}", path_, entry.bytes.size(), name, bytes);
  return entry.bytes;
}

std::vector<TensorView> SafetensorsFile::Weights() const {
  std::vector<TensorView> weights;
  for (const auto& [name, entry] : entries_) {
    if (!name.starts_with(kFirstMoment) && !name.starts_with(kSecondMoment))
      weights.push_back({name, entry.sizes, Floats(name, entry.sizes)});
  }
  std::ranges::stable_sort(weights, {}, [](const TensorView& view) { return view.bytes.data(); });
  return weights;
}

}  // namespace swarmflow::training
