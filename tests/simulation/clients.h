#pragma once

#include "tests/simulation/checker.h"
#include "tests/simulation/wires.h"

namespace swarmflow::simulation {

// The callers. They start the ledgers; then start jobs, and signal, update and query the ledgers, all at
// once; and when the jobs are done, close the ledgers. They tell the checker what they are answered.
class Clients {
 public:
  Clients(World& world, Wires& wires, Checker& checker);

  void Start();
  // Gives up every call, so that the world can run out.
  void Stop() { stopped_ = true; }
  [[nodiscard]] bool Done() const { return closing_ && busy_ == 0; }

 private:
  // Repeats the call, at any server, until it has an answer.
  template <class Response, class Request>
  void Ask(const Request& request, std::function<void(const Response&)> then);
  // The same, and now and then makes the call once more, which must give the same answer.
  template <class Response, class Request>
  void Mutate(const Request& request, const std::function<void(const Response&)>& then);
  void Later(Duration delay, Callback<> work);

  void StartWorkflow(const std::string& id, std::string_view type, const Payload& input,
                     std::function<void()> then);
  void BeginWork();
  void SendSignal(const std::string& ledger, const std::string& entry);
  void SendUpdate(const std::string& ledger, const std::string& entry);
  void SendQuery(const std::string& ledger);
  void CloseLedgersAfterJobs();

  World& world_;
  Wires& wires_;
  Checker& checker_;
  Process process_;
  const Duration task_timeout_;
  std::size_t ledgers_started_ = 0;
  int busy_ = 0;  // Calls that are planned or under way.
  bool closing_ = false;
  bool stopped_ = false;
};

}  // namespace swarmflow::simulation
