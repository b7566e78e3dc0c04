#pragma once

#include <map>
#include <vector>

#include "workflows/recovery/fault.h"
#include "workflows/run.h"

namespace swarmflow::training {

// Activities for the workers of one placement, scheduled together and awaited together.
class ActivityBatch {
 public:
  explicit ActivityBatch(Run& run) : run_(run), began_(run.Now()) {}

  // Fills in the input's key, and sends the activity to the worker. The activity has no timeout, because
  // Finish has one for all.
  template <class R, class Input>
  Future<R> Add(const v1::StageWorker& worker, std::uint32_t island, Activity<R(Input)> activity,
                Input input) {
    *input.mutable_key() = run_.Key(island);
    Future<R> result = run_.Ask(worker.session(), activity, input);
    Track(worker, {WhenAll(result), activity.name, worker.session(), island});
    return result;
  }
  template <class R, class Input>
  Future<R> Add(const v1::StagePlan& stage, Activity<R(Input)> activity, Input input) {
    return Add(stage.worker(), stage.island(), activity, std::move(input));
  }

  // Waits for all. It cancels the rest and throws a RecoverableFailure at the first failure, after `stall` in
  // which none has ended, or if it holds up a worker that is leaving. A long wait is explained in the run's
  // progress.
  Task<> Finish(Duration stall);
  // The two halves of that, for a caller that has something to do before the rest are canceled.
  Task<std::optional<Fault>> FirstFault(Duration stall);
  [[noreturn]] void Fail(Fault fault) const;

 private:
  struct Pending {
    Future<void> done;
    std::string_view activity;
    SessionId worker;
    std::uint32_t island;
  };

  // When each worker last ended an activity, and under 0, when any did. The coroutines that note it may
  // outlive the batch.
  using LastEnds = std::map<SessionId, TimePoint>;

  // The worker that the others are waiting for, and what it is doing.
  struct Root {
    SessionId worker = 0;
    std::string text;
  };

  void Track(const v1::StageWorker& worker, Pending pending);
  [[nodiscard]] Duration Silence(SessionId worker = 0) const;
  Task<Root> FindRootOfWait(Future<void> all);
  [[nodiscard]] std::string Name(SessionId worker) const;
  [[nodiscard]] std::string NameAt(const std::string& address) const;
  [[nodiscard]] std::optional<Fault> FaultOfFailed() const;

  Run& run_;
  const TimePoint began_;
  std::vector<Pending> pending_;
  std::map<SessionId, v1::StageWorker> workers_;
  const std::shared_ptr<LastEnds> last_ends_ = std::make_shared<LastEnds>();
};

}  // namespace swarmflow::training
