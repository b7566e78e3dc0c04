#include "activities/stage/layer_loader.h"

#include "activities/stage/failures.h"
#include "activities/stage/fault_point.h"
#include "activities/stage/islands/outer_files.h"
#include "activities/storage/run_folder.h"
#include "training_sdk/model_layout.h"

namespace swarmflow::training {
namespace {

LayerState::Finder FinderIn(const SafetensorsFile& file) {
  return [&file](const std::string& name, const std::vector<std::int64_t>& sizes) {
    return file.Floats(name, sizes);
  };
}

// With its frozen weights, and no others yet.
std::shared_ptr<LayerState> MakeFrozenLayer(const Backend& backend, const Config& config,
                                            InitialWeights& initial, int layer) {
  std::shared_ptr<LayerState> state = backend.MakeLayerState(config, layer);
  for (std::size_t index = 0; const ParameterShape& shape : state->FrozenShapes())
    state->SetFrozen(index++, initial.Read(shape));
  return state;
}

// Islands that begin from one set of weights all have those.
LoadedLayer WithOuterState(const Config& config, std::shared_ptr<LayerState> state) {
  OuterState outer = config.islands.On() ? OuterState::Begin(state->Weights()) : OuterState();
  return {std::move(state), std::move(outer)};
}

LoadedLayer ReadForIsland(const LayerLoader& loader, const Checkpoint& checkpoint, int layer) {
  const Config& config = loader.config;
  const Backend& backend = loader.resources.backend;
  if (!config.islands.On() || checkpoint.GetConfig().islands.count != config.islands.count)
    return WithOuterState(config, ReadLayer(backend, config, loader.initial, checkpoint, layer));
  const std::shared_ptr<LayerState> state = MakeFrozenLayer(backend, config, loader.initial, layer);
  const auto own = checkpoint.OpenFile(IslandFileName(config.model, loader.key.island(), layer));
  state->Restore(/*with_moments=*/true, FinderIn(*own));
  return {state, ReadOuterState(checkpoint, layer, state->Shapes(), *own)};
}

LoadedLayer FirstWeights(const LayerLoader& loader, int layer) {
  const v1::RunIdentity& run = loader.run;
  if (!run.has_origin())
    return WithOuterState(loader.config,
                          BeginLayer(loader.resources.backend, loader.config, loader.initial, layer));
  try {
    return ReadForIsland(loader, Checkpoint(run.origin().folder(), run.origin().manifest_sha256()), layer);
  } catch (const DamagedCheckpoint& error) {
    throw InputError("{}; the run started from it, so put it back", error.what());
  }
}

// The rest of a STATE message.
OuterState OuterStateIn(Packed& tensors) {
  const auto take = [&](std::size_t index) {
    return std::make_shared<const std::string>(std::move(tensors.at(index)));
  };
  return {take(1), take(2), take(3)};
}

bool Has(const v1::Holder& holder, int layer) { return std::ranges::contains(holder.layers(), layer); }

}  // namespace

Manifest DescribeModel(const Backend& backend, const Config& config) {
  try {
    return backend.Describe(config);
  } catch (const std::invalid_argument& error) {
    throw InputError("{}", error.what());
  }
}

std::shared_ptr<LayerState> ReadLayer(const Backend& backend, const Config& config, InitialWeights& initial,
                                      const Checkpoint& checkpoint, int layer) {
  std::shared_ptr<LayerState> state = MakeFrozenLayer(backend, config, initial, layer);
  const bool has_islands = checkpoint.GetConfig().islands.On();
  if (has_islands)
    state->Restore(/*with_moments=*/true,
                   FinderIn(*checkpoint.OpenFile(IslandFileName(config.model, 0, layer))));
  state->Restore(/*with_moments=*/!has_islands, FinderIn(*checkpoint.OpenLayer(layer)));
  return state;
}

std::shared_ptr<LayerState> BeginLayer(const Backend& backend, const Config& config, InitialWeights& initial,
                                       int layer) {
  std::shared_ptr<LayerState> state = MakeFrozenLayer(backend, config, initial, layer);
  if (config.model.init_weights.empty() || config.lora.On()) {
    state->Initialize();
    return state;
  }
  std::string tensor;
  state->Restore(/*with_moments=*/false,
                 [&](const std::string& name, const std::vector<std::int64_t>& sizes) {
                   return std::string_view(tensor = initial.Read({name, sizes}));
                 });
  return state;
}

std::shared_ptr<LayerState> LayerLoader::Load(int layer, const v1::LoadInput& load) const {
  const v1::WeightsId& weights = load.weights();
  if (auto held = layers.Find(layer, weights)) return held;
  if (stop.stop_requested()) throw CanceledError();
  const v1::CheckpointReference& stored = load.checkpoint();
  if (std::ranges::any_of(load.sources(), [&](const v1::Holder& source) { return Has(source, layer); })) {
    CatchUp(layer, weights.lineage(), load.sources(), /*follows=*/false);
  } else if (!stored.folder().empty()) {
    // A store that is out of sight must not pass for a damaged checkpoint, which the run would give up.
    const RunFolder folder(config.checkpoint.dir);
    folder.ExpectOwner(run);
    const Checkpoint checkpoint(folder.CheckpointPath(stored.folder()), stored.manifest_sha256());
    if (checkpoint.Step() != weights.version())
      throw InputError("{} is not of step {}", stored.folder(), weights.version());
    layers.Put(key.placement(), layer, weights, ReadForIsland(*this, checkpoint, layer));
  } else if (load.has_checkpoint()) {
    layers.Put(key.placement(), layer, weights, FirstWeights(*this, layer));
  }
  FaultPoint("load", weights.version());
  if (auto held = layers.Find(layer, weights)) return held;
  throw StageFailure(kNotHeld, std::format("it cannot get {} at step {}", LayerName(config.model, layer),
                                           weights.version()));
}

void LayerLoader::CatchUp(int layer, std::uint32_t lineage,
                          const google::protobuf::RepeatedPtrField<v1::Holder>& sources, bool follows) const {
  v1::FetchRequest request;
  request.set_training_id(run.training_id());
  request.set_island(key.island());
  request.set_lineage(lineage);
  request.set_layer(layer);
  request.set_arithmetic(resources.backend.GetDevice().arithmetic);
  request.set_follows(follows);
  if (const auto version = layers.VersionOf(layer, lineage)) request.set_version(*version);

  std::string address;
  std::expected<std::vector<TensorMessage>, std::string> messages = std::unexpected("nobody holds it");
  for (const v1::Holder& source : sources) {
    if (!messages && Has(source, layer))
      messages = transport.Fetch(address = source.address(), request, stop);
  }
  if (!messages)
    throw TransferFailure(address, std::format("it cannot copy {} from {}: {}",
                                               LayerName(config.model, layer), address, messages.error()));
  for (auto& [header, tensors] : *messages) {
    if (header.kind() == v1::TensorHeader::UPDATE) {
      layers.Replay(key.placement(), layer, header.decision(), tensors.front());
      continue;
    }
    std::shared_ptr<LayerState> state = MakeFrozenLayer(resources.backend, config, initial, layer);
    state->Deserialize(tensors.front());
    v1::WeightsId weights;
    weights.set_lineage(lineage);
    weights.set_version(header.step());
    layers.Put(key.placement(), layer, weights,
               {std::move(state), config.islands.On() ? OuterStateIn(tensors) : OuterState()});
  }
}

}  // namespace swarmflow::training
