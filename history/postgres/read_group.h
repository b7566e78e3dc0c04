#pragma once

#include <mutex>
#include <vector>

#include "history/postgres/database_thread.h"

namespace swarmflow::history {

// Makes one job, and so one round trip, of the reads of one kind that wait for a database thread. A read that
// finds the thread idle does not wait for others. Use it within turns.
template <class Key, class Value>
class ReadGroup {
 public:
  // Gives one value for each key, in their order.
  using ReadAll = std::vector<Value> (*)(Connection&, const std::vector<Key>&);

  ReadGroup(DatabaseThread& thread, ReadAll read_all) : thread_(thread), read_all_(read_all) {}

  void Add(Key key, Callback<Value> done) {
    if (const std::shared_ptr<Reads> reads = open_.lock(); reads && reads->TryAdd(key, done)) return;
    const auto reads = std::make_shared<Reads>();
    reads->TryAdd(key, done);
    open_ = reads;
    thread_.Submit([reads, read_all = read_all_](Connection& connection) -> Callback<> {
      reads->Seal();
      return [reads, values = read_all(connection, reads->keys)] mutable {
        for (std::size_t i = 0; i < values.size(); ++i) reads->callbacks[i](std::move(values[i]));
      };
    });
  }

  // Later reads will run after all the jobs that have been submitted so far.
  void Close() { open_.reset(); }

 private:
  struct Reads {
    static constexpr std::size_t kMost = 128;

    bool TryAdd(Key& key, Callback<Value>& done) {
      const std::scoped_lock lock(mutex);
      if (sealed || keys.size() == kMost) return false;
      keys.push_back(std::move(key));
      callbacks.push_back(std::move(done));
      return true;
    }
    void Seal() {
      const std::scoped_lock lock(mutex);
      sealed = true;
    }

    std::mutex mutex;
    bool sealed = false;
    std::vector<Key> keys;
    std::vector<Callback<Value>> callbacks;
  };

  DatabaseThread& thread_;
  ReadAll read_all_;
  std::weak_ptr<Reads> open_;
};

}  // namespace swarmflow::history
