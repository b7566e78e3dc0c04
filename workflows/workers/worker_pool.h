#pragma once

#include "swarmflow/definitions.h"
#include "swarmflow/training/progress.h"
#include "workflows/placement/pipeline_cut.h"

namespace swarmflow::training {

// What a run knows of each worker, and which workers it may give layers. Nothing here waits or schedules. A
// method that takes a session does nothing for one that is not listed.
class WorkerPool {
 public:
  using Entry = v1::PooledWorker;

  // `run` is only read: for the plan, the step and the time of the last checkpoint. With `by_zone`, only
  // workers of one zone send each other anything.
  WorkerPool(v1::WorkerPoolState& state, const v1::TrainingState& run, bool by_zone = false)
      : state_(state), run_(run), by_zone_(by_zone), entries_(*state.mutable_workers()) {}

  [[nodiscard]] const google::protobuf::RepeatedPtrField<Entry>& Entries() const { return entries_; }
  // Null if the session is not listed. The pointer is valid until the caller next waits.
  [[nodiscard]] const Entry* Find(SessionId session) const { return Mutable(session); }
  [[nodiscard]] std::vector<SessionId> Present() const;
  // Those that `from` would reach at that address. Sites may use the same addresses.
  [[nodiscard]] std::vector<SessionId> At(const std::string& address, SessionId from) const;
  // Whether `other` is another worker, which is staying and which the first may have to send tensors to.
  [[nodiscard]] bool MayTalk(const Entry& entry, const Entry& other) const;
  [[nodiscard]] bool Any(const std::function<bool(const Entry&)>& test) const {
    return std::ranges::any_of(entries_, test);
  }
  // Whether a worker that has been asked to stop is waiting to be released.
  [[nodiscard]] bool HasLeavers() const;

  // Coming and going

  // Takes the list of connected workers. A worker that is missing from it may only be reconnecting, so it
  // stays listed, as absent, while it may hold layers.
  void Update(const v1::WatchWorkersResult& connected, TimePoint now);
  void MarkLeaving(SessionId session);
  // Both count the loss toward probation. Remove also forgets the worker.
  void CountLoss(SessionId session, TimePoint now);
  void Remove(SessionId session, TimePoint now);

  // Health

  // Takes a worker out of use until it has passed another check, which comes later each time.
  void Demote(SessionId session, Entry::Status status, std::string_view trouble, TimePoint now);
  // Has the worker checked at once, with `witness` trying its address.
  void Recheck(SessionId session, SessionId witness = 0);
  void BeginCheck(SessionId session);
  // The worker has the run's model, and computes it with this kind of arithmetic.
  void ConfirmModel(SessionId session, const std::string& arithmetic);
  // `probed` says whether another worker has reached its address.
  void PassCheck(SessionId session, bool probed, TimePoint now);
  void MarkAtFault(SessionId session);
  // The worker has failed to read a checkpoint that another could read.
  void MarkMisreading(SessionId session);
  // For an operator's resume: drops all that is held against the workers, apart from wrong results.
  void Forgive();

  // Layers

  // The worker may hold layers from now until it is released.
  void MarkHolding(SessionId session);
  void AssignLayers(SessionId session, std::uint32_t island, std::uint64_t planned_bytes, TimePoint now);
  void Release(SessionId session, std::uint32_t island);
  void SetMemory(SessionId session, std::uint64_t bytes, std::uint64_t host_bytes);
  // The worker has run out of memory, so its next stage will be smaller.
  void LowerMemory(SessionId session);
  // Says why a fit worker has no layers, and returns whether that is news.
  bool SetIdleReason(SessionId session, const std::string& reason, bool for_kind = false);
  // The worker took `seconds` for `work`, in units of LayerCost times microbatches.
  void Measure(SessionId session, double work, double seconds, TimePoint now);

  // The median of those speeds, for a core that counts as one.
  [[nodiscard]] std::optional<double> UsualSpeed(TimePoint now) const;

  // The sets of workers to make a plan from, the most trusted first.
  [[nodiscard]] std::vector<std::vector<Candidate>> Choices(const Config& config, TimePoint now) const;
  // The index of the largest of those sets. Any set after it is a single worker that the others cannot reach.
  static constexpr std::size_t kEveryUsableWorker = 4;

  // The connected workers that have no layers, each with the reason. With `any_kind`, a kind of arithmetic is
  // none.
  [[nodiscard]] std::vector<Progress::Excluded> Excluded(TimePoint now, bool any_kind) const;
  // How long steps should stay unsaved at most, given how soon the holders of only copies were lost before.
  [[nodiscard]] Duration LongestUnsavedTime(TimePoint now) const;

 private:
  [[nodiscard]] Entry* Mutable(SessionId session) const;
  [[nodiscard]] bool IsAlone(const Entry& entry) const;
  [[nodiscard]] std::string WhyExcluded(const Entry& entry, TimePoint now, bool any_kind) const;

  v1::WorkerPoolState& state_;
  const v1::TrainingState& run_;
  const bool by_zone_;
  google::protobuf::RepeatedPtrField<Entry>& entries_;
};

inline bool IsStaying(const WorkerPool::Entry& entry) { return !entry.absent() && !entry.leaving(); }

// The islands in which the worker may hold layers. One that has been given none is addressed as of the first.
inline std::vector<std::uint32_t> IslandsOf(const WorkerPool::Entry& entry) {
  if (entry.islands().empty()) return {0};
  return {entry.islands().begin(), entry.islands().end()};
}

}  // namespace swarmflow::training
