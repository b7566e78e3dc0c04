#pragma once

#include "tests/simulation/operator.h"

namespace swarmflow::simulation {

// The callers. They start the ledgers; then start jobs, and signal, update and query the ledgers, all at
// once and beside an operator; and when the jobs are done, close the ledgers. They tell the checker what they
// are answered.
class Clients : private Caller {
 public:
  Clients(World& world, Wires& wires, Checker& checker, bool has_builds);

  void Start();
  void StopAll() {
    Stop();
    operator_.Stop();
  }
  [[nodiscard]] bool Done() const { return closing_ && Idle(); }

 private:
  void BeginWork();
  void SendSignal(const std::string& ledger, const std::string& entry);
  void SendUpdate(const std::string& ledger, const std::string& entry);
  void SendQuery(const std::string& ledger);
  void CloseLedgersAfterJobs();

  Operator operator_;
  std::size_t ledgers_started_ = 0;
  bool closing_ = false;
};

}  // namespace swarmflow::simulation
