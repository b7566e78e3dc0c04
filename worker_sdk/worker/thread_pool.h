#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "common/result.h"

namespace swarmflow::internal {

// Starts jobs in order, on up to `limit` threads. It adds a thread only when all that it has are busy,
// so short jobs share a few.
class ThreadPool {
 public:
  explicit ThreadPool(std::size_t limit) : limit_(limit) {}
  // Drops the jobs that have not started, and waits for those that have.
  ~ThreadPool();

  void Submit(Callback<> job);
  // Jobs that are running go on, even past a lower limit.
  void SetLimit(std::size_t limit);

 private:
  void Work();
  void WakeOrStartThread();

  std::size_t limit_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<Callback<>> jobs_;
  std::size_t idle_ = 0;
  bool stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace swarmflow::internal
