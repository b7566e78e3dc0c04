#pragma once

#include <map>
#include <optional>
#include <vector>

#include "history/machine/run.h"

namespace swarmflow::history {

// An update was accepted, or has an outcome.
struct UpdateStatusChange {
  std::string id;
  std::optional<pb::Outcome> outcome;
};

// What the caller of a transition must do: store, and only then let anything be seen.
struct Effects {
  std::vector<pb::Event> events;
  std::map<Seq, std::optional<pb::Attempt>> attempts;  // An empty value deletes the stored attempt.
  std::vector<pb::TaskToken> withdrawals;              // These go to matching before the offers.
  std::vector<pb::TaskOffer> offers;
  std::vector<pb::TaskToken> revocations;
  std::vector<pb::Message> messages;
  std::vector<Seq> retried;  // The activities that were retried, for metrics only.
};

// One change to a run, at one instant. It does no I/O, and costs the same however much is pending.
//
// The functions that take a Transition record events and bookkeeping, and mark what they touched.
// Finish then derives offers and deadlines from the state alone, as it does for a run just loaded.
class Transition {
 public:
  Transition(Run& target, TimePoint time) : run(target), now(std::max(time, target.last_event_at)) {}

  // Numbers the event, stamps it and applies it.
  void Record(pb::Event event);
  // Applies an event of another run as it is.
  void Copy(pb::Event event);

  void StoreAttempt(Seq seq, const pb::Attempt& attempt) { effects_.attempts[seq] = attempt; }
  void DeleteAttempt(Seq seq) { effects_.attempts[seq] = std::nullopt; }
  void Offer(pb::TaskOffer offer) { effects_.offers.push_back(std::move(offer)); }
  void Withdraw(pb::TaskToken token) { effects_.withdrawals.push_back(std::move(token)); }
  void Revoke(pb::TaskToken token) { effects_.revocations.push_back(std::move(token)); }
  void Send(pb::Message message) { effects_.messages.push_back(std::move(message)); }
  void NoteRetry(Seq seq) { effects_.retried.push_back(seq); }
  void Touch(Seq seq) { touched_.push_back(seq); }

  [[nodiscard]] Effects Finish() &&;

  Run& run;
  const TimePoint now;
  std::vector<UpdateStatusChange> updates;  // The caller stores these too.

 private:
  Effects effects_;
  std::vector<Seq> touched_;
};

// Resumes a run that was just loaded, by offering all its tasks again.
void Resume(Transition& change);

// Fires the timers, timeouts and retries that are due.
void HandleDeadlines(Transition& change);

}  // namespace swarmflow::history
