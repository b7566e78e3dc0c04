#pragma once

#include <array>
#include <bitset>
#include <random>

#include "common/loop/manual_loop.h"

namespace swarmflow::simulation {

// What a seed counts: first the faults that are injected, then the rare paths that they should lead to.
enum Incident : std::uint8_t {
  kServerCrash,
  kServerLeave,
  kServerFreeze,
  kWorkerCrash,
  kWorkerFreeze,
  kWorkerLeave,
  kStreamBreak,
  kStreamStall,
  kCallLost,
  kAnswerLost,
  kCallRepeated,
  kCallLate,
  kCommitSlow,
  kCommitLost,
  kCommitUnconfirmed,
  kCommitLate,

  kLeaseLost,
  kWriteFenced,
  kConfirmationFenced,
  kCallRelayed,
  kWorkerRelayed,
  kSessionAborted,
  kRunParked,
  kRunReloaded,
  kActivityStopped,
  kActivityResumed,
  kOnlyAttemptLost,
  kRunContinued,
  kProbation,
  kAttemptReturned,
  kLocalAttempt,
  kRunMoved,
  kActivitySteered,
  kCulpritNamed,
  kChildAdopted,
};
inline constexpr auto kIncidentNames = std::to_array<std::string_view>(
    {"server crash",     "server leave",      "server freeze",    "worker crash",        "worker freeze",
     "worker leave",     "stream break",      "stream stall",     "call lost",           "answer lost",
     "call repeated",    "call late",         "commit slow",      "commit lost",         "commit unconfirmed",
     "commit late",      "lease lost",        "write fenced",     "confirmation fenced", "call relayed",
     "worker relayed",   "session aborted",   "run parked",       "run reloaded",        "activity stopped",
     "activity resumed", "only attempt lost", "run continued",    "probation",           "attempt returned",
     "local attempt",    "run moved",         "activity steered", "culprit named",       "child adopted"});
static_assert(kIncidentNames.size() == kChildAdopted + 1);

struct Outcome {
  std::vector<std::string> violations;
  std::uint64_t digest = 0;  // Of all that happened, and when.
  std::array<std::int64_t, kIncidentNames.size()> incidents{};
};

// The one clock and the one source of chance. What is scheduled here happens outside every process.
class World {
 public:
  // Each seed leaves out some kinds of fault, which would otherwise cut short the stories of the rest.
  explicit World(std::uint64_t seed);

  ManualLoop& Clock() { return clock_; }
  [[nodiscard]] TimePoint Now() const { return clock_.Now(); }
  void After(Duration delay, Callback<> work) { clock_.At(Now() + delay, std::move(work)); }
  // Stops early at the first violation.
  void RunFor(Duration duration);
  // Returns once nothing is scheduled.
  void RunOut();

  std::uint64_t Random() { return random_(); }
  int Between(int least, int most) { return least + static_cast<int>(Random() % (most - least + 1)); }
  Duration Millis(int least, int most) { return Duration(Between(least, most)); }
  bool OneIn(int count) { return Between(1, count) == 1; }
  template <class Range>
  auto& Pick(Range& range) {
    return range[Random() % range.size()];
  }

  // Whether to inject the fault now. If so, it is counted.
  bool Strikes(Incident fault, int one_in = 1);
  void EndFaults() { allowed_.reset(); }
  void Count(Incident incident);

  // Adds to the digest.
  void Trace(std::string_view bytes);
  template <class... Args>
  void Expect(bool holds, std::format_string<Args...> violation, Args&&... args) {
    if (!holds) Violate(std::format(violation, std::forward<Args>(args)...));
  }
  void Violate(const std::string& violation);
  [[nodiscard]] bool Violated() const { return !verdict_.violations.empty(); }
  [[nodiscard]] const Outcome& GetVerdict() const { return verdict_; }

 private:
  void RunNext();

  std::mt19937_64 random_;
  ManualLoop clock_;
  std::bitset<kIncidentNames.size()> allowed_;
  Outcome verdict_;
};

// The loop of one process, through all its lives. Its timers, and all that arrives for it, wait while it is
// frozen.
class Process final : public Loop {
 public:
  Process(World& world, std::string name) : clock_(world.Clock()), name_(std::move(name)), next_(clock_) {}

  [[nodiscard]] const std::string& Name() const { return name_; }
  void After(Duration delay, Callback<> work) { At(Now() + delay, std::move(work)); }
  // Replaces any earlier freeze, so zero thaws it.
  void Freeze(Duration duration);

  [[nodiscard]] TimePoint Now() const override { return clock_.Now(); }
  void Defer(Callback<> work) override { clock_.Defer(std::move(work)); }
  void AtEndOfTurn(Callback<> work) override { clock_.AtEndOfTurn(std::move(work)); }
  TimerId At(TimePoint time, Callback<> work) override;
  void Cancel(TimerId timer) override { timers_.erase(timer); }

 private:
  void AwaitFirstTimer();

  ManualLoop& clock_;
  const std::string name_;
  TimePoint thaws_at_;
  std::map<TimerId, Callback<>> timers_;
  std::uint64_t timers_made_ = 0;
  Alarm next_;
};

}  // namespace swarmflow::simulation
