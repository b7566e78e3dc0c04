#include "activities/data/token_file.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <charconv>

#include "activities/storage/errors.h"
#include "activities/storage/store.h"
#include "common/text.h"

namespace swarmflow::training {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr std::int64_t kWrittenHeaderBytes = 128;
constexpr std::int64_t kWriteBytes = 1 << 20;

// An llm.c header is 256 32-bit numbers, beginning with one of these magic numbers, a version and the count.
constexpr std::uint64_t kLlmc16Bit = 20240520;
constexpr std::uint64_t kLlmc32Bit = 20240801;
constexpr std::int64_t kLlmcHeaderBytes = 1024;

bool IsLlmc(std::string_view head) {
  return head.size() >= 4 && (IdAt(head, 0, 4) == kLlmc16Bit || IdAt(head, 0, 4) == kLlmc32Bit);
}

bool LooksWide(std::string_view head) {
  const auto ids = std::views::iota(std::int64_t{0}, std::ssize(head) / 4) |
                   std::views::transform([&](std::int64_t i) { return IdAt(head, i, 4); });
  // The high 16 bits of a 32-bit id are below 16. Pairs of 16-bit ids from a tiny vocabulary look the same,
  // but their low halves are small too.
  const auto low_half = [](std::uint64_t id) { return id & 0xffff; };
  if (ids.size() < 64 || std::ranges::max(ids) == 0) return false;
  return std::ranges::max(ids) < 1 << 16 || (std::cmp_less(std::ranges::max(ids), Tokenizer::kMaxSize) &&
                                             low_half(std::ranges::max(ids, {}, low_half)) >= 256);
}

[[noreturn]] void RefuseHeader(const std::string& name, std::int64_t size) {
  throw InputError("{} is cut short at byte {}, within its header; copy or make it again", name, size);
}

TokenLayout ParseLlmc(const std::string& name, std::string_view head) {
  if (std::ssize(head) < kLlmcHeaderBytes) RefuseHeader(name, std::ssize(head));
  const bool wide = IdAt(head, 0, 4) == kLlmc32Bit;
  if (IdAt(head, 1, 4) != (wide ? 7 : 1))
    throw InputError("{} has version {} of llm.c's format, which is not known here; save the ids as .npy",
                     name, IdAt(head, 1, 4));
  return {"llm.c", kLlmcHeaderBytes, static_cast<std::int64_t>(IdAt(head, 2, 4)), wide ? 4 : 2};
}

// The header is a Python dictionary. This gives what follows a key, up to one of `ends`.
std::string ValueIn(std::string_view header, const std::string& key, const char* ends) {
  std::string plain;
  for (const char letter : header) {
    if (letter != ' ' && letter != '\'' && letter != '"') plain += letter;
  }
  const std::size_t at = plain.find(key + ':');
  if (at == std::string::npos) return "";
  plain.erase(0, at + key.size() + 1);
  return plain.substr(0, plain.find_first_of(ends));
}

TokenLayout ParseNpy(const std::string& name, std::string_view head) {
  if (head.size() < 12) RefuseHeader(name, std::ssize(head));
  const std::size_t length_bytes = head[6] == 1 ? 2 : 4;
  TokenLayout layout{"npy",
                     static_cast<std::int64_t>(8 + length_bytes + IdAt(head.substr(8), 0, length_bytes)), 1};
  if (head[6] < 1 || head[6] > 3 || layout.offset > kTokenHeaderBytes)
    throw InputError("{} has a header that numpy.save does not write for an array of ids; save it again",
                     name);
  if (layout.offset > std::ssize(head)) RefuseHeader(name, std::ssize(head));
  const std::string_view header = head.substr(0, layout.offset);

  const std::string type = ValueIn(header, "descr", ",}");
  if (type.size() != 3 || (type[0] != '<' && type[0] != '|') || (type[1] != 'u' && type[1] != 'i') ||
      !std::string_view("1248").contains(type[2]) || type == "|i1") {
    throw InputError(
        "{} holds values of type {:?}, and ids are little-endian whole numbers; save it with "
        "astype('uint32')",
        name, Abbreviate(type, 20));
  }
  layout.width = type[2] - '0';

  const std::string shape = ValueIn(header, "shape", ")");
  int long_axes = 0;
  for (const std::string_view axis : absl::StrSplit(absl::ClippedSubstr(shape, 1), ',')) {
    std::int64_t size = 1;
    const bool is_number =
        axis.empty() || std::from_chars(axis.data(), axis.data() + axis.size(), size).ec == std::errc();
    if (!shape.starts_with('(') || !is_number || size < 0 ||
        __builtin_mul_overflow(layout.count, size, &layout.count))
      throw InputError("{} has a damaged shape in its header; save it again", name);
    long_axes += size > 1 ? 1 : 0;
  }
  if (long_axes > 1 && ValueIn(header, "fortran_order", ",}") != "False")
    throw InputError("{} is stored column by column; save it with numpy.ascontiguousarray", name);
  return layout;
}

std::string NpyHeader(const TokenLayout& layout) {
  constexpr std::int64_t kLength = kWrittenHeaderBytes - 10;
  const std::string dictionary = std::format("{{'descr': '{}u{}', 'fortran_order': False, 'shape': ({},), }}",
                                             layout.width == 1 ? '|' : '<', layout.width, layout.count);
  return std::string(kNpyMagic) + std::string{1, 0, kLength, 0} +
         std::format("{:{}}\n", dictionary, kLength - 1);
}

fs::path InMadeFolder(const fs::path& file) {
  MakeDirectories(fs::absolute(file).parent_path());
  return file;
}

}  // namespace

