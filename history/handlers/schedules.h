#pragma once

#include "common/random.h"
#include "history/cache/outbox.h"
#include "history/handlers/requests.h"

namespace swarmflow::history {

// Starts workflows at set times. A firing is a message that is stored with the schedule's next time, so
// it happens once. All the times that an outage has missed make one firing, unless the schedule buffers.
class Schedules {
 public:
  Schedules(Loop& loop, Store& store, Committer& committer, Requests& requests, Outbox& outbox,
            RandomSource random)
      : loop_(loop),
        store_(store),
        committer_(committer),
        requests_(requests),
        outbox_(outbox),
        random_(std::move(random)) {}

  // Resumes a schedule that was loaded from the store.
  void Resume(pb::Schedule schedule);

  void Handle(const pb::ChangeScheduleRequest& request, Reply<pb::Empty> reply);
  void Handle(const pb::ListSchedulesRequest& request, Reply<pb::ListSchedulesResponse> reply);

  // False for a firing that waits for its turn, once its schedule has been deleted.
  [[nodiscard]] bool StillWants(const pb::Message& message) const;
  // Records whether a firing's workflow started or was refused.
  void Acknowledge(const pb::Message& message, const Result<pb::RunReference>& receipt);

 private:
  struct Entry {
    explicit Entry(Loop& loop) : alarm(loop) {}
    pb::Schedule state;
    Alarm alarm;
  };

  Result<> Change(const pb::ChangeScheduleRequest& request);
  Result<> Backfill(pb::Schedule& state, const pb::ChangeScheduleRequest::Span& span);
  void OnDue(Entry& entry);
  // Starts the workflow for a nominal time, has it wait in the buffer, or records why it does neither.
  void Fire(pb::Schedule& state, TimePoint time);
  // Returns the message's id.
  std::string SendStart(pb::Schedule& state, TimePoint time, bool waits_for_turn);
  void StartFirstInBuffer(pb::Schedule& state);
  void PlanNext(Entry& entry);
  void Arm(Entry& entry);
  void Save(const Entry& entry);

  Loop& loop_;
  Store& store_;
  Committer& committer_;
  Requests& requests_;
  Outbox& outbox_;
  RandomSource random_;
  std::map<WorkflowKey, Entry> entries_;
};

}  // namespace swarmflow::history
