#include "workflows/workers/worker_pool.h"

#include <cmath>

#include "common/repeated.h"
#include "common/text.h"
#include "common/time.h"
#include "workflows/placement/planner.h"
#include "workflows/workers/probation.h"

namespace swarmflow::training {
namespace {

using namespace std::chrono_literals;
using Entry = WorkerPool::Entry;

// Speeds within this factor of the usual one count as equal to it, so that noise moves nothing.
constexpr double kSameSpeed = 1.5;
constexpr std::uint32_t kStepsToMeasure = 3;
// A worker that was left out for being slow gets another chance after this long.
constexpr Duration kMeasurementLife = 30min;
// Shorter work measures the scheduler more than the worker.
constexpr double kLeastMeasuredSeconds = 0.02;

bool IsMeasured(const Entry& entry, TimePoint now) {
  return entry.measured_steps() >= kStepsToMeasure &&
         now - FromMillis(entry.measured_time_ms()) < kMeasurementLife;
}

double Nominal(const Entry& entry) { return std::max(entry.worker().speed(), 1U); }

// One that is set aside is remembered in case it reconnects, unless there are a great many.
void ForgetTheGone(google::protobuf::RepeatedPtrField<Entry>& entries) {
  const bool remember = std::ranges::count(entries, Entry::QUARANTINED, &Entry::status) <= 100;
  EraseIf(entries, [&](const Entry& entry) {
    return entry.absent() && !entry.holds() && (!remember || entry.status() != Entry::QUARANTINED);
  });
}

// In steps of a factor of 2^(1/3).
double RelativeSpeed(double speed, double usual) {
  const double ratio = speed / usual;
  return ratio > 1 / kSameSpeed && ratio < kSameSpeed ? 1 : std::exp2(std::round(3 * std::log2(ratio)) / 3);
}

}  // namespace

Entry* WorkerPool::Find(SessionId session) const {
  const auto found =
      std::ranges::find(entries_, session, [](const Entry& entry) { return entry.worker().session(); });
  return found == entries_.end() ? nullptr : &*found;
}

std::vector<SessionId> WorkerPool::Present() const {
  std::vector<SessionId> sessions;
  for (const Entry& entry : entries_) {
    if (!entry.absent()) sessions.push_back(entry.worker().session());
  }
  return sessions;
}

void WorkerPool::Update(const v1::WatchWorkersResult& connected, TimePoint now) {
  for (Entry& entry : entries_) entry.set_absent(true);
  for (const v1::StageWorker& worker : connected.workers()) {
    Entry* entry = Find(worker.session());
    if (entry == nullptr) {
      *(entry = entries_.Add())->mutable_worker() = worker;
      entry->set_joined_time_ms(ToMillis(now));
      ApplyLosses(state_, *entry);
    }
    entry->set_absent(false);
  }
  ForgetTheGone(entries_);
  // One that has been alone has had nobody to try its address.
  for (Entry& entry : entries_) {
    if (entry.status() == Entry::FIT && !entry.probed() && connected.workers_size() > 1)
      entry.set_status(Entry::UNCHECKED);
  }
}

void WorkerPool::CountLoss(SessionId session, TimePoint now) {
  Entry* entry = Find(session);
  if (entry == nullptr || entry->placed_time_ms() == 0 || entry->leaving() || entry->loss_recorded()) return;
  entry->set_loss_recorded(true);
  RecordLoss(state_, *entry, now);
}

void WorkerPool::Remove(SessionId session, TimePoint now) {
  CountLoss(session, now);
  // It stays until the list of those that are connected has lost it too, or the list would bring it back.
  if (Entry* entry = Find(session)) {
    entry->set_holds(false);
    entry->set_leaving(true);
  }
  ForgetTheGone(entries_);
}

void WorkerPool::Demote(SessionId session, Entry::Status status, std::string_view trouble, TimePoint now) {
  Entry* entry = Find(session);
  if (entry == nullptr || entry->status() == Entry::QUARANTINED) return;
  const int times = 1 << std::min(entry->strikes(), 10U);
  const Duration pause = status == Entry::BACKING_OFF ? std::min<Duration>(10s * times, 1h)
                                                      : std::min<Duration>(1s * times, 30s);
  entry->set_status(status);
  entry->set_trouble(Abbreviate(trouble, 500));
  entry->set_check_time_ms(ToMillis(now + pause));
  entry->set_strikes(entry->strikes() + 1);
}

void WorkerPool::Recheck(SessionId session, SessionId witness) {
  Entry* entry = Find(session);
  if (entry == nullptr || entry->status() == Entry::QUARANTINED) return;
  entry->set_status(Entry::UNCHECKED);
  entry->set_witness(witness);
}

void WorkerPool::Measure(SessionId session, double work, double seconds, TimePoint now) {
  constexpr double kNewestWeight = 0.3;
  Entry* entry = Find(session);
  if (entry == nullptr || work == 0 || seconds < kLeastMeasuredSeconds) return;
  if (now - FromMillis(entry->measured_time_ms()) >= kMeasurementLife) entry->set_measured_steps(0);
  // A worker's first step is slow for reasons of its own.
  const double weight = entry->measured_steps() < 2 ? 1 : kNewestWeight;
  entry->set_speed(std::lerp(entry->speed(), work / seconds, weight));
  entry->set_measured_steps(std::min(entry->measured_steps() + 1, kStepsToMeasure));
  entry->set_measured_time_ms(ToMillis(now));
}

std::vector<std::vector<Candidate>> WorkerPool::Choices(const Config& config, TimePoint now) const {
  std::vector<double> speeds;
  for (const Entry& entry : entries_) {
    if (IsMeasured(entry, now)) speeds.push_back(entry.speed() / Nominal(entry));
  }
  std::ranges::sort(speeds);

  std::vector<std::vector<Candidate>> choices(kEveryUsableWorker + 1);
  for (const Entry& entry : entries_ | std::views::filter(IsStaying)) {
    Candidate candidate{entry.worker(), Nominal(entry), entry.memory_bytes()};
    if (entry.has_memory_limit())
      candidate.memory_bytes = std::min(entry.memory_bytes(), entry.memory_limit());
    if (config.placement.balance == Balance::kEven) {
      candidate.speed = 1 / static_cast<double>(candidate.Slots(config));
    } else if (IsMeasured(entry, now)) {
      candidate.speed *= RelativeSpeed(entry.speed() / Nominal(entry), speeds[speeds.size() / 2]);
    }
    if (entry.status() == Entry::UNREACHABLE)
      choices.insert(entry.holds() ? choices.begin() + kEveryUsableWorker + 1 : choices.end(), {candidate});
    if (entry.status() != Entry::FIT && entry.status() != Entry::BACKING_OFF) continue;
    const bool on_probation = now < ProbationEnd(entry);
    const bool was_lost = on_probation && !entry.earlier_losses().name().empty();
    if (entry.status() == Entry::FIT && !on_probation) choices[0].push_back(candidate);
    if (entry.status() == Entry::FIT && !was_lost) choices[1].push_back(candidate);
    choices[kEveryUsableWorker].push_back(candidate);
    // It may have been killed for its memory.
    if (was_lost)
      candidate.memory_bytes =
          std::min(candidate.memory_bytes, entry.earlier_losses().planned_bytes() / 3 * 2);
    choices[2].push_back(candidate);
  }
  return choices;
}

std::string WorkerPool::WhyExcluded(const Entry& entry, TimePoint now) const {
  if (entry.status() > Entry::FIT) return entry.trouble();
  if (StageOf(state_.plan(), entry.worker().session()) != nullptr) return "";
  return now < ProbationEnd(entry) ? DescribeProbation(entry) : entry.idle_reason();
}

std::vector<Progress::Excluded> WorkerPool::Excluded(TimePoint now) const {
  constexpr std::size_t kMaxShown = 20;
  std::vector<Progress::Excluded> excluded;
  // Those with a fault come first.
  for (const bool faulty : {true, false}) {
    for (const Entry& entry : entries_ | std::views::filter(IsStaying)) {
      if (faulty != (entry.status() > Entry::FIT) || excluded.size() == kMaxShown) continue;
      if (std::string reason = WhyExcluded(entry, now); !reason.empty())
        excluded.push_back({entry.worker().name(), std::move(reason)});
    }
  }
  return excluded;
}

Duration WorkerPool::LongestUnsavedTime(TimePoint now) const {
  Duration longest = Duration::max();
  if (state_.plan().pipelines_size() != 1) return longest;
  for (const v1::StagePlan& stage : StagesOf(state_.plan())) {
    const Entry* entry = Find(stage.worker().session());
    if (entry == nullptr || !entry->has_earlier_losses()) continue;
    const Duration life(entry->earlier_losses().held_ms());
    if (now - FromMillis(entry->placed_time_ms()) < 3 * life) longest = std::min(longest, life / 4);
  }
  return longest;
}

}  // namespace swarmflow::training