bool HasTokenHeader(std::string_view head) { return head.starts_with(kNpyMagic) || IsLlmc(head); }

TokenLayout ParseTokenFile(const std::string& name, std::string_view head, std::int64_t size) {
  if (!HasTokenHeader(head)) {
    if (absl::AsciiStrToLower(name).ends_with(".npy"))
      throw InputError("{} does not begin as a .npy file does; save it with numpy.save", name);
    if (size % 2 != 0)
      throw InputError(
          "{} is cut short at byte {}, within a 16-bit id; copy or make it again. If it is text, set "
          "data.format to text",
          name, size);
    if (LooksWide(head))
      throw InputError(
          "{} has no header, and every second id is 0 or close to it, as if they had more than 16 bits; save "
          "them as .npy",
          name);
    return {"nanoGPT", 0, size / 2, 2};
  }
  const TokenLayout layout = IsLlmc(head) ? ParseLlmc(name, head) : ParseNpy(name, head);
  const std::int64_t room = (size - layout.offset) / layout.width;
  if (room < layout.count) {
    throw InputError(
        "{} is cut short at byte {}: it has {} of the {} ids that its header announces; copy or make it "
        "again",
        name, size, room, layout.count);
  }
  if (const std::int64_t end = layout.offset + (layout.count * layout.width); end != size)
    throw InputError(
        "{} goes on after byte {}, where its header says that it ends; make it again, or give a folder of "
        "the parts",
        name, end);
  return layout;
}

TokenWriter::TokenWriter(fs::path file, std::int64_t vocab, mode_t mode)
    : file_(std::move(file)),
      out_(IsObjectUrl(file_) ? scratch_.emplace(fs::temp_directory_path()).Path() / "ids"
                              : InMadeFolder(file_),
           mode),
      layout_{"npy", kWrittenHeaderBytes, 0,
              vocab <= 1 << 8    ? 1
              : vocab <= 1 << 16 ? 2
                                 : 4} {
  if (absl::AsciiStrToLower(file_.extension().string()) == ".bin") {
    if (layout_.width > 2)
      throw InputError("{} would hold 16-bit ids, which are too small for these; name a .npy file",
                       file_.string());
    layout_ = {"nanoGPT", 0, 0, 2};
  }
  buffer_.resize(layout_.offset);
}

void TokenWriter::Append(std::span<const TokenId> ids) {
  for (const TokenId& id : ids) buffer_.append(reinterpret_cast<const char*>(&id), layout_.width);
  layout_.count += std::ssize(ids);
  if (std::ssize(buffer_) < kWriteBytes) return;
  out_.Append(buffer_);
  buffer_.clear();
}

TokenLayout TokenWriter::Commit() {
  out_.Append(buffer_);
  if (layout_.offset > 0) out_.OverwriteStart(NpyHeader(layout_));
  out_.Commit();
  if (!scratch_) return layout_;
  const std::unique_ptr<Ranges> whole = StoreOf(scratch_->Path()).OpenRanges(scratch_->Path() / "ids");
  const std::unique_ptr<Upload> upload = StoreOf(file_).Create(file_);
  ScanRange(*whole, 0, whole->Size(), [&](std::string_view bytes) { upload->Append(bytes); });
  upload->Commit();
  return layout_;
}

}  // namespace swarmflow::training
