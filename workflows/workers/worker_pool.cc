#include "workflows/workers/worker_pool.h"

#include <cmath>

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

// A quarantined worker is remembered in case it reconnects, unless there are a great many such.
void ForgetTheGone(google::protobuf::RepeatedPtrField<Entry>& entries) {
  const bool remember = std::ranges::count(entries, Entry::QUARANTINED, &Entry::status) <= 100;
  erase_if(entries, [&](const Entry& entry) {
    return entry.absent() && !entry.holds() && (!remember || entry.status() != Entry::QUARANTINED);
  });
}

// The ratio is rounded to steps of a factor of 2^(1/3).
double RelativeSpeed(double speed, double usual) {
  const double ratio = speed / usual;
  return ratio > 1 / kSameSpeed && ratio < kSameSpeed ? 1 : std::exp2(std::round(3 * std::log2(ratio)) / 3);
}

}  // namespace

Entry* WorkerPool::Mutable(SessionId session) const {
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

std::vector<SessionId> WorkerPool::At(const std::string& address, SessionId from) const {
  const Entry* caller = Find(from);
  std::vector<SessionId> sessions;
  for (const Entry& entry : entries_) {
    if (entry.worker().address() == address &&
        (!by_zone_ || caller == nullptr || caller->worker().zone() == entry.worker().zone()))
      sessions.push_back(entry.worker().session());
  }
  return sessions;
}

bool WorkerPool::MayTalk(const Entry& entry, const Entry& other) const {
  return &other != &entry && IsStaying(other) &&
         (!by_zone_ || other.worker().zone() == entry.worker().zone());
}

bool WorkerPool::IsAlone(const Entry& entry) const {
  return !Any([&](const Entry& other) { return MayTalk(entry, other); });
}

bool WorkerPool::HasLeavers() const {
  return Any([](const Entry& entry) { return entry.leaving() && entry.holds() && !entry.absent(); });
}

void WorkerPool::Update(const v1::WatchWorkersResult& connected, TimePoint now) {
  for (Entry& entry : entries_) entry.set_absent(true);
  for (const v1::StageWorker& worker : connected.workers()) {
    Entry* entry = Mutable(worker.session());
    if (entry == nullptr) {
      *(entry = entries_.Add())->mutable_worker() = worker;
      entry->set_joined_time_ms(ToMillis(now));
      ApplyLosses(state_, *entry);
    }
    entry->set_absent(false);
  }
  ForgetTheGone(entries_);
  // A worker that has been alone has had nobody to try its address.
  for (Entry& entry : entries_) {
    if (entry.status() == Entry::FIT && !entry.probed() && !IsAlone(entry))
      entry.set_status(Entry::UNCHECKED);
  }
}

void WorkerPool::MarkLeaving(SessionId session) {
  if (Entry* entry = Mutable(session)) entry->set_leaving(true);
}

void WorkerPool::CountLoss(SessionId session, TimePoint now) {
  Entry* entry = Mutable(session);
  if (entry == nullptr || entry->placed_time_ms() == 0 || entry->leaving() || entry->loss_recorded()) return;
  entry->set_loss_recorded(true);
  RecordLoss(state_, run_, *entry, now);
}

void WorkerPool::Remove(SessionId session, TimePoint now) {
  CountLoss(session, now);
  // The entry stays until the list of connected workers has lost it too, or the list would bring it back.
  if (Entry* entry = Mutable(session)) {
    entry->set_holds(false);
    entry->set_leaving(true);
  }
  ForgetTheGone(entries_);
}

void WorkerPool::Demote(SessionId session, Entry::Status status, std::string_view trouble, TimePoint now) {
  Entry* entry = Mutable(session);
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
  Entry* entry = Mutable(session);
  if (entry == nullptr || entry->status() == Entry::QUARANTINED) return;
  entry->set_status(Entry::UNCHECKED);
  entry->set_witness(witness);
}

void WorkerPool::BeginCheck(SessionId session) {
  Entry* entry = Mutable(session);
  if (entry == nullptr) return;
  entry->clear_witness();
  entry->clear_check_time_ms();
}

void WorkerPool::ConfirmModel(SessionId session, const std::string& arithmetic) {
  Entry* entry = Mutable(session);
  if (entry == nullptr) return;
  entry->set_has_model(true);
  entry->mutable_worker()->set_arithmetic(arithmetic);
}

void WorkerPool::PassCheck(SessionId session, bool probed, TimePoint now) {
  Entry* entry = Mutable(session);
  // The worker may have been demoted while the check ran.
  if (entry == nullptr || entry->status() == Entry::QUARANTINED || FromMillis(entry->check_time_ms()) > now)
    return;
  entry->set_status(probed || IsAlone(*entry) ? Entry::FIT : Entry::UNCHECKED);
  entry->set_fit_time_ms(ToMillis(now));
  entry->set_probed(probed);
  entry->clear_trouble();
  entry->clear_misreads();
}

void WorkerPool::MarkAtFault(SessionId session) {
  if (Entry* entry = Mutable(session)) entry->set_at_fault(true);
}

void WorkerPool::MarkMisreading(SessionId session) {
  if (Entry* entry = Mutable(session)) entry->set_misreads(true);
}

void WorkerPool::Forgive() {
  for (Entry& entry : entries_) {
    entry.clear_memory_limit();
    entry.clear_misreads();
    entry.clear_at_fault();
    entry.clear_earlier_losses();
    if (entry.status() != Entry::FIT) Recheck(entry.worker().session());
  }
}

void WorkerPool::MarkHolding(SessionId session) {
  if (Entry* entry = Mutable(session)) entry->set_holds(true);
}

void WorkerPool::AssignLayers(SessionId session, std::uint32_t island, std::uint64_t planned_bytes,
                              TimePoint now) {
  Entry* entry = Mutable(session);
  if (entry == nullptr) return;
  entry->set_holds(true);
  if (!std::ranges::contains(entry->islands(), island)) entry->add_islands(island);
  entry->set_planned_bytes(planned_bytes);
  entry->set_placement(run_.placement().number());
  entry->clear_idle_reason();
  entry->clear_loss_recorded();
  if (entry->placed_time_ms() == 0) entry->set_placed_time_ms(ToMillis(now));
  if (StageOf(run_.placement().plan(), session) == nullptr) entry->set_placed_step(run_.weights().step());
}

void WorkerPool::Release(SessionId session, std::uint32_t island) {
  Entry* entry = Mutable(session);
  if (entry == nullptr) return;
  erase(*entry->mutable_islands(), island);
  if (!entry->islands().empty()) return;
  entry->set_holds(false);
  entry->clear_placed_time_ms();
}

void WorkerPool::SetMemory(SessionId session, std::uint64_t bytes, std::uint64_t host_bytes) {
  Entry* entry = Mutable(session);
  if (entry == nullptr) return;
  entry->set_memory_bytes(bytes);
  entry->set_host_memory_bytes(host_bytes);
}

void WorkerPool::LowerMemory(SessionId session) {
  if (Entry* entry = Mutable(session)) entry->set_memory_limit(entry->planned_bytes() / 10 * 8);
}

bool WorkerPool::SetIdleReason(SessionId session, const std::string& reason, bool for_kind) {
  Entry* entry = Mutable(session);
  if (entry == nullptr) return false;
  entry->set_idle_for_kind(for_kind);
  return std::exchange(*entry->mutable_idle_reason(), reason) != reason;
}

void WorkerPool::Measure(SessionId session, double work, double seconds, TimePoint now) {
  constexpr double kNewestWeight = 0.3;
  Entry* entry = Mutable(session);
  if (entry == nullptr || work == 0 || seconds < kLeastMeasuredSeconds) return;
  if (now - FromMillis(entry->measured_time_ms()) >= kMeasurementLife) entry->set_measured_steps(0);
  // A worker's first step is slow for reasons of its own.
  const double weight = entry->measured_steps() < 2 ? 1 : kNewestWeight;
  entry->set_speed(std::lerp(entry->speed(), work / seconds, weight));
  entry->set_measured_steps(std::min(entry->measured_steps() + 1, kStepsToMeasure));
  entry->set_measured_time_ms(ToMillis(now));
}

std::optional<double> WorkerPool::UsualSpeed(TimePoint now) const {
  std::vector<double> speeds;
  for (const Entry& entry : entries_) {
    if (IsMeasured(entry, now)) speeds.push_back(entry.speed() / Nominal(entry));
  }
  std::ranges::sort(speeds);
  return speeds.empty() ? std::nullopt : std::optional(speeds[speeds.size() / 2]);
}

std::vector<std::vector<Candidate>> WorkerPool::Choices(const Config& config, TimePoint now) const {
  const double usual_speed = UsualSpeed(now).value_or(1);

  std::vector<std::vector<Candidate>> choices(kEveryUsableWorker + 1);
  for (const Entry& entry : entries_ | std::views::filter(IsStaying)) {
    if (!entry.has_model()) continue;
    Candidate candidate{entry.worker(), Nominal(entry), entry.memory_bytes(), entry.host_memory_bytes()};
    if (entry.has_memory_limit())
      candidate.memory_bytes = std::min(entry.memory_bytes(), entry.memory_limit());
    if (config.placement.balance == Balance::kEven) {
      candidate.speed = 1 / candidate.Cores();
    } else if (IsMeasured(entry, now)) {
      candidate.speed *= RelativeSpeed(entry.speed() / Nominal(entry), usual_speed);
    }
    if (entry.status() == Entry::UNREACHABLE)
      choices.insert(entry.holds() ? choices.begin() + kEveryUsableWorker + 1 : choices.end(), {candidate});
    if (entry.status() != Entry::FIT && entry.status() != Entry::BACKING_OFF) continue;
    const bool on_probation = now < ProbationEnd(entry);
    const bool was_lost = on_probation && !entry.earlier_losses().name().empty();
    if (entry.status() == Entry::FIT && !on_probation) choices[0].push_back(candidate);
    if (entry.status() == Entry::FIT && !was_lost) {
      if (!on_probation || HasOutlivedTheLost(state_, entry, now)) choices[1].push_back(candidate);
      choices[2].push_back(candidate);
    }
    choices[kEveryUsableWorker].push_back(candidate);
    // The earlier process may have been killed for its memory.
    if (was_lost)
      candidate.memory_bytes =
          std::min(candidate.memory_bytes, entry.earlier_losses().planned_bytes() / 3 * 2);
    choices[3].push_back(candidate);
  }
  return choices;
}

std::string WorkerPool::WhyExcluded(const Entry& entry, TimePoint now, bool any_kind) const {
  if (entry.status() > Entry::FIT) return entry.trouble();
  if (StageOf(run_.placement().plan(), entry.worker().session()) != nullptr) return "";
  if (now < ProbationEnd(entry)) return DescribeProbation(entry);
  return any_kind && entry.idle_for_kind() ? "" : entry.idle_reason();
}

std::vector<Progress::Excluded> WorkerPool::Excluded(TimePoint now, bool any_kind) const {
  constexpr std::size_t kMaxShown = 20;
  std::vector<Progress::Excluded> excluded;
  // Workers with a fault come first.
  for (const bool faulty : {true, false}) {
    for (const Entry& entry : entries_ | std::views::filter(IsStaying)) {
      if (faulty != (entry.status() > Entry::FIT) || excluded.size() == kMaxShown) continue;
      if (std::string reason = WhyExcluded(entry, now, any_kind); !reason.empty())
        excluded.push_back({entry.worker().name(), std::move(reason)});
    }
  }
  return excluded;
}

Duration WorkerPool::LongestUnsavedTime(TimePoint now) const {
  Duration longest = Duration::max();
  if (ReplicaCount(run_.placement().plan()) != 1) return longest;
  for (const v1::StagePlan& stage : StagesOf(run_.placement().plan())) {
    const Entry* entry = Find(stage.worker().session());
    if (entry == nullptr || !entry->has_earlier_losses()) continue;
    const Duration life(entry->earlier_losses().held_ms());
    if (now - FromMillis(entry->placed_time_ms()) < 3 * life) longest = std::min(longest, life / 4);
  }
  return longest;
}

}  // namespace swarmflow::training
