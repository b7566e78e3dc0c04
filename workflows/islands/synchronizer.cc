#include "workflows/islands/synchronizer.h"

#include <set>

#include "workflows/recovery/digests.h"

namespace swarmflow::training {

void Synchronizer::Begin(std::int64_t step) {
  const std::vector<Sync> syncs = SyncsUnderWay(run_.settings, step);
  const bool is_new = std::exchange(placement_, run_.placement.Number()) != run_.placement.Number();
  std::erase_if(transfers_, [&](const auto& entry) {
    const auto& fault = entry.second.fault;
    const bool stays =
        !is_new && std::ranges::contains(syncs, entry.first, &Sync::sent) && !(fault.Ready() && fault.Get());
    if (!stays) fault.Cancel();
    return !stays;
  });
  for (const Sync& sync : syncs) {
    // The islands that wait for the others may not have published this one yet.
    if (run_.weights.Lagging() && sync.merged > run_.weights.Step()) continue;
    if (!transfers_.contains(sync.sent))
      transfers_.emplace(sync.sent, Transfer{sync, run_.context.Spawn(Exchange(sync))});
  }
}

Task<> Synchronizer::Await(std::int64_t step) {
  const auto due =
      std::ranges::find(transfers_, step + 1, [](const auto& entry) { return entry.second.sync.merged; });
  if (due == transfers_.end()) co_return;
  const Future<std::optional<Fault>> transfer = due->second.fault;
  const auto ended = [&] { return transfer.Ready(); };
  if (!ended() && !co_await run_.context.Until(ended, kLeastExplainedWait)) {
    if (!run_.pause.Blocked())
      run_.Publish("waiting for the islands' outer gradients, through the store at " +
                   run_.GetConfig().checkpoint.dir);
    co_await run_.context.Until([&] { return ended() || run_.workers.HasLeavers(); });
    if (!ended()) throw RecoverableFailure({Fault::Kind::kWorkerLeaving, "a worker is leaving"});
  }
  if (std::optional<Fault> fault = transfer.Get()) throw RecoverableFailure(std::move(*fault));
  if (!run_.schedule.Owed()) run_.pause.Unblock();
}

Task<std::optional<Fault>> Synchronizer::Exchange(Sync sync) {
  const bool lagging = run_.weights.Lagging();
  try {
    if (!lagging) co_await Publish(sync);
    co_await Collect(sync);
  } catch (const RecoverableFailure& failure) {
    Fault fault = failure.fault;
    fault.in_background = true;
    // While its islands still have them, a new placement publishes them again.
    if (fault.kind == Fault::Kind::kDamagedOuterGradient && lagging) fault.kind = Fault::Kind::kWrongWeights;
    co_return fault;
  }
  co_return std::nullopt;
}

v1::OuterGradientInput Synchronizer::InputFor(const v1::StagePlan& stage, const Sync& sync) const {
  v1::OuterGradientInput input;
  *input.mutable_key() = run_.Key(stage.island());
  *input.mutable_weights() = run_.weights.Id(stage.island());
  input.mutable_weights()->set_version(sync.sent);
  input.mutable_id()->set_lineage(run_.weights.Lineage());
  input.mutable_id()->set_step(sync.sent);
  for (const std::uint32_t layer : sync.layers) {
    if (Holds(stage, layer)) input.add_layers(layer);
  }
  return input;
}

Task<> Synchronizer::Publish(Sync sync) {
  std::vector<std::pair<v1::StageWorker, Future<void>>> publishers;
  std::set<std::uint32_t> islands;
  for (const v1::PipelinePlan& pipeline : run_.placement.GetPlan().pipelines()) {
    if (!islands.insert(IslandOf(pipeline)).second) continue;  // Its replicas have the same.
    for (const v1::StagePlan& stage : pipeline.stages()) {
      if (const v1::OuterGradientInput input = InputFor(stage, sync); !input.layers().empty())
        publishers.emplace_back(stage.worker(),
                                run_.Ask(stage.worker().session(), kPublish, input, kStorePatience));
    }
  }
  for (const auto& [worker, published] : publishers) co_await ResultAt(worker, published);
}

Task<> Synchronizer::Collect(Sync sync) {
  if (placement_ != run_.placement.Number() || !run_.placement.Live())
    throw RecoverableFailure({Fault::Kind::kCanceled, "its placement has ended"});
  std::vector<std::tuple<v1::StageWorker, v1::OuterGradientInput, Future<v1::CollectResult>>> collectors;
  for (const v1::StagePlan& stage : StagesOf(run_.placement.GetPlan())) {
    const v1::OuterGradientInput input = InputFor(stage, sync);
    if (!input.layers().empty() && run_.weights.StepOf(stage.island()) == run_.weights.SlowestStep())
      collectors.emplace_back(stage.worker(), input,
                              run_.Ask(stage.worker().session(), kCollect, input, kStorePatience));
  }
  LayerDigests digests(run_.GetConfig().model, "the islands' shared weights");
  for (const auto& [worker, input, collected] : collectors) {
    const v1::CollectResult result = co_await ResultAt(worker, collected);
    digests.Add(input.layers(), result.digests());
  }
}

}  // namespace swarmflow::training
