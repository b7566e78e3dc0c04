#include "worker_sdk/worker/thread_pool.h"

namespace swarmflow::internal {

ThreadPool::~ThreadPool() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  wake_.notify_all();
}

void ThreadPool::Submit(Callback<> job) {
  const std::scoped_lock lock(mutex_);
  jobs_.push_back(std::move(job));
  if (jobs_.size() == 1) WakeOrStartThread();
}

void ThreadPool::SetLimit(std::size_t limit) {
  const std::scoped_lock lock(mutex_);
  limit_ = limit;
  if (!jobs_.empty() && !stopping_) WakeOrStartThread();
}

// Wakes or starts one thread for the first queued job. That thread does the same for the next job.
void ThreadPool::WakeOrStartThread() {
  if (idle_ > 0) {
    wake_.notify_one();
  } else if (threads_.size() < limit_) {
    ++idle_;
    threads_.emplace_back([this] { Work(); });
  }
}

void ThreadPool::Work() {
  std::unique_lock lock(mutex_);
  while (true) {
    wake_.wait(lock, [this] { return stopping_ || (!jobs_.empty() && threads_.size() - idle_ < limit_); });
    if (stopping_) return;
    --idle_;
    {
      Callback<> job = std::move(jobs_.front());
      jobs_.pop_front();
      if (!jobs_.empty()) WakeOrStartThread();
      lock.unlock();
      job();
    }
    lock.lock();
    ++idle_;
  }
}

}  // namespace swarmflow::internal
