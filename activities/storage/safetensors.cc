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

std::int64_t FloatBytes(const std::vector<std::int64_t>& sizes, bool bfloat16) {
  return std::ranges::fold_left(sizes, std::int64_t{bfloat16 ? 2 : 4}, std::multiplies());
}

std::map<std::string, SafetensorsIndex::Entry> ParseHeader(
    std::int64_t size, const std::function<std::string(std::int64_t, std::int64_t)>& read) {
  std::uint64_t length = 0;
  if (std::cmp_less(size, sizeof length)) throw InputError("it has only {} bytes", size);
  std::memcpy(&length, read(0, sizeof length).data(), sizeof length);
  if (length > std::min<std::uint64_t>(size - sizeof length, kMaxHeaderBytes))
    throw InputError("its header claims {} bytes", length);
  const nlohmann::json header = ReadJson(read(sizeof length, static_cast<std::int64_t>(length)));
  if (!header.is_object()) throw InputError("its header is not a JSON object");
  const std::uint64_t first = sizeof length + length;

  std::map<std::string, SafetensorsIndex::Entry> entries;
  for (const auto& [name, fields] : header.items()) {
    if (name == "__metadata__") continue;
    const auto [begin, end] = fields.at("data_offsets").get<std::pair<std::uint64_t, std::uint64_t>>();
    if (begin > end || end > size - first)
      throw InputError("tensor {} lies beyond its end", Abbreviate(name, 100));
    const SafetensorsIndex::Entry& entry =
        entries[name] = {fields.at("dtype"), fields.at("shape"), static_cast<std::int64_t>(first + begin),
                         static_cast<std::int64_t>(end - begin)};
    std::int64_t count = 1;
    for (const std::int64_t each : entry.sizes) {
      if (each < 0 || __builtin_mul_overflow(count, each, &count) || count > kMaxValues)
        throw InputError("tensor {} has an impossible shape", Abbreviate(name, 100));
    }
  }
  return entries;
}

}  // namespace

std::string SafetensorsHeader(const std::vector<TensorView>& tensors) {
  nlohmann::ordered_json header{{"__metadata__", {{"format", "pt"}, {"swarmflow_format", "1"}}}};
  std::int64_t offset = 0;
  for (const TensorView& tensor : tensors) {
    const std::int64_t end = offset + FloatBytes(tensor.sizes, tensor.bfloat16);
    header[tensor.name] = {{"dtype", tensor.bfloat16 ? "BF16" : "F32"},
                           {"shape", tensor.sizes},
                           {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const std::uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + text;
}

SafetensorsFile::SafetensorsFile(std::string name, std::unique_ptr<Blob> file)
    : file_(std::move(file)),
      index_(std::move(name), std::ssize(Bytes()), [this](std::int64_t start, std::int64_t length) {
        return std::string(Bytes().substr(start, length));
      }) {}

SafetensorsIndex::SafetensorsIndex(std::string name, std::int64_t size,
                                   const std::function<std::string(std::int64_t, std::int64_t)>& read)
    : path_(std::move(name)) {
  if (size > 0 && size < 1024) RefuseLfsPointer(path_, read(0, size));
  try {
    entries_ = ParseHeader(size, read);
  } catch (const std::system_error&) {
    throw;
  } catch (const std::exception& error) {
    throw InputError("{} is not a whole safetensors file: {}", path_, error.what());
  }
}

const SafetensorsIndex::Entry& SafetensorsIndex::Floats(const std::string& name,
                                                        const std::vector<std::int64_t>& sizes,
                                                        bool bfloat16) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) throw InputError("{} has no tensor {}, which the model needs", path_, name);
  const Entry& entry = found->second;
  if (const char* type = bfloat16 ? "BF16" : "F32"; entry.type != type)
    throw InputError("{} has {} as {:.20}; convert it to {}", path_, name, entry.type, type);
  if (entry.sizes != sizes) {
    throw InputError("{} has {} with shape {}, and the model needs {}", path_, name,
                     Abbreviate(std::format("{}", entry.sizes), 100), sizes);
  }
  if (entry.length != FloatBytes(sizes, bfloat16))
    throw InputError("{} has {} bytes for {}, whose shape takes {}", path_, entry.length, name,
                     FloatBytes(sizes, bfloat16));
  return entry;
}

std::vector<std::string> SafetensorsIndex::Weights() const {
  std::vector<std::string> weights;
  for (const auto& [name, entry] : entries_) {
    if (name.starts_with(kFirstMoment) || name.starts_with(kSecondMoment)) continue;
    std::ignore = Floats(name, entry.sizes);
    weights.push_back(name);
  }
  std::ranges::stable_sort(weights, {}, [this](const std::string& name) { return entries_.at(name).start; });
  return weights;
}

}  // namespace swarmflow::training
