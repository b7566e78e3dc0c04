#include "activities/data/example_file.h"

#include <numeric>

#include "activities/data/data_program.h"
#include "activities/storage/digest.h"
#include "activities/storage/errors.h"
#include "common/text.h"

namespace swarmflow::training {
namespace {

constexpr std::string_view kExampleMagic = "SWFEXMP1";

std::string_view BytesOf(const auto& values) {
  return {reinterpret_cast<const char*>(values.data()), sizeof(*values.data()) * values.size()};
}

v1::TokenFile DescribeRows(std::span<const RowEntry> index, std::int64_t max_tokens) {
  const auto past =
      std::ranges::upper_bound(index, static_cast<std::uint64_t>(max_tokens), {}, &RowEntry::words);
  const std::size_t rows =
      std::min<std::size_t>(std::max<std::ptrdiff_t>(past - index.begin() - 1, 1), index.size() - 1);
  v1::TokenFile file;
  file.set_offset(kExampleHeaderBytes + index.size_bytes());
  file.set_width(sizeof(TokenId));
  file.set_rows(rows);
  file.set_count(index[rows].words);
  file.set_targets(index[rows].targets);
  return file;
}

// Sorts the items by row, and gives each row's end.
std::vector<std::uint32_t> Pack(std::vector<SpooledItem>& items, std::uint64_t capacity) {
  std::ranges::stable_sort(items, std::greater(),
                           [](const SpooledItem& item) { return std::uint64_t{item.length}; });
  std::map<std::uint64_t, std::vector<std::uint32_t>> rows_by_room;
  std::vector<std::uint32_t> row_of;
  std::vector<std::uint32_t> ends;
  for (const SpooledItem& item : items) {
    std::uint64_t room = capacity;
    auto row = static_cast<std::uint32_t>(ends.size());
    if (const auto best = rows_by_room.lower_bound(item.length); best != rows_by_room.end()) {
      room = best->first;
      row = best->second.back();
      best->second.pop_back();
      if (best->second.empty()) rows_by_room.erase(best);
    } else {
      ends.push_back(0);
    }
    ++ends[row];
    row_of.push_back(row);
    if (room > item.length) rows_by_room[room - item.length].push_back(row);
  }
  std::exclusive_scan(ends.begin(), ends.end(), ends.begin(), 0U);
  std::vector<SpooledItem> sorted(items.size());
  for (const auto& [item, row] : std::views::zip(items, row_of)) sorted[ends[row]++] = item;
  items = std::move(sorted);
  return ends;
}

}  // namespace

RowLayout::RowLayout(const Config& config, std::vector<SpooledItem> items, bool shuffled)
    : items_(std::move(items)) {
  if (items_.size() >= UINT32_MAX)
    throw InputError("the data has more than {} examples; use a part of it", FormatCount(UINT32_MAX));
  if (shuffled) order_.emplace(config.seed, "validation");
  if (config.data.packing == true) {
    ends_ = Pack(items_, config.model.context + 1);
  } else {
    ends_.resize(items_.size());
    std::ranges::iota(ends_, 1U);
  }
}

void RowLayout::EachRow(const std::function<void(std::span<const SpooledItem>)>& take) const {
  for (std::uint64_t place = 0; place < ends_.size(); ++place) {
    const std::uint64_t row = order_ ? order_->Permute(place, ends_.size()) : place;
    const std::uint32_t first = row == 0 ? 0 : ends_[row - 1];
    take(std::span(items_).subspan(first, ends_[row] - first));
  }
}

std::vector<RowEntry> RowLayout::Index() const {
  std::vector<RowEntry> index(1);
  index.reserve(ends_.size() + 1);
  EachRow([&](std::span<const SpooledItem> row) {
    RowEntry entry = index.back();
    for (const SpooledItem& item : row) entry = {entry.words + item.length, entry.targets + item.Targets()};
    index.push_back(entry);
  });
  return index;
}

v1::TokenFile RowLayout::Measure(std::int64_t max_tokens) const { return DescribeRows(Index(), max_tokens); }

void RowLayout::Write(const Spool& spool, const fs::path& file) const {
  WritePrivate(file, [&](const auto& write) {
    write(kExampleMagic);
    write(BytesOf(std::array{std::uint64_t{ends_.size()}}));
    write(BytesOf(Index()));
    std::vector<TokenId> words;
    EachRow([&](std::span<const SpooledItem> row) {
      for (const SpooledItem& item : row) {
        const std::size_t first = words.size();
        spool.Read(item, [&](std::span<TokenId> ids) {
          for (const TokenId id : ids) words.push_back(item.IsText() ? id | kTarget : id);
        });
        words[first] = (words[first] & kIdBits) | kFirstOfExample;
      }
      if (words.size() >= 1 << 18) write(BytesOf(std::exchange(words, {})));
    });
    write(BytesOf(words));
  });
}

v1::TokenFile DescribeExamples(const fs::path& file, std::int64_t max_tokens) {
  const std::unique_ptr<Ranges> opened = OpenData(file);
  const auto size = static_cast<std::uint64_t>(opened->Size());
  const std::string head = opened->Scan(0, std::min(opened->Size(), kExampleHeaderBytes));
  const std::uint64_t rows =
      std::ssize(head) == kExampleHeaderBytes && head.starts_with(kExampleMagic) ? IdAt(head, 1, 8) : 0;
  std::vector<RowEntry> index;
  if (rows > 0 && rows < (size - kExampleHeaderBytes) / sizeof(RowEntry)) {
    index.resize(rows + 1);
    char* place = reinterpret_cast<char*>(index.data());
    ScanRange(*opened, kExampleHeaderBytes, std::ssize(BytesOf(index)),
              [&](std::string_view bytes) { place = std::ranges::copy(bytes, place).out; });
  }
  if (index.empty() ||
      kExampleHeaderBytes + BytesOf(index).size() + (sizeof(TokenId) * index.back().words) != size)
    throw InputError(
        "{} is not a whole file of examples; put the original back, or name the data with --data",
        file.string());
  v1::TokenFile described = DescribeRows(index, max_tokens);
  described.set_path(file);
  *described.mutable_fingerprint() = DataFingerprintOf(file, *opened);
  return described;
}

void WritePrivate(const fs::path& file,
                  const std::function<void(const std::function<void(std::string_view)>&)>& produce) {
  const auto fill = [&](auto&& out) {
    produce([&](std::string_view bytes) { out.Append(bytes); });
    out.Commit();
  };
  if (IsObjectUrl(file)) {
    fill(*StoreOf(file).Create(file));
    return;
  }
  MakeDirectories(file.parent_path());
  fill(AtomicFile(file, 0600));
}

}  // namespace swarmflow::training
