#include "workflows/placement/listing.h"

#include "workflows/recovery/recovery.h"

namespace swarmflow::training {
namespace {

using namespace std::chrono_literals;
using Entry = WorkerPool::Entry;

// How long a placement waits for the answer of a worker that it could do without: one that is probably gone,
// and any other.
constexpr Duration kGonePatience = 100ms;
constexpr Duration kListingPatience = 30s;

struct Question {
  v1::StageWorker worker;
  std::uint32_t island = 0;
  Future<v1::ListHeldLayersResult> answer;
};

std::vector<Question> AskWorkers(Run& run) {
  std::vector<v1::ListHeldLayersInput> inputs(run.GetConfig().islands.count);
  for (std::uint32_t island = 0; v1::ListHeldLayersInput& input : inputs) {
    *input.mutable_key() = run.Key(island);
    *input.mutable_run() = run.settings.Identity();
    *input.mutable_weights() = run.weights.Id(island);
    input.set_keep_lanes_since(run.placement.Begun().placement());
    if (const v1::Decision* decision = run.weights.LastDecision(island))
      *input.mutable_decision() = *decision;
    run.weights.TakeUnsentDecision(island++);
  }
  std::vector<Question> questions;
  for (const Entry& entry : run.workers.Entries()) {
    const bool usable = IsStaying(entry) && entry.status() != Entry::UNFIT;
    if (entry.status() == Entry::QUARANTINED || (!usable && !entry.holds())) continue;
    run.workers.MarkHolding(entry.worker().session());
    for (const std::uint32_t island : IslandsOf(entry))
      questions.push_back(
          {entry.worker(), island, run.Ask(entry.worker().session(), kListHeldLayers, inputs.at(island))});
  }
  return questions;
}

void TakeAnswer(Run& run, const Question& asked, Listing& listing) {
  const SessionId session = asked.worker.session();
  try {
    const v1::ListHeldLayersResult result = asked.answer.Get();
    listing.holdings.push_back(
        {asked.worker, {result.layers().begin(), result.layers().end()}, asked.island});
    if (result.has_kept()) listing.kept[{session, asked.island}] = result.kept();
    run.workers.SetMemory(session, result.memory_bytes(), result.host_memory_bytes());
    if (result.leaving()) run.workers.MarkLeaving(session);
  } catch (const ActivityError& error) {
    if (error.Cause().kind != Failure::Kind::kWorkerLost) {
      run.workers.Demote(session, Entry::UNFIT, error.Cause().message, run.Now());
      return;
    }
    NoteLoss(run, asked.worker);
    run.workers.Remove(session, run.Now());
  }
}

}  // namespace

std::set<std::uint32_t> LostIslands(const Run& run, const std::vector<Holding>& holdings) {
  std::set<std::uint32_t> islands = Uncovered(holdings, run.GetConfig());
  std::erase_if(islands, [&](std::uint32_t island) { return !run.HasUnsavedSteps(island); });
  return islands;
}

Task<Listing> ListHeldLayers(Run& run) {
  run.placement.BeginNext(run.NextComputation());
  std::vector<Question> silent = AskWorkers(run);
  Listing listing;
  const auto has_no_connection = [&](const Question& asked) {
    const Entry* entry = run.workers.Find(asked.worker.session());
    return entry == nullptr || entry->absent();
  };
  const auto probably_gone = [&](const Question& asked) {
    const Entry* entry = run.workers.Find(asked.worker.session());
    return has_no_connection(asked) || entry->status() == Entry::UNREACHABLE ||
           entry->status() == Entry::BACKING_OFF;
  };
  bool is_covered = LostIslands(run, listing.holdings).empty();
  const auto patience = [&]() -> Duration {
    if (!is_covered && run.HasUnsavedSteps()) return std::max<Duration>(run.Stall(), kListingPatience);
    if (is_covered && std::ranges::all_of(silent, has_no_connection)) return Duration(0);
    return std::ranges::all_of(silent, probably_gone) ? kGonePatience
           : run.workers.HasLeavers()                 ? kHurriedPatience
                                                      : kListingPatience;
  };
  const auto answered = [](const Question& asked) { return asked.answer.Ready(); };
  for (const TimePoint began = run.Now(); !silent.empty() && run.Now() < began + patience();) {
    const Duration before = patience();
    co_await run.context.Until([&] { return std::ranges::any_of(silent, answered) || patience() != before; },
                               began + before - run.Now());
    for (const Question& asked : silent | std::views::filter(answered)) TakeAnswer(run, asked, listing);
    std::erase_if(silent, answered);
    is_covered = LostIslands(run, listing.holdings).empty();
  }
  for (const auto& [worker, island, answer] : silent) {
    answer.Cancel();
    const Entry* entry = run.workers.Find(worker.session());
    if (entry == nullptr || entry->absent() || entry->status() == Entry::UNREACHABLE) NoteLoss(run, worker);
    if (entry != nullptr && entry->status() <= Entry::FIT)
      run.workers.Demote(worker.session(), Entry::UNFIT, "it does not answer", run.Now());
  }
  co_return listing;
}

}  // namespace swarmflow::training
