#include "activities/data/sources.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include <fnmatch.h>

#include <algorithm>

#include "activities/storage/errors.h"
#include "common/text.h"

namespace swarmflow::training {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t kMaxFiles = 1'000'000;
constexpr std::size_t kMaxNamedFiles = 10;
constexpr std::string_view kLeaveOut = "leave it out with data.exclude";

struct Container {
  std::string_view magic;
  std::string_view name;
  std::string_view remedy;
};

constexpr std::array kContainers = {
    Container{"\3757zXZ\0"sv, "compressed with xz", "unpack it with unxz"},
    Container{"\x04\x22\x4d\x18"sv, "compressed with LZ4", "unpack it with unlz4"},
    Container{"PK\3\4"sv, "a zip archive", "unpack it with unzip"},
    Container{"7z\xbc\xaf\x27\x1c"sv, "a 7z archive", "unpack it with 7z x"},
    Container{"ARROW1\0"sv, "an Arrow table", "save it as Parquet or JSON Lines"},
    Container{"%PDF-1."sv, "a PDF", "save its text, as with pdftotext"},
    Container{"\xff\xd8\xff"sv, "a picture", kLeaveOut},
    Container{"\x89PNG"sv, "a picture", kLeaveOut},
    Container{"GIF87a"sv, "a picture", kLeaveOut},
    Container{"GIF89a"sv, "a picture", kLeaveOut},
};

void RefuseContainers(const std::string& name, std::string_view head) {
  const auto refuse = [&](const Container& found) {
    throw InputError("the data file {} is {}; {}", name, found.name, found.remedy);
  };
  for (const Container& container : kContainers) {
    if (head.starts_with(container.magic)) refuse(container);
  }
  if (head.starts_with("BZh") && head.find("1AY&SY") == 4)
    refuse({"", "compressed with bzip2", "unpack it with bunzip2"});
  if (head.size() > 512 && head.substr(257).starts_with("ustar") && head[99] == '\0')
    refuse({"", "a tar archive", "unpack it with tar -xf"});
}

bool IsCompressed(std::string_view head) {
  return head.starts_with("\x1f\x8b\x08") || head.starts_with("\x28\xb5\x2f\xfd");
}

bool BeginsAsJson(std::string_view text) {
  const auto takes = [&](char letter) {
    text = absl::StripLeadingAsciiWhitespace(text);
    return absl::ConsumePrefix(&text, std::string_view(&letter, 1));
  };
  takes('[');
  return takes('{') && takes('"');
}

DataFormat FormatOf(const fs::path& file, std::string_view head) {
  const std::string ending = absl::AsciiStrToLower(file.extension().string());
  if (HasTokenHeader(head) || ending == ".npy" || ending == ".bin") return DataFormat::kTokens;
  if (head.starts_with("PAR1\x15") || ending == ".parquet") return DataFormat::kParquet;
  if (ending == ".csv" || ending == ".tsv") return DataFormat::kCsv;
  if (ending == ".jsonl" || ending == ".ndjson" || ending == ".json") return DataFormat::kJsonl;
  return IsCompressed(head) || BeginsAsJson(absl::StripPrefix(head, "\xef\xbb\xbf")) ? DataFormat::kAuto
                                                                                     : DataFormat::kText;
}

Source Examine(const fs::path& file, DataFormat format, bool in_folder) {
  const std::unique_ptr<Ranges> opened = OpenData(file);
  const std::string head = opened->Scan(0, std::min(opened->Size(), kTokenHeaderBytes));
  RefuseLfsPointer(file, head);
  RefuseContainers(file, head);
  Source source{file, format == DataFormat::kAuto ? FormatOf(file, head) : format, opened->Size()};
  if (source.format == DataFormat::kTokens) {
    if (IsCompressed(head))
      throw InputError("the token file {} is compressed; unpack it with gunzip or unzstd", file.string());
    source.layout = ParseTokenFile(file, head, source.size);
    return source;
  }
  if (head.starts_with("\xff\xfe") || head.starts_with("\xfe\xff"))
    throw InputError("the data file {} is in UTF-16; save it as UTF-8, as with iconv -f UTF-16 -t UTF-8",
                     file.string());
  source.compressed = IsCompressed(head);
  if (format == DataFormat::kAuto && source.format == DataFormat::kText && in_folder && head.contains('\0'))
    throw InputError("the data file {} is not text; {}", file.string(), kLeaveOut);
  const std::int64_t mark = head.starts_with("\xef\xbb\xbf") ? 3 : 0;
  source.layout = {"text", mark, source.size - mark};
  return source;
}

struct Walk {
  // `within` is the path from the data's folder.
  void Visit(const fs::path& path, const fs::path& within) {
    if (check) check(path);
    if (!IsFolder(path)) {
      if (sources.size() + problems.size() == kMaxFiles)
        throw InputError("the data has more than {} files; join them as JSON Lines", FormatCount(kMaxFiles));
      try {
        sources.push_back(Examine(path, format, !within.empty()));
      } catch (const InputError& error) {
        problems.emplace_back(error.what());
      }
      return;
    }
    // A symbolic link has led back to a folder that was already visited.
    if (!IsObjectUrl(path) && !visited.insert(fs::canonical(path)).second) return;
    std::vector<std::string> names = StoreOf(path).List(path);
    std::ranges::sort(names);
    for (const std::string& name : names) {
      if (!name.starts_with('.') && !name.ends_with(TokenizerBeside("")) && !Excludes(within / name))
        Visit(path / name, within / name);
    }
  }

