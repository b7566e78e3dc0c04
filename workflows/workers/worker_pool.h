#pragma once

#include "swarmflow/definitions.h"
#include "swarmflow/training/progress.h"
#include "workflows/placement/pipeline_cut.h"

namespace swarmflow::training {

// What a run knows of each worker, and which it may give layers. Nothing here waits or schedules. A method
// that takes a session does nothing for one that is not listed.
class WorkerPool {
 public:
  using Entry = v1::PooledWorker;

  explicit WorkerPool(v1::TrainingState& state) : state_(state), entries_(*state.mutable_roster()) {}

  [[nodiscard]] google::protobuf::RepeatedPtrField<Entry>& Entries() const { return entries_; }
  // Null if there is none. It is valid until the caller next waits.
  [[nodiscard]] Entry* Find(SessionId session) const;
  [[nodiscard]] std::vector<SessionId> Present() const;
  [[nodiscard]] bool Any(const std::function<bool(const Entry&)>& test) const {
    return std::ranges::any_of(entries_, test);
  }

  // Takes the list of those that are connected. One that is missing from it may only be reconnecting, so it
  // stays, as absent, while it may hold layers.
  void Update(const v1::WatchWorkersResult& connected, TimePoint now);
  // It has been lost, or is taken to be. The second also forgets it.
  void CountLoss(SessionId session, TimePoint now);
  void Remove(SessionId session, TimePoint now);

  // Takes a worker out of use until it has passed another check, which comes later each time.
  void Demote(SessionId session, Entry::Status status, std::string_view trouble, TimePoint now);
  // Has it checked at once, with `witness` trying its address.
  void Recheck(SessionId session, SessionId witness = 0);

  // Notes that it took `seconds` for `work`, in units of LayerCost times microbatches.
  void Measure(SessionId session, double work, double seconds, TimePoint now);

  // The sets of workers to make a plan from, the most trusted first.
  [[nodiscard]] std::vector<std::vector<Candidate>> Choices(const Config& config, TimePoint now) const;
  // The place among those of the largest set. Any after it are single workers that others cannot reach.
  static constexpr std::size_t kEveryUsableWorker = 3;

  // Why a worker that is there gets no layers, or nothing.
  [[nodiscard]] std::string WhyExcluded(const Entry& entry, TimePoint now) const;
  [[nodiscard]] std::vector<Progress::Excluded> Excluded(TimePoint now) const;
  // How long steps should stay unsaved at most, given how soon the holders of only copies were lost before.
  [[nodiscard]] Duration LongestUnsavedTime(TimePoint now) const;

 private:
  v1::TrainingState& state_;
  google::protobuf::RepeatedPtrField<Entry>& entries_;
};

inline bool IsStaying(const WorkerPool::Entry& entry) { return !entry.absent() && !entry.leaving(); }

}  // namespace swarmflow::training
