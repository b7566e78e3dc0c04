#include "workflows/workers/discovery.h"

#include <set>

#include "common/time.h"
#include "swarmflow/cleanup.h"
#include "workflows/checkpoints/reading.h"

namespace swarmflow::training {
namespace {

using namespace std::chrono_literals;
using Entry = WorkerPool::Entry;

// Workers that start together rarely connect at the same instant.
constexpr Duration kSettleTime = 400ms;
constexpr Duration kCheckTimeout = 1min;
constexpr Duration kProbePatience = 5s;

Task<> Watch(Run& run) {
  while (true) {
    v1::WatchWorkersInput input;
    for (const SessionId session : run.roster.Present()) input.add_known(session);
    if (input.known().empty()) input.set_settle_ms(kSettleTime.count());
    const v1::WatchWorkersResult connected = co_await run.context.Execute(
        kWatchWorkers, input,
        {.start_to_close = 15min, .retry = {.initial_interval = 50ms, .maximum_interval = 1s}});
    run.roster.Update(connected, run.context.Now());
  }
}

Task<> ListenForLeavers(Run& run) {
  while (true) {
    const std::string instance = co_await run.context.Receive(kLeaving);
    for (Entry& entry : run.roster.Entries()) {
      if (entry.worker().instance() != instance || entry.leaving()) continue;
      entry.set_leaving(true);
      entry.set_holds(true);
      run.Note("worker", std::format("worker {} is leaving", entry.worker().name()));
    }
  }
}

std::optional<v1::StageWorker> WitnessFor(const WorkerPool& roster, const Entry& entry) {
  std::vector<const Entry*> others;
  for (const Entry& other : roster.Entries()) {
    if (&other != &entry && IsStaying(other)) others.push_back(&other);
  }
  if (others.empty()) return std::nullopt;
  // Taking turns keeps one witness with a bad network from shutting a worker out for good.
  std::ranges::rotate(others, others.begin() + static_cast<std::ptrdiff_t>(entry.strikes() % others.size()));
  return std::ranges::max(others, {},
                          [&](const Entry* other) {
                            return std::pair(other->worker().session() == entry.witness(),
                                             other->status() == Entry::FIT);
                          })
      ->worker();
}

// Says whether that is news.
bool Refuse(Run& run, const v1::StageWorker& worker, Entry::Status status, const std::string& trouble) {
  const Entry* entry = run.roster.Find(worker.session());
  if (entry == nullptr || !IsStaying(*entry)) return false;
  const bool is_news = entry->trouble() != trouble;
  run.roster.Demote(worker.session(), status, trouble, run.context.Now());
  return is_news;
}

void Announce(Run& run, const v1::StageWorker& worker, const std::string& trouble) {
  run.Note("worker", std::format("worker {} is left out: {}", worker.name(), trouble));
  run.Publish(run.progress.message);
}

Task<> RefuseAddress(Run& run, v1::StageWorker worker, std::string trouble) {
  const bool is_news = Refuse(run, worker, Entry::UNREACHABLE, trouble);
  const std::string notice =
      std::format("this worker can only work alone in run {}: {}", run.state.run().workflow_id(), trouble);
  // One that cannot be told is dead, and its address is not the trouble.
  if (co_await Try(run.Tell(worker.session(), notice)) && is_news) Announce(run, worker, trouble);
}

Task<> Check(Run& run, v1::StageWorker worker, std::optional<v1::StageWorker> witness) {
  const Future<v1::CheckWorkerResult> checking =
      run.Ask(worker.session(), kCheckWorker, run.state.run(), kCheckTimeout);
  // A witness that does not answer says nothing against the worker.
  std::string unreachable;
  if (witness)
    unreachable = (co_await Try(run.Ask(witness->session(), kProbe, worker, kProbePatience)))
                      .value_or(v1::ProbeResult())
                      .error();
  if (!unreachable.empty()) {
    checking.Cancel();
    co_await RefuseAddress(
        run, worker,
        std::format("worker {} cannot reach it at {} ({}); check its --listen and --advertise",
                    witness->name(), worker.address(), unreachable));
    co_return;
  }
  const auto checked = co_await Try(checking);
  if (run.context.Canceled()) co_return;
  if (!checked) {
    const Failure cause = checked.error().cause ? *checked.error().cause : checked.error();
    if (cause.kind == Failure::Kind::kWorkerLost) run.roster.Remove(worker.session(), run.context.Now());
    if (Refuse(run, worker, Entry::UNFIT, cause.message)) Announce(run, worker, cause.message);
    co_return;
  }
  const std::optional<std::string> wrong_view = co_await CheckView(run, worker, witness);
  if (run.context.Canceled()) co_return;
  if (wrong_view) {
    if (!Refuse(run, worker, Entry::UNFIT, *wrong_view)) co_return;
    Announce(run, worker, *wrong_view);
    run.Tell(worker.session(), std::format("this worker cannot take part in run {}: {}",
                                           run.state.run().workflow_id(), *wrong_view));
    co_return;
  }
  Entry* entry = run.roster.Find(worker.session());
  // It may have been found wanting in the meantime.
  if (entry == nullptr || entry->status() == Entry::QUARANTINED ||
      FromMillis(entry->check_time_ms()) > run.context.Now())
    co_return;
  entry->set_status(witness || !WitnessFor(run.roster, *entry) ? Entry::FIT : Entry::UNCHECKED);
  entry->set_fit_time_ms(ToMillis(run.context.Now()));
  entry->set_probed(witness.has_value());
  entry->set_memory_bytes(checked->memory_bytes());
  entry->clear_trouble();
  entry->clear_misreads();
}

Task<> CheckWhenDue(Run& run) {
  std::map<SessionId, Future<void>> checks;
  const auto due_time = [&](const Entry& entry) {
    const auto check = checks.find(entry.worker().session());
    if (!IsStaying(entry) || entry.status() == Entry::FIT || entry.status() == Entry::QUARANTINED ||
        (check != checks.end() && !check->second.Ready()))
      return kNever;
    return FromMillis(entry.status() == Entry::UNCHECKED ? 0 : entry.check_time_ms());
  };
  const auto next_time = [&] {
    return std::ranges::fold_left(run.roster.Entries() | std::views::transform(due_time), kNever,
                                  std::ranges::min);
  };
  co_await run.context.Until([&] { return run.Prepared(); });
  while (true) {
    std::erase_if(checks, [](const auto& check) { return check.second.Ready(); });
    for (Entry& entry : run.roster.Entries()) {
      if (due_time(entry) > run.context.Now()) continue;
      checks.emplace(entry.worker().session(),
                     run.context.Spawn(Check(run, entry.worker(), WitnessFor(run.roster, entry))));
      entry.clear_witness();
      entry.clear_check_time_ms();
    }
    const TimePoint next = next_time();
    const auto sooner = [&] { return next_time() < next; };
    if (next == kNever) {
      co_await run.context.Until(sooner);
    } else {
      co_await run.context.Until(sooner, next - run.context.Now());
    }
  }
}

}  // namespace

Task<> DiscoverWorkers(Run& run) {
  co_await WhenAll(run.context.Spawn(Watch(run)), run.context.Spawn(ListenForLeavers(run)),
                   run.context.Spawn(CheckWhenDue(run)));
}

}  // namespace swarmflow::training
