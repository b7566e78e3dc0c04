#include "tests/simulation/workload.h"

namespace swarmflow::simulation {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kEntriesPerRun = 5;

Task<> Collect(WorkflowContext& context, std::shared_ptr<Entries> entries) {
  while (true) entries->push_back(co_await context.Receive(kAdd));
}

Task<std::size_t> Append(WorkflowContext& context, std::shared_ptr<Entries> entries, std::string entry) {
  if (context.RandomBelow(2) == 0) co_await context.Sleep(100ms);
  entries->push_back(std::move(entry));
  co_return entries->size() - 1;
}

void ValidateEntry(const Entries& /*entries*/, const std::string& entry) {
  if (entry == kBadEntry) throw std::invalid_argument("that entry is not allowed");
}

Task<Entries> Ledger(WorkflowContext& context, Entries earlier) {
  const std::size_t full = earlier.size() + kEntriesPerRun;
  const auto entries = std::make_shared<Entries>(std::move(earlier));
  const auto closed = [&] { return std::ranges::contains(*entries, kLastEntry); };
  context.OnQuery(kEntries, entries, [](const Entries& all) { return all; });
  context.OnUpdate(kAppend, entries, Append, ValidateEntry);
  context.Spawn(Collect(context, entries));
  co_await context.Until([&] { return closed() || entries->size() >= full; });
  co_await context.HandlersFinished();
  if (closed()) co_return *entries;
  co_return co_await context.ContinueAsNew(kLedger, *entries);
}

// One run of a job.
class Steps {
 public:
  Steps(WorkflowContext& context, JobPlan plan) : context_(context), plan_(plan) {}

  Task<> TakeOne() {
    switch (Below(9)) {
      case 0: return Retry();
      case 1: return TryOnce();
      case 2: return Heartbeat();
      case 3: return CancelEndless();
      case 4: return Sleep();
      case 5: return plan_.generations > 0 ? RunChild() : Retry();
      case 6: return RunLocally();
      default: return SendEntries();
    }
  }

  Task<> TakeNewOne() {
    return AwaitAnyOutcome(context_.Execute(
        kNewChore, {}, {.start_to_close = Duration(plan_.timeout_ms), .retry = {.maximum_interval = 400ms}}));
  }

  [[nodiscard]] int Outcomes() const { return outcomes_; }
  [[nodiscard]] JobPlan Offspring() const { return {2, plan_.generations - 1, plan_.timeout_ms}; }

 private:
  int Below(int bound) { return static_cast<int>(context_.RandomBelow(bound)); }

  Future<std::uint32_t> Begin(Chore chore, std::uint32_t maximum_attempts = 0) {
    return context_.Execute(
        kChore, chore,
        {.start_to_close = Duration(plan_.timeout_ms),
         .heartbeat = chore.heartbeats ? 700ms : 0ms,
         .retry = {.initial_interval = 50ms, .maximum_interval = 400ms, .maximum_attempts = maximum_attempts},
         .task_queue = kQueues[Below(kQueues.size())],
         .on_cancel = OnCancel::kWait,
         .priority = {static_cast<std::uint32_t>(Below(6)), std::string(Below(3), 'k')}});
  }

  Task<> Retry() {
    std::vector<Future<std::uint32_t>> chores;
    for (int left = Below(3); left >= 0; --left) chores.push_back(Begin({.failures = Below(3)}));
    for (const Future<std::uint32_t>& chore : chores) co_await AwaitAnyOutcome(chore);
  }

  Task<> Heartbeat() { return AwaitAnyOutcome(Begin({.ticks = 6, .heartbeats = true})); }

  // Some take longer than a local attempt may.
  Task<> RunLocally() {
    for (int left = Below(3); left >= 0; --left) {
      const Chore chore{.failures = Below(2), .ticks = Below(4) == 0 ? 9 : 0, .local = true};
      co_await AwaitAnyOutcome(
          context_.Execute(kChore, chore,
                           {.start_to_close = Duration(plan_.timeout_ms),
                            .retry = {.initial_interval = 50ms, .maximum_interval = 400ms},
                            .local = true}));
    }
  }

  Task<> AwaitAnyOutcome(Future<std::uint32_t> chore) {
    co_await WhenAny(chore);
    ++outcomes_;
  }

  Task<> TryOnce() { return AwaitAnyOutcome(Begin({.ticks = Below(4)}, /*maximum_attempts=*/1)); }

  Task<> CancelEndless() {
    const Future<std::uint32_t> chore = Begin({.ticks = std::numeric_limits<int>::max()});
    co_await context_.Sleep(Duration(Below(500)));
    chore.Cancel();
    co_await AwaitAnyOutcome(chore);
  }

  // The long one lets the run be evicted.
  Task<> Sleep() { co_await context_.Sleep(Below(3) == 0 ? 4500ms : Duration(Below(300))); }

  Task<> RunChild() {
    const Child<int> child = context_.StartChild(
        kJob, Offspring(),
        {.task_queue = kQueues[Below(kQueues.size())], .task_timeout = Duration(plan_.timeout_ms)},
        {.parent_close = ParentClose::kAbandon});
    if (Below(4) > 0) co_await child.result;
  }

  Task<> SendEntries() {
    const std::string ledger = kLedgerIds[Below(kLedgerIds.size())];
    context_.Send(ledger, kAdd, context_.NewId());
    const Future<void> second = context_.Send(ledger, kAdd, context_.NewId());
    if (Below(2) == 0) co_await second;
  }

  WorkflowContext& context_;
  const JobPlan plan_;
  int outcomes_ = 0;
};

template <bool kIsNew>
Task<int> Job(WorkflowContext& context, JobPlan plan) {
  Steps steps(context, plan);
  if (kIsNew) co_await steps.TakeNewOne();
  for (int step = 0; step < plan.steps; ++step) co_await steps.TakeOne();
  if (plan.generations > 0 && context.RandomBelow(4) == 0)
    co_return co_await context.ContinueAsNew(kJob, steps.Offspring());
  co_return steps.Outcomes();
}

Task<int> Parent(WorkflowContext& context, JobPlan plan) {
  const Child<int> child =
      context.StartChild(kJob, plan, {.id = kAdoptedId, .task_timeout = Duration(plan.timeout_ms)});
  co_await context.Sleep(1ms);
  co_return co_await child.result;
}

Task<std::int64_t> Tick(WorkflowContext& context) {
  co_await context.Sleep(200ms);
  co_return context.Info().scheduled_time.value().time_since_epoch().count();
}

Task<> Poison(WorkflowContext& context) {
  co_await context.Execute(
      kChore, {}, {.start_to_close = 1h, .retry = {.initial_interval = 50ms, .maximum_interval = 400ms}});
}

}  // namespace

void RegisterWorkflows(Registry& registry, const std::string& build_id) {
  registry.Register(kLedger, Ledger);
  registry.Register(kJob, build_id == kBuilds[1] ? Job<true> : Job<false>);
  registry.Register(kParent, Parent);
  registry.Register(kTick, Tick);
  registry.Register(kPoison, Poison);
  if (build_id.empty()) return;
  registry.Pin(kLedger);
  registry.Pin(kJob);
}

}  // namespace swarmflow::simulation
