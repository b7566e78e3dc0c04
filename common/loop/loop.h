#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "common/result.h"
#include "common/time.h"

namespace swarmflow {

// The event loop, which is the services' only source of time and ordering. Services run in turns: a turn is
// one piece of work plus all that it defers. Turns run one at a time, so services need no locks, and a test
// can drive the same code with a clock of its own. Call these methods from within a turn.
class Loop {
 public:
  using TimerId = std::pair<TimePoint, std::uint64_t>;

  virtual ~Loop() = default;

  [[nodiscard]] virtual TimePoint Now() const = 0;

  // Runs `work` later in this turn, in the order of the calls.
  virtual void Defer(Callback<> work) = 0;

  // Runs `work` in this turn once no deferred work is left. Use it to send what the turn has batched.
  virtual void AtEndOfTurn(Callback<> work) = 0;

  virtual TimerId At(TimePoint time, Callback<> work) = 0;

  // Ignores a timer that has fired.
  virtual void Cancel(TimerId timer) = 0;
};

// One timer, which is canceled when it is set again or destroyed.
class Alarm {
 public:
  explicit Alarm(Loop& loop) : loop_(loop) {}
  Alarm(const Alarm&) = delete;
  Alarm& operator=(const Alarm&) = delete;
  ~Alarm() { loop_.Cancel(timer_); }

  void Set(TimePoint time, Callback<> work) {
    loop_.Cancel(timer_);
    timer_ = time == kNever ? Loop::TimerId() : loop_.At(time, std::move(work));
  }

 private:
  Loop& loop_;
  Loop::TimerId timer_;
};

}  // namespace swarmflow