  [[nodiscard]] bool Excludes(const fs::path& within) const {
    return std::ranges::any_of(exclude, [&](const std::string& given) {
      const std::string pattern(absl::StripSuffix(absl::StripPrefix(given, "./"), "/"));
      return fnmatch(pattern.c_str(), within.c_str(), FNM_CASEFOLD) == 0 ||
             fnmatch(pattern.c_str(), within.filename().c_str(), FNM_CASEFOLD) == 0;
    });
  }

  DataFormat format;
  const PathCheck& check;
  const std::vector<std::string>& exclude;
  std::set<fs::path> visited;
  std::vector<Source> sources;
  std::vector<std::string> problems;
};

}  // namespace

std::unique_ptr<Ranges> OpenData(const fs::path& file) {
  try {
    return StoreOf(file).OpenRanges(file);
  } catch (const std::system_error& error) {
    if (IsObjectUrl(file)) throw;
    throw InputError("cannot read the data file {}: {}; the data must be a regular file, or a folder of them",
                     file.string(), error.code().message());
  }
}

std::vector<Source> FindSources(const fs::path& path, DataFormat format, const PathCheck& check,
                                const SourceOptions& options) {
  Walk walk{format, check, options.exclude};
  walk.Visit(path, {});
  if (options.problems != nullptr && !walk.sources.empty()) {
    options.problems->append_range(walk.problems);
  } else if (const std::size_t count = walk.problems.size(); count > 0) {
    walk.problems.resize(std::min(count, kMaxNamedFiles));
    if (count > kMaxNamedFiles)
      walk.problems.push_back(
          std::format("`swarmctl data inspect` names the other {}", count - kMaxNamedFiles));
    throw InputError("{}", absl::StrJoin(walk.problems, ". Also, "));
  }
  const std::vector<Source>& found = walk.sources;
  if (std::ranges::all_of(found, [](const Source& source) { return source.layout.count == 0; }))
    throw InputError("the data {} is empty; give a file or a folder with text in it", path.string());
  const auto tokens = std::ranges::find(found, DataFormat::kTokens, &Source::format);
  const auto text =
      std::ranges::find_if(found, [](const Source& source) { return source.format != DataFormat::kTokens; });
  if (tokens != found.end() && text != found.end()) {
    throw InputError(
        "the data has both a token file, {}, and text, {}; name one file, or a folder with one kind",
        tokens->path.string(), text->path.string());
  }
  return std::move(walk.sources);
}

void ExpectOutside(const fs::path& data, const fs::path& output) {
  const auto [in_data, in_output] = std::ranges::mismatch(data, output);
  const auto hidden = [](const fs::path& name) { return name.native().starts_with('.'); };
  if (in_data == data.end() && std::none_of(in_output, output.end(), hidden))
    throw InputError("{} is within the data, {}, and would be read as part of it; choose another place",
                     output.string(), data.string());
}

}  // namespace swarmflow::training
