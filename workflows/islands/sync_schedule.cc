#include "workflows/islands/sync_schedule.h"

#include "training_sdk/model_layout.h"

namespace swarmflow::training {
namespace {

// Layers are dealt out to the fragments, which take turns at evenly spread steps.
std::optional<Sync> SyncSentAt(const Settings& settings, std::int64_t step) {
  // What an operator changes later does not alter the update that led to this step.
  const Config& config = settings.At(step - 1);
  const std::int64_t interval = config.islands.sync_every;
  const std::int64_t layers = LayerCount(config.model);
  const std::int64_t fragments = std::min({config.islands.fragments, layers, interval});
  const bool averages = step + 1 == config.steps;
  Sync sync{.sent = step, .merged = step + (averages ? 1 : config.islands.delay), .averages = averages};
  for (std::uint32_t layer = 0; layer < layers; ++layer) {
    if (averages || (step - (interval * ((layer % fragments) + 1) / fragments)) % interval == 0)
      sync.layers.push_back(layer);
  }
  return sync.layers.empty() ? std::nullopt : std::optional(std::move(sync));
}

}  // namespace

std::vector<Sync> SyncsUnderWay(const Settings& settings, std::int64_t step) {
  std::vector<Sync> syncs;
  const IslandsConfig& islands = settings.Latest().islands;
  if (!islands.On()) return syncs;
  for (std::int64_t sent = std::max<std::int64_t>(step - islands.delay + 1, 1); sent <= step; ++sent) {
    std::optional<Sync> sync = SyncSentAt(settings, sent);
    // Its outer gradients include those that they replace.
    if (sync && sync->averages) syncs.clear();
    if (sync && sync->merged > step) syncs.push_back(std::move(*sync));
  }
  return syncs;
}

void AddSyncs(const Settings& settings, v1::Decision& decision) {
  if (!settings.Latest().islands.On()) return;
  for (const Sync& sync : SyncsUnderWay(settings, decision.step())) {
    if (sync.merged != decision.step() + 1) continue;
    decision.mutable_merged_layers()->Assign(sync.layers.begin(), sync.layers.end());
    decision.set_merged_step(sync.sent);
    decision.set_averages(sync.averages);
  }
  if (const std::optional<Sync> sync = SyncSentAt(settings, decision.step() + 1))
    decision.mutable_sent_layers()->Assign(sync->layers.begin(), sync->layers.end());
}

}  // namespace swarmflow::training
