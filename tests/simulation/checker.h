#pragma once

#include "tests/simulation/cluster/database.h"
#include "tests/simulation/workload.h"

namespace swarmflow::simulation {

template <class T>
T FromJson(const pb::Payload& payload) {
  return Decode<T>({.data = payload.data()});
}

// Compares what workers and clients were told with what the database holds, and reports to the world.
class Checker {
 public:
  Checker(World& world, const Database& database) : world_(world), tables_(database.history) {}

  // A worker has been given the task.
  void OnTask(const pb::Task& task, const pb::Registration& worker);
  void OnAttemptBegun(const ActivityContext& attempt, bool may_be_local);

  // A client has had these answers. `position` is an update's result.
  void OnAcknowledged(const history::RequestKey& request);
  void OnEntry(const std::string& ledger, const std::string& entry, std::optional<std::size_t> position);
  // `known` is what Acknowledged gave when the query was made.
  void OnQuery(const std::string& ledger, std::size_t known, Entries answer);
  std::size_t Acknowledged(const std::string& ledger) { return ledgers_[ledger].acknowledged.size(); }
  void OnLedgerClosed(const std::string& ledger, Entries result) {
    ledgers_[ledger].result = std::move(result);
  }

  // The events of each of a workflow's stored runs, the oldest run first.
  [[nodiscard]] std::vector<std::span<const pb::Event>> RunsOf(const std::string& id) const;

  // Whether every job has closed, and all that they sent has arrived.
  [[nodiscard]] bool JobsDone() const;
  // What the database holds that a finished workload would not leave.
  [[nodiscard]] std::vector<std::string> Leftovers() const;
  // Call it once there are no leftovers.
  void CheckHistories();

 private:
  using StoredRun = history::MemoryTables::StoredRun;

  struct LedgerRecord {
    Entries acknowledged;
    std::map<std::string, std::size_t> positions;
    std::vector<Entries> views;                // Queries' answers.
    std::map<std::string, Entries> from_jobs;  // By sender, in the order of sending.
    Entries result;
  };

  void CheckActivityTask(const StoredRun& run, const pb::Task& task, SessionId session);
  void CheckRun(const StoredRun& run);
  void CheckActivities(const StoredRun& run);
  void CheckLedger(const std::string& id, const LedgerRecord& ledger);

  World& world_;
  const history::MemoryTables& tables_;
  std::set<std::tuple<std::string, std::uint32_t, std::uint64_t>> attempts_run_;  // Run id, seq and number.
  std::set<std::pair<std::string, std::uint32_t>> local_attempts_run_;
  std::map<std::string, std::pair<std::string, std::uint32_t>> keyed_;  // Run id and seq, by idempotency key.
  std::map<std::string, LedgerRecord> ledgers_;
};

}  // namespace swarmflow::simulation
