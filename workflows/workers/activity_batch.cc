#include "workflows/workers/activity_batch.h"

#include "common/time.h"
#include "swarmflow/cleanup.h"
#include "training_sdk/model_layout.h"
#include "workflows/placement/planner.h"

namespace swarmflow::training {
namespace {

using namespace std::chrono_literals;

// A worker that is leaving may have only 10 s, and most of them are for saving and copying its layers.
constexpr Duration kLeaverPatience = 3s;
constexpr Duration kInspectionPatience = 1s;

Task<> NoteEnd(WorkflowContext& context, Future<void> done, SessionId worker,
               std::shared_ptr<std::map<SessionId, TimePoint>> last_ends) {
  if (co_await Try(done)) (*last_ends)[worker] = (*last_ends)[0] = context.Now();
}

}  // namespace

void ActivityBatch::Track(const v1::StageWorker& worker, Pending pending) {
  workers_.try_emplace(worker.session(), worker);
  run_.context.Spawn(NoteEnd(run_.context, pending.done, worker.session(), last_ends_));
  pending_.push_back(std::move(pending));
}

Duration ActivityBatch::Silence(SessionId worker) const {
  return run_.Now() - (last_ends_->contains(worker) ? last_ends_->at(worker) : began_);
}

Task<> ActivityBatch::Finish(Duration stall) {
  if (std::optional<Fault> fault = co_await FirstFault(stall)) Fail(std::move(*fault));
}

Task<std::optional<Fault>> ActivityBatch::FirstFault(Duration stall) {
  WorkflowContext& context = run_.context;
  const Future<void> all =
      WhenAll(pending_ | std::views::transform(&Pending::done) | std::ranges::to<std::vector>());
  // A placement that is being made already provides for the workers that were leaving when it began.
  const auto leavers = [this] {
    return std::ranges::count_if(run_.workers.Entries(), [&](const WorkerPool::Entry& entry) {
      return entry.leaving() && entry.holds() &&
             (!run_.placement.Live() || workers_.contains(entry.worker().session()));
    });
  };
  const auto known = run_.placement.Live() ? 0 : run_.HasUnsavedSteps() ? leavers() : INT_MAX;
  const Future<void> leaver = context.Until([=] { return leavers() > known; });

  for (Duration patience = std::max(kLeastExplainedWait, 2 * run_.throughput.LastStepTime()); !all.Ready();) {
    const Future<void> timer = context.Sleep(std::min(patience, stall) - Silence());
    co_await WhenAny(all, timer, leaver);
    timer.Cancel();
    if (!all.Ready() && leaver.Ready()) {
      const Future<void> grace = context.Sleep(kLeaverPatience);
      co_await WhenAny(all, grace);
      grace.Cancel();
      if (!all.Ready()) co_return Fault{Fault::Kind::kWorkerLeaving, "a worker is leaving"};
    }
    if (all.Ready() || Silence() < std::min(patience, stall)) continue;
    const Root root = co_await FindRootOfWait(all);
    if (all.Ready()) break;
    if (Silence() >= stall) {
      leaver.Cancel();
      co_return Fault{.cause = std::format("nothing ended for {} (placement.stall_seconds): {}",
                                           FormatDuration(stall), root.text),
                      .worker = root.worker,
                      .detecting = Silence()};
    }
    run_.Publish("waiting: " + root.text);
    patience *= 2;
  }
  leaver.Cancel();
  co_return FaultOfFailed();
}

std::optional<Fault> ActivityBatch::FaultOfFailed() const {
  for (const Pending& pending : pending_) {
    try {
      if (pending.done.Ready()) pending.done.Get();
    } catch (const FailureError& error) {
      Fault fault = FaultAt(workers_.at(pending.worker), error.GetFailure());
      fault.detecting = Silence(pending.worker);
      // A neighbour usually notices a loss first.
      for (const auto& [session, worker] : workers_) {
        if (fault.peer == worker.address()) fault.detecting = Silence(session);
      }
      return fault;
    }
  }
  return std::nullopt;
}

void ActivityBatch::Fail(Fault fault) const {
  for (const Pending& pending : pending_) pending.done.Cancel();
  throw RecoverableFailure(std::move(fault));
}

Task<ActivityBatch::Root> ActivityBatch::FindRootOfWait(Future<void> all) {
  std::map<SessionId, Future<v1::Inspection>> asked;
  std::vector<Future<v1::Inspection>> answers;
  const Pending* oldest = nullptr;
  for (const Pending& pending : pending_) {
    if (pending.done.Ready() || asked.contains(pending.worker)) continue;
    if (oldest == nullptr) oldest = &pending;
    answers.push_back(run_.Ask(pending.worker, kInspect, run_.Key(pending.island), kInspectionPatience));
    asked.emplace(pending.worker, answers.back());
  }
  for (const Future<v1::Inspection>& answer : answers) co_await WhenAny(answer, all);
  if (oldest == nullptr || all.Ready()) co_return Root();

  std::vector<SessionId> silent;
  std::vector<std::pair<SessionId, v1::Inspection>> reports;
  for (const auto& [worker, answer] : asked) {
    if (const auto report = co_await Try(answer)) {
      reports.emplace_back(worker, *report);
    } else if (report.error().cause && report.error().cause->kind != Failure::Kind::kApplication) {
      silent.push_back(worker);
    }
  }
  std::ranges::sort(reports, std::greater(), [](const auto& report) {
    return std::pair(report.second.state(), report.second.seconds());
  });
  const auto account = [&](SessionId worker, const v1::Inspection& report) {
    const std::string time = FormatDuration(Duration(std::llround(1000 * report.seconds())));
    if (report.state() == v1::Inspection::COMPUTING)
      return std::format("{} has been computing {} for {}", Name(worker), report.subject(), time);
    if (report.state() == v1::Inspection::SENDING)
      return std::format("{} has been sending {} to {} for {}", Name(worker), report.subject(),
                         NameAt(report.peer()), time);
    return std::format("{} has waited {} for {} from {}", Name(worker), time, report.subject(),
                       NameAt(report.peer()));
  };

  if (!silent.empty()) {
    Root root{silent.front(), Name(silent.front()) + " does not answer"};
    const auto held_up = std::ranges::find(reports, workers_.at(root.worker).address(),
                                           [](const auto& report) { return report.second.peer(); });
    if (held_up != reports.end()) root.text += ", and " + account(held_up->first, held_up->second);
    co_return root;
  }
  if (reports.empty() || reports.front().second.state() == v1::Inspection::IDLE)
    co_return Root{oldest->worker,
                   std::format("{} has not finished its {}", Name(oldest->worker), oldest->activity)};
  const auto& [worker, report] = reports.front();
  // One activity validates many batches, so it may be long without being held up.
  if (oldest->activity == kEvaluate.name && report.state() == v1::Inspection::COMPUTING &&
      std::chrono::duration<double>(report.seconds()) < Silence() / 2)
    co_return Root{worker, "the held-out data is being validated on"};
  co_return Root{worker, account(worker, report)};
}

std::string ActivityBatch::Name(SessionId worker) const {
  std::string name = "worker " + workers_.at(worker).name();
  const v1::StagePlan* stage = run_.placement.Live() ? StageOf(run_.placement.GetPlan(), worker) : nullptr;
  if (stage == nullptr) return name;
  return std::format("{} ({})", name,
                     LayerNames(run_.GetConfig().model, static_cast<int>(stage->first_layer()),
                                static_cast<int>(stage->end_layer())));
}

std::string ActivityBatch::NameAt(const std::string& address) const {
  for (const auto& [session, worker] : workers_) {
    if (worker.address() == address) return Name(session);
  }
  return "its replicas";
}

}  // namespace swarmflow::training
