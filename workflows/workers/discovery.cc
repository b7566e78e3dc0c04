#include "workflows/workers/discovery.h"

#include <set>

#include "common/time.h"
#include "swarmflow/cleanup.h"
#include "workflows/checkpoints/reading.h"
#include "workflows/recovery/fault.h"
#include "workflows/recovery/recovery.h"

namespace swarmflow::training {
namespace {

using namespace std::chrono_literals;
using Entry = WorkerPool::Entry;

// Workers that start together rarely connect at the same instant.
constexpr Duration kSettleTime = 400ms;
constexpr Duration kLookPatience = 100ms;
constexpr Duration kCheckTimeout = 1min;
constexpr Duration kProbePatience = 5s;
constexpr Duration kMeasurementTimeout = 30s;

Task<> Watch(Run& run) {
  while (true) {
    v1::WatchWorkersInput input;
    for (const SessionId session : run.workers.Present()) input.add_known(session);
    if (input.known().empty()) input.set_settle_ms(kSettleTime.count());
    input.set_at_once(run.looks_for_workers);
    const Future<v1::WatchWorkersResult> watching =
        run.context
            .Execute(kWatchWorkers, input,
                     {.start_to_close = 15min,
                      .retry = {.initial_interval = 50ms, .maximum_interval = 1s},
                      .task_queue = run.settings.TaskQueue()})
            .Detach();
    co_await run.context.Until([&] { return watching.Ready() || run.looks_for_workers != input.at_once(); });
    if (!watching.Ready()) {
      watching.Cancel();
      continue;
    }
    run.workers.Update(watching.Get(), run.Now());
    if (input.at_once()) run.looks_for_workers = false;
  }
}

Task<> ListenForLeavers(Run& run) {
  while (true) {
    const std::string instance = co_await run.context.Receive(kLeaving);
    for (const Entry& entry : run.workers.Entries()) {
      if (entry.worker().instance() != instance || entry.leaving()) continue;
      run.workers.MarkLeaving(entry.worker().session());
      run.workers.MarkHolding(entry.worker().session());
      run.Note("worker", std::format("worker {} is leaving", entry.worker().name()));
    }
  }
}

std::optional<v1::StageWorker> WitnessFor(const WorkerPool& workers, const Entry& entry) {
  std::vector<const Entry*> others;
  for (const Entry& other : workers.Entries()) {
    if (workers.MayTalk(entry, other)) others.push_back(&other);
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

// Demotes a worker that has failed its check, and says whether the trouble is news.
bool Refuse(Run& run, const v1::StageWorker& worker, Entry::Status status, const std::string& trouble) {
  const Entry* entry = run.workers.Find(worker.session());
  if (entry == nullptr || !IsStaying(*entry)) return false;
  const bool is_news = entry->trouble() != trouble;
  run.workers.Demote(worker.session(), status, trouble, run.Now());
  return is_news;
}

void Announce(Run& run, const v1::StageWorker& worker, const std::string& trouble) {
  run.Note("worker", std::format("worker {} is left out: {}", worker.name(), trouble));
  run.Republish();
}

Task<> RefuseAddress(Run& run, v1::StageWorker worker, std::string trouble) {
  const bool is_news = Refuse(run, worker, Entry::UNREACHABLE, trouble);
  const std::string notice = std::format("this worker can only work alone in run {}: {}",
                                         run.settings.Identity().workflow_id(), trouble);
  // A worker that cannot be told is dead, and its address is not the trouble.
  if (co_await Try(run.Tell(worker.session(), notice)) && is_news) Announce(run, worker, trouble);
}

// Leaves a worker out for what the workflow has found, which the worker's own log would not show.
void Exclude(Run& run, const v1::StageWorker& worker, const std::string& trouble) {
  if (!Refuse(run, worker, Entry::UNFIT, trouble)) return;
  Announce(run, worker, trouble);
  run.Tell(worker.session(), std::format("this worker cannot take part in run {}: {}",
                                         run.settings.Identity().workflow_id(), trouble));
}

// Why the worker cannot compute the run's model, if it cannot.
std::optional<std::string> CheckModel(Run& run, const v1::CheckWorkerResult& checked) {
  if (!checked.has_model())
    return "it does not describe its model, as workers of release 0.1 do not; upgrade it";
  return run.settings.MatchModel(checked.model()).transform([&](const std::string& difference) {
    return std::format(
        "its code for {} is not the run's: {}. Start it from the program that the run began with, or go "
        "on in another run with `swarmctl train start --from`",
        run.GetConfig().model.type, difference);
  });
}

Task<> Check(Run& run, v1::StageWorker worker, std::optional<v1::StageWorker> witness) {
  const Future<v1::CheckWorkerResult> checking =
      run.Ask(worker.session(), kCheckWorker, run.settings.Identity(), kCheckTimeout);
  // A witness that does not answer says nothing against the worker.
  std::string unreachable;
  if (witness)
    unreachable = (co_await Try(run.Ask(witness->session(), kProbe, worker, kProbePatience)))
                      .value_or(v1::ProbeResult())
                      .error();
  if (!unreachable.empty()) {
    co_await RefuseAddress(
        run, worker,
        std::format("worker {} cannot reach it at {} ({}); check its --listen and --advertise",
                    witness->name(), worker.address(), unreachable));
  }
  const auto checked = co_await Try(checking);
  if (run.context.Canceled()) co_return;
  if (!checked) {
    const Fault fault = FaultAt(worker, checked.error());
    if (fault.kind == Fault::Kind::kWorkerLost) {
      BlameLostWorker(run, worker);
      run.workers.Remove(worker.session(), run.Now());
    }
    if (unreachable.empty() && Refuse(run, worker, Entry::UNFIT, fault.cause))
      Announce(run, worker, fault.cause);
    co_return;
  }
  std::optional<std::string> trouble = CheckModel(run, *checked);
  if (!trouble) {
    run.workers.ConfirmModel(worker.session(), checked->arithmetic());
    run.workers.SetMemory(worker.session(), checked->memory_bytes(), checked->host_memory_bytes());
    if (!unreachable.empty()) co_return;
    trouble = co_await CheckView(run, worker, witness);
  }
  if (run.context.Canceled()) co_return;
  if (trouble) {
    Exclude(run, worker, *trouble);
  } else {
    run.workers.PassCheck(worker.session(), /*probed=*/witness.has_value(), run.Now());
  }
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
    return std::ranges::fold_left(run.workers.Entries() | std::views::transform(due_time), kNever,
                                  std::ranges::min);
  };
  co_await run.context.Until([&] { return run.settings.Prepared(); });
  while (true) {
    std::erase_if(checks, [](const auto& check) { return check.second.Ready(); });
    for (const Entry& entry : run.workers.Entries()) {
      if (due_time(entry) > run.Now()) continue;
      checks.emplace(entry.worker().session(),
                     run.context.Spawn(Check(run, entry.worker(), WitnessFor(run.workers, entry))));
      run.workers.BeginCheck(entry.worker().session());
    }
    const TimePoint next = next_time();
    const auto sooner = [&] { return next_time() < next; };
    if (next == kNever) {
      co_await run.context.Until(sooner);
    } else {
      co_await run.context.Until(sooner, next - run.Now());
    }
  }
}

}  // namespace

Task<> LookForWorkers(Run& run) {
  run.looks_for_workers = true;
  co_await run.context.Until([&] { return !run.looks_for_workers; }, kLookPatience);
}

Task<> MeasureLinks(Run& run, std::vector<Links::Pair> pairs) {
  while (!pairs.empty()) {
    std::set<SessionId> busy;
    std::vector<std::pair<Links::Pair, Future<v1::LinkSpeed>>> round;
    for (const Links::Pair& pair : std::exchange(pairs, {})) {
      if (busy.contains(pair.first.session()) || busy.contains(pair.second.session())) {
        pairs.push_back(pair);
        continue;
      }
      busy.insert({pair.first.session(), pair.second.session()});
      round.emplace_back(pair, run.Ask(pair.first.session(), kMeasureLink, pair.second, kMeasurementTimeout));
    }
    for (const auto& [pair, measuring] : round) {
      const auto speed = co_await Try(measuring);
      if (run.context.Canceled()) co_return;
      run.links.Record(pair, speed ? std::optional(*speed) : std::nullopt, run.Now());
    }
  }
}

Task<> DiscoverWorkers(Run& run) {
  co_await WhenAll(run.context.Spawn(Watch(run)), run.context.Spawn(ListenForLeavers(run)),
                   run.context.Spawn(CheckWhenDue(run)));
}

}  // namespace swarmflow::training
