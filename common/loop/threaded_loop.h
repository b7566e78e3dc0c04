#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "common/loop/loop.h"

namespace swarmflow {

// The loop of a real process. A turn runs on the thread that brought the work, under one mutex, so a
// request costs no hand-off between threads. Only timers have a thread of their own.
class ThreadedLoop final : public Loop {
 public:
  ThreadedLoop();
  ~ThreadedLoop() override;

  // Runs `work` and all that it defers as one turn. Call it from any thread, but not within a turn.
  void Turn(Callback<> work);

  [[nodiscard]] TimePoint Now() const override { return WallClock(); }
  void Defer(Callback<> work) override { deferred_.push_back(std::move(work)); }
  void AtEndOfTurn(Callback<> work) override { last_.push_back(std::move(work)); }
  TimerId At(TimePoint time, Callback<> work) override;
  void Cancel(TimerId timer) override;

 private:
  void Drain();
  void RunTimers();

  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<Callback<>> deferred_;
  std::deque<Callback<>> last_;
  std::map<TimerId, Callback<>> timers_;
  std::uint64_t timers_made_ = 0;
  TimePoint asleep_until_;
  bool stopping_ = false;
  std::jthread thread_;
};

}  // namespace swarmflow
