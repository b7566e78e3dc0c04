#include "activities/data/spool.h"

#include <fcntl.h>
#include <unistd.h>

#include "activities/backends/values.h"
#include "activities/data/data_program.h"

namespace swarmflow::training {
namespace {

constexpr std::size_t kSpoolBuffer = 1 << 18;

}  // namespace

Spool::Spool(const fs::path& folder) : folder_(folder) {
  if (folder.empty()) return;
  MakeDirectories(folder);
  std::string name = folder / ".spool-XXXXXX.partial";
  file_ = Descriptor(mkostemps(name.data(), sizeof ".partial" - 1, O_CLOEXEC));
  if (file_.Get() < 0) ThrowErrno("write in", folder);
  unlink(name.c_str());
}

void Spool::Flush() {
  std::string_view bytes(reinterpret_cast<const char*>(buffer_.data()), sizeof(TokenId) * buffer_.size());
  while (file_.Get() >= 0 && !bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(file_.Get(), bytes.data(), bytes.size()));
    if (written < 0) ThrowErrno("write in", folder_);
    bytes.remove_prefix(written);
  }
  buffer_.clear();
}

std::vector<SpooledItem> Spool::Add(const Reading& reading, const Tokenizer& tokenizer, std::int64_t vocab,
                                    DataCounts& counts) {
  std::vector<SpooledItem> items;
  SpooledItem item{.start = size_};
  const auto take = [&](std::span<const TokenId> ids) {
    buffer_.append_range(ids);
    size_ += ids.size();
    item.targets += std::ranges::count_if(ids, [](TokenId id) { return id >= kTarget; });
    if (buffer_.size() >= kSpoolBuffer) Flush();
  };
  const auto end = [&](bool is_example) {
    item.length = size_ - item.start;
    if (item.length > 0 || is_example) items.push_back(item);
    item = {.start = size_};
  };
  counts = reading.Read(tokenizer, vocab, {take, end});
  Flush();
  return items;
}

void Spool::Read(const SpooledItem& item, const std::function<void(std::span<TokenId>)>& take) const {
  std::vector<TokenId> ids;
  for (std::uint64_t done = 0; done < item.length; done += ids.size()) {
    ids.resize(std::min<std::uint64_t>(item.length - done, kSpoolBuffer));
    const std::size_t bytes = sizeof(TokenId) * ids.size();
    if (std::cmp_not_equal(
            TEMP_FAILURE_RETRY(pread(file_.Get(), ids.data(), bytes,
                                     static_cast<off_t>(sizeof(TokenId) * (item.start + done)))),
            bytes))
      ThrowErrno("read in", folder_);
    take(ids);
  }
}

std::int64_t TokensIn(const std::vector<SpooledItem>& items) {
  std::int64_t count = 0;
  for (const SpooledItem& item : items) count += static_cast<std::int64_t>(item.length);
  return count;
}

std::vector<SpooledItem> HoldOut(const Config& config, std::vector<SpooledItem>& items) {
  // Examples are counted, dropped ones too, so that the choice is the same for any context.
  const bool has_examples = !std::ranges::all_of(items, &SpooledItem::IsText);
  const auto total = static_cast<double>(has_examples ? std::ssize(items) : TokensIn(items));
  const double wanted = config.data.validation_fraction * total;
  const KeyedRandom random(config.seed, "held-out");
  std::vector<std::uint64_t> chosen;
  double taken = 0;
  for (std::uint64_t i = 0; i < items.size() && taken < wanted; ++i) {
    const std::uint64_t index = random.Permute(i, items.size());
    const double with_it = taken + (has_examples ? 1 : static_cast<double>(items[index].length));
    if (with_it >= total || (with_it > 1.5 * wanted && !has_examples)) continue;
    chosen.push_back(index);
    taken = with_it;
  }
  if (!has_examples && (taken < wanted / 2 || taken <= static_cast<double>(config.model.context))) return {};
  std::ranges::sort(chosen);
  std::vector<SpooledItem> held_out;
  held_out.reserve(chosen.size());
  for (const std::uint64_t index : chosen) held_out.push_back(std::exchange(items[index], {}));
  std::erase_if(items, [](const SpooledItem& item) { return item.length == 0; });
  return held_out;
}

void CutDocuments(std::vector<SpooledItem>& items, std::int64_t context) {
  if (std::ranges::none_of(items, &SpooledItem::IsText)) return;
  std::vector<SpooledItem> pieces;
  for (const SpooledItem& item : items) {
    if (!item.IsText()) pieces.push_back(item);
    for (std::uint64_t at = 0; item.IsText() && at + 1 < item.length; at += context)
      pieces.push_back({item.start + at, std::min<std::uint64_t>(context + 1, item.length - at)});
  }
  items = std::move(pieces);
}

}  // namespace swarmflow::training
