#pragma once

#include "tests/simulation/caller.h"

namespace swarmflow::simulation {

// Deploys and handles incidents while the clients work, and checks what comes of each.
class Operator : public Caller {
 public:
  Operator(World& world, Wires& wires, Checker& checker, bool has_builds)
      : Caller(world, wires, checker), has_builds_(has_builds) {}

  // Call it once the ledgers are running.
  void Start();

 private:
  void Sometime(void (Operator::*action)());
  // Calls `then` once `condition` holds of what is stored.
  void When(const std::function<bool()>& condition, const std::function<void()>& then);
  std::string NewRequestId() { return std::format("operator-{}", ++requests_made_); }

  void ConfigureQueue();
  void MoveLedger();
  void SteerActivity();
  void SignalLedgersInBulk();
  void TerminateIdlersInBulk();
  void RunBulk(const std::string& id_prefix, const pb::BulkAction& action, std::int64_t expected,
               const std::function<void()>& then);
  void AwaitBulk(const std::string& id, std::int64_t expected, const std::function<void()>& then);
  void ResetParent();
  void Backfill();
  void StartPoison();
  void FindPoison(const std::string& id);

  const bool has_builds_;
  int requests_made_ = 0;
};

}  // namespace swarmflow::simulation
