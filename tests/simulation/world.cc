#include "tests/simulation/world.h"

namespace swarmflow::simulation {
namespace {

constexpr TimePoint kDawn = FromMillis(1'900'000'000'000);

}  // namespace

World::World(std::uint64_t seed) : random_(seed), clock_(kDawn) {
  for (std::size_t fault = 0; fault < allowed_.size(); ++fault) allowed_[fault] = !OneIn(3);
}

void World::RunNext() {
  clock_.AdvanceTo(clock_.NextTimer());
  clock_.RunDueTimer();
}

void World::RunFor(Duration duration) {
  const TimePoint end = Now() + duration;
  while (!Violated() && clock_.NextTimer() <= end) RunNext();
  if (!Violated()) clock_.AdvanceTo(end);
}

void World::RunOut() {
  while (clock_.NextTimer() != kNever) RunNext();
}

bool World::Strikes(Incident fault, int one_in) {
  if (!allowed_[fault] || !OneIn(one_in)) return false;
  Count(fault);
  return true;
}

void World::Count(Incident incident) {
  ++verdict_.incidents[incident];
  Trace(kIncidentNames[incident]);
}

void World::Trace(std::string_view bytes) {
  constexpr std::uint64_t kPrime = 0x100000001b3;
  verdict_.digest = (verdict_.digest ^ ToMillis(Now())) * kPrime;
  verdict_.digest = (verdict_.digest ^ std::hash<std::string_view>()(bytes)) * kPrime;
}

void World::Violate(const std::string& violation) {
  verdict_.violations.push_back(std::format("at {}: {}", Now() - kDawn, violation));
}

void Process::Freeze(Duration duration) {
  thaws_at_ = Now() + duration;
  AwaitFirstTimer();
}

Loop::TimerId Process::At(TimePoint time, Callback<> work) {
  const auto timer = timers_.emplace(TimerId(time, ++timers_made_), std::move(work)).first;
  if (timer == timers_.begin()) AwaitFirstTimer();
  return timer->first;
}

void Process::AwaitFirstTimer() {
  if (timers_.empty()) return;
  next_.Set(std::max(timers_.begin()->first.first, thaws_at_), [this] {
    // The timer that we waited for may have been canceled.
    if (!timers_.empty() && timers_.begin()->first.first <= Now())
      timers_.extract(timers_.begin()).mapped()();
    AwaitFirstTimer();
  });
}

}  // namespace swarmflow::simulation
