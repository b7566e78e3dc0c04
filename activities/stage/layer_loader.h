#pragma once

#include "activities/stage/held_layers.h"
#include "activities/stage/worker_resources.h"
#include "activities/storage/initial_weights.h"

namespace swarmflow::training {

// Gets a run's layers into HeldLayers, from other workers or from the store, for one placement.
struct LayerLoader {
  // Makes sure that the layer is held as `load` names it: from what is here, a source, or the store.
  std::shared_ptr<LayerState> Load(int layer, const v1::LoadInput& load) const;

  // Brings the layer up to the version that a source has. Throws a kTransfer failure if none gives it.
  void CatchUp(int layer, std::uint32_t lineage,
               const google::protobuf::RepeatedPtrField<v1::Holder>& sources, bool follows) const;

  const v1::RunIdentity& run;
  const Config& config;
  const WorkerResources& resources;
  Transport& transport;
  HeldLayers& layers;
  InitialWeights& initial;
  v1::StageKey key;
  std::stop_token stop;
};

// Throws InputError if the backend cannot run the model.
Manifest DescribeModel(const Backend& backend, const Config& config);

// A layer as a checkpoint has it, and as a run without an origin begins it. Any frozen weights come from
// `initial`. Of a checkpoint of islands, it has the shared weights and the first island's moments.
std::shared_ptr<LayerState> ReadLayer(const Backend& backend, const Config& config, InitialWeights& initial,
                                      const Checkpoint& checkpoint, int layer);
std::shared_ptr<LayerState> BeginLayer(const Backend& backend, const Config& config, InitialWeights& initial,
                                       int layer);

}  // namespace swarmflow::training
