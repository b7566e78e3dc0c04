// ledger_worker NAME FILE: serves ledger.h's queues, and adds a line to FILE each time an activity that is
// allowed one attempt runs.
#include <csignal>
#include <fstream>
#include <thread>

#include "swarmflow/worker.h"
#include "tests/cluster/ledger.h"

namespace swarmflow::test {
namespace {

constexpr Activity<int(int)> kPost{"Post"};
constexpr Activity<void()> kPayOnce{"PayOnce"};
constexpr Activity<void(bool)> kRisk{"Risk"};
constexpr Workflow<int(int)> kAuditor{"Auditor"};

ActivityOptions OnQueue(const std::string& queue) {
  return {.start_to_close = std::chrono::hours(1),
          .retry = {.initial_interval = Duration(10)},
          .task_queue = queue};
}

Task<int> Auditor(WorkflowContext& context, int account) {
  co_await context.Send(std::format("account-{}", account), kEntry, -account);
  co_return account;
}

Task<std::vector<int>> Account(WorkflowContext& context, int number) {
  std::vector<int> entries;
  while (entries.size() < kEntriesInAccount) {
    const int entry = co_await context.Receive(kEntry);
    co_await context.Sleep(Duration(1 + entry % 50));
    entries.push_back(co_await context.Execute(kPost, entry, OnQueue(LedgerQueue(entry))));
  }
  co_await context.StartChild(kAuditor, number).result;
  entries.push_back(co_await context.Receive(kEntry));
  try {
    co_await context.Execute(kPayOnce,
                             {.start_to_close = std::chrono::hours(1), .retry = {.maximum_attempts = 1}});
  } catch (const ActivityError& error) {
    if (error.Cause().kind != Failure::Kind::kWorkerLost) throw;
  }
  co_return entries;
}

Task<> Sleeper(WorkflowContext& context, std::int64_t millis) { co_await context.Sleep(Duration(millis)); }
Task<> Customer(WorkflowContext& context, std::string queue) {
  co_await context.Execute(kPost, 1, OnQueue(queue));
}

Task<> Risky(WorkflowContext& context, std::string crash_in) {
  if (crash_in == "workflow") std::raise(SIGKILL);
  co_await context.Execute(kRisk, crash_in == "activity", OnQueue(""));
}

void ServeLedger(const std::string& name, const std::string& executions, int queue) {
  Worker worker(Client(), {.task_queue = LedgerQueue(queue), .name = name});
  worker.Register(kAccount, Account);
  worker.Register(kAuditor, Auditor);
  worker.Register(kSleeper, Sleeper);
  worker.Register(kCustomer, Customer);
  worker.Register(kRisky, Risky);
  worker.Register(kRisk, [](ActivityContext&, bool crashes) {
    if (crashes) std::raise(SIGKILL);
    std::this_thread::sleep_for(Duration(200));
  });
  worker.Register(kPost, [](ActivityContext&, int entry) { return entry; });
  worker.Register(kPayOnce, [&](ActivityContext& context) {
    std::ofstream(executions, std::ios::app) << context.Info().workflow_id + '\n';
  });
  worker.Run(std::stop_token());
}

}  // namespace
}  // namespace swarmflow::test

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  std::vector<std::jthread> queues;
  for (int queue = 0; queue < swarmflow::test::kLedgerQueues; ++queue)
    queues.emplace_back(swarmflow::test::ServeLedger, argv[1], argv[2], queue);
}
