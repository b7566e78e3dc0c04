// Work that goes on in the background while a test does harm, and is checked afterwards.
#pragma once

#include <atomic>

#include "tests/cluster/deployment.h"
#include "tests/support/training_support.h"

namespace swarmflow::test {

inline void InParallel(int count, const std::function<void(int)>& work) {
  std::atomic<int> next = 0;
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 32; ++thread) {
    threads.emplace_back([&] {
      for (int i = next++; i < count; i = next++) work(i);
    });
  }
}

// Opens accounts and makes their entries, and keeps a ledger of the calls that were acknowledged.
class AccountLoad {
 public:
  explicit AccountLoad(const Deployment& cluster);

  // Lets it go on until it has opened that many in all, one every `pause` for each of its threads.
  void Allow(int accounts, Duration pause);
  void AwaitOpened() const;
  [[nodiscard]] std::size_t Calls() const { return calls_; }
  // Waits for every account to close, and compares its history with the ledger.
  void Check();

 private:
  void Open(const Client& client, int number);

  const Deployment& cluster_;
  std::atomic<int> allowed_ = 0;
  std::atomic<Duration> pause_;
  std::atomic<int> opened_ = 0;
  std::atomic<std::size_t> calls_ = 0;
  std::mutex mutex_;
  int taken_ = 0;
  std::map<int, std::vector<int>> ledger_;
  std::vector<std::jthread> threads_;
};

// Trains one configuration again and again, so that a run is under way at any time.
class TrainingLoad {
 public:
  TrainingLoad(const Deployment& cluster, std::int64_t steps);

  [[nodiscard]] training::Progress Current() const;
  // Lets the current run end, and compares every run's weights with an undisturbed one's. Gives their ends.
  std::vector<training::Progress> Check(bool same_bits = true);

 private:
  void Train(const std::stop_token& stop);

  const Deployment& cluster_;
  const training::Config config_;
  mutable std::mutex mutex_;
  std::vector<training::Progress> runs_;
  std::jthread thread_;
};

}  // namespace swarmflow::test
