#include "activities/storage/block_cache.h"

namespace swarmflow::training {
namespace {

bool HasFailed(const std::shared_future<std::string>& block) {
  try {
    if (block.wait_for(std::chrono::seconds(0)) == std::future_status::ready) block.get();
    return false;
  } catch (const std::exception&) {
    return true;
  }
}

}  // namespace

std::vector<BlockCache::Block> BlockCache::Request(std::span<const std::int64_t> starts,
                                                   std::int64_t length) {
  std::vector<Block> needed;
  const std::scoped_lock lock(mutex_);
  for (const std::int64_t start : starts) {
    for (std::int64_t offset = start / kBlock * kBlock; offset < start + length; offset += kBlock) {
      const auto [entry, is_new] = index_.try_emplace(offset);
      if (is_new) entry->second = blocks_.emplace(blocks_.end(), offset, Block());
      blocks_.splice(blocks_.begin(), blocks_, entry->second);
      Block& block = entry->second->second;
      if (!block.valid() || HasFailed(block)) block = fetch_(offset);
      needed.push_back(block);
    }
  }
  for (; std::ssize(blocks_) > kCapacity / kBlock; blocks_.pop_back()) index_.erase(blocks_.back().first);
  return needed;
}

std::string BlockCache::Read(std::span<const std::int64_t> starts, std::int64_t length) {
  const std::vector<Block> blocks = Request(starts, length);
  auto block = blocks.begin();
  std::string bytes;
  for (const std::int64_t start : starts) {
    for (std::int64_t at = start; at < start + length; at += kBlock - (at % kBlock))
      bytes += std::string_view((block++)->get()).substr(at % kBlock, start + length - at);
  }
  return bytes;
}

}  // namespace swarmflow::training
