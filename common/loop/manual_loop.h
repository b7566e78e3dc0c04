#pragma once

#include <deque>
#include <map>

#include "common/loop/loop.h"

namespace swarmflow {

// A loop whose clock moves only when its owner advances it. Not thread-safe.
class ManualLoop final : public Loop {
 public:
  explicit ManualLoop(TimePoint start) : now_(start) {}

  // Runs `work` and all that it defers as one turn. Do not call it within a turn.
  void Turn(Callback<> work) {
    for (work(); !deferred_.empty() || !last_.empty();) {
      std::deque<Callback<>>& queue = deferred_.empty() ? last_ : deferred_;
      Callback<> next = std::move(queue.front());
      queue.pop_front();
      next();
    }
  }

  [[nodiscard]] TimePoint NextTimer() const {
    return timers_.empty() ? kNever : timers_.begin()->first.first;
  }
  // Runs the first timer that is due, and says whether there was one.
  bool RunDueTimer() {
    if (NextTimer() > now_) return false;
    Turn(std::move(timers_.extract(timers_.begin()).mapped()));
    return true;
  }
  void AdvanceTo(TimePoint time) { now_ = std::max(now_, time); }

  [[nodiscard]] TimePoint Now() const override { return now_; }
  void Defer(Callback<> work) override { deferred_.push_back(std::move(work)); }
  void AtEndOfTurn(Callback<> work) override { last_.push_back(std::move(work)); }
  TimerId At(TimePoint time, Callback<> work) override {
    return timers_.emplace(TimerId(time, ++timers_made_), std::move(work)).first->first;
  }
  void Cancel(TimerId timer) override { timers_.erase(timer); }

 private:
  TimePoint now_;
  std::deque<Callback<>> deferred_;
  std::deque<Callback<>> last_;
  std::map<TimerId, Callback<>> timers_;
  std::uint64_t timers_made_ = 0;
};

}  // namespace swarmflow
