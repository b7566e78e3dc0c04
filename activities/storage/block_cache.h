#pragma once

#include <functional>
#include <future>
#include <list>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>

namespace swarmflow::training {

// An LRU cache of a slow file's blocks, up to kCapacity bytes. Safe on any thread.
class BlockCache {
 public:
  static constexpr std::int64_t kBlock = 16 << 10;
  static constexpr std::int64_t kCapacity = 64 << 20;

  // `fetch` starts to read the block at an offset: kBlock bytes, or fewer at the end of the file.
  explicit BlockCache(std::function<std::shared_future<std::string>(std::int64_t)> fetch)
      : fetch_(std::move(fetch)) {}

  // Read and Expect work as in Ranges. A block that could not be fetched is fetched again by the next call.
  std::string Read(std::span<const std::int64_t> starts, std::int64_t length);
  void Expect(std::span<const std::int64_t> starts, std::int64_t length) { Request(starts, length); }

 private:
  using Block = std::shared_future<std::string>;
  using Blocks = std::list<std::pair<std::int64_t, Block>>;

  std::vector<Block> Request(std::span<const std::int64_t> starts, std::int64_t length);

  const std::function<Block(std::int64_t)> fetch_;
  std::mutex mutex_;
  Blocks blocks_;  // The most recently used first.
  std::unordered_map<std::int64_t, Blocks::iterator> index_;
};

}  // namespace swarmflow::training
