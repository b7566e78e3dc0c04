#include "common/loop/threaded_loop.h"

#include <algorithm>

namespace swarmflow {

ThreadedLoop::ThreadedLoop() : thread_([this] { RunTimers(); }) {}

ThreadedLoop::~ThreadedLoop() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  wake_.notify_one();
}

void ThreadedLoop::Turn(Callback<> work) {
  const std::scoped_lock lock(mutex_);
  Defer(std::move(work));
  Drain();
}

Loop::TimerId ThreadedLoop::At(TimePoint time, Callback<> work) {
  const TimerId id{time, ++timers_made_};
  timers_.emplace(id, std::move(work));
  if (time < asleep_until_) wake_.notify_one();
  return id;
}

void ThreadedLoop::Cancel(TimerId timer) { timers_.erase(timer); }

void ThreadedLoop::Drain() {
  while (!deferred_.empty() || !last_.empty()) {
    auto& queue = deferred_.empty() ? last_ : deferred_;
    Callback<> work = std::move(queue.front());
    queue.pop_front();
    work();
  }
}

void ThreadedLoop::RunTimers() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    const TimePoint now = Now();
    while (!timers_.empty() && timers_.begin()->first.first <= now) {
      timers_.extract(timers_.begin()).mapped()();
      // Each timer gets a turn of its own, because the next timer may destroy what this timer's
      // deferred work uses.
      Drain();
    }
    asleep_until_ = now + std::chrono::seconds(1);
    if (!timers_.empty()) asleep_until_ = std::min(asleep_until_, timers_.begin()->first.first);
    wake_.wait_until(lock, asleep_until_);
  }
}

}  // namespace swarmflow
