// A fake worker's activities that concern layers and passes.

#include "tests/trainer_simulation/fake_worker.h"
#include "training_sdk/model_layout.h"

namespace swarmflow::trainer_simulation {

void FakeWorker::Apply(Part& part, const v1::Decision& decision) {
  for (auto& [index, layer] : part.layers) {
    const bool merges = std::ranges::contains(decision.merged_layers(), index);
    if (layer.version != decision.step() || layer.gradient_placement != decision.placement() ||
        (merges && !layer.means.contains(decision.merged_step())))
      continue;
    if (!decision.skip()) layer.weight = Updated(layer.weight, layer.gradient, decision.learning_rate());
    if (merges) layer.Merge(std::exchange(layer.means, {}).at(decision.merged_step()), decision.averages());
    if (std::ranges::contains(decision.sent_layers(), index)) layer.FormOuterGradient();
    ++layer.version;
    layer.gradient_placement = 0;
    if (part.intact) *part.intact = false;
    world_.checker.OnUpdate(part.island, layer.lineage, decision.step());
  }
}

void FakeWorker::Copy(const AsyncActivity<void>& attempt, const v1::StageKey& key,
                      std::vector<std::uint32_t> layers,
                      const google::protobuf::RepeatedPtrField<v1::Holder>& sources,
                      const std::function<void()>& done) {
  if (layers.empty()) {
    jobs_.push_back({[=] {
                       done();
                       attempt.Complete();
                       return true;
                     },
                     [attempt](const std::exception_ptr& error) { attempt.Fail(error); }, key});
    return;
  }
  // One that has followed needs only the last updates.
  const Duration time = parts_[key.island()].layers.contains(layers.back()) ? 10ms : machine_.copy_time;
  busy_until_ = world_.environment.Now() + time;
  Later(time, [=, this] mutable {
    Part& part = parts_[key.island()];
    if (key.placement() < part.placement) return;
    std::string address;
    for (const v1::Holder& source : sources) {
      if (!std::ranges::contains(source.layers(), layers.back())) continue;
      FakeWorker& peer = Dial(address = source.address());
      const std::map<std::uint32_t, Layer>& held = peer.parts_[key.island()].layers;
      if (!peer.alive_ || peer.frozen_ || !held.contains(layers.back())) continue;
      const Layer& theirs = held.at(layers.back());
      part.layers[layers.back()] = {static_cast<const LayerHashes&>(theirs), theirs.lineage, theirs.version};
      layers.pop_back();
      Copy(attempt, key, layers, sources, done);
      return;
    }
    attempt.Fail(std::make_exception_ptr(Refusal(training::kTransfer, "it cannot copy a layer", address)));
  });
}

void FakeWorker::Load(Part& part, const v1::LoadInput& load) {
  const v1::WeightsId& weights = load.weights();
  for (std::uint32_t index = load.first_layer(); index < load.end_layer(); ++index) {
    if (part.layers.contains(index) && part.layers.at(index).version == weights.version()) continue;
    if (!load.has_checkpoint()) throw Refusal(training::kNotHeld, "it cannot get a layer");
    LayerHashes hashes{FirstWeight(static_cast<int>(index))};
    if (!load.checkpoint().folder().empty()) {
      const StoredCheckpoint& stored = Read(load.checkpoint(), /*whole=*/true);
      hashes = stored.layers.at({part.island, index});
      hashes.shared = stored.shared.at(index);
    }
    part.layers[index] = {hashes, weights.lineage(), weights.version()};
  }
  first_version_ = std::min(weights.version(), first_version_.value_or(weights.version()));
  part.stage.emplace(load);
}

void FakeWorker::KeepLanes(Part& part, const v1::ListHeldLayersInput& input) const {
  const std::int64_t step = input.weights().version();
  if (part.stage && part.stage->load.weights().lineage() == input.weights().lineage() &&
      part.stage->steps.contains(step)) {
    const Sums& sums = part.stage->steps.at(step);
    Kept kept{part.placement, step, {}, sums};
    kept.which.set_first_layer(part.stage->load.first_layer());
    kept.which.set_end_layer(part.stage->load.end_layer());
    for (std::uint32_t lane = 0; lane < training::LaneCount(world_.config.batch); ++lane) {
      if (std::ranges::includes(sums.gone_backward,
                                training::MicrobatchesOf(world_.config.batch, std::views::single(lane))))
        kept.which.add_lanes(lane);
    }
    const bool whole =
        training::MicrobatchesOf(world_.config.batch, kept.which.lanes()).size() == sums.outputs.size();
    part.kept = whole ? std::optional(kept) : std::nullopt;
  }
  if (part.kept && (input.keep_lanes_since() == 0 || part.kept->placement < input.keep_lanes_since() ||
                    part.kept->step != step))
    part.kept.reset();
}

void FakeWorker::ServePlacing(Registry& registry) {
  const auto keep_lineage = [](Part& part, std::uint32_t lineage) {
    std::erase_if(part.layers, [&](const auto& layer) { return layer.second.lineage != lineage; });
  };
  const auto layers_in = [](const auto& sources) {
    std::set<std::uint32_t> layers;
    for (const v1::Holder& source : sources) layers.insert_range(source.layers());
    return layers | std::ranges::to<std::vector>();
  };
  Serve(registry, training::kListHeldLayers, 5ms, [=, this](const v1::ListHeldLayersInput& input) {
    KeepLanes(parts_[input.key().island()], input);
    Part& part = Begin(input.key());
    keep_lineage(part, input.weights().lineage());
    if (input.has_decision()) Apply(part, input.decision());
    v1::ListHeldLayersResult result;
    for (const auto& [index, layer] : part.layers) {
      if (layer.version == input.weights().version()) result.add_layers(index);
    }
    if (part.kept) *result.mutable_kept() = part.kept->which;
    OfferMemory(result);
    result.set_leaving(leaving_);
    return std::optional(result);
  });
  registry.RegisterAsync(training::kFollow, [=, this](const AsyncActivity<void>& attempt,
                                                      const v1::FollowInput& input) {
    Begin(input.key());
    Later(0ms, [=, this] { Copy(attempt, input.key(), layers_in(input.sources()), input.sources(), [] {}); });
  });
  registry.RegisterAsync(
      training::kLoad, [=, this](const AsyncActivity<void>& attempt, const v1::LoadInput& input) {
        if (leaving_) throw Refusal(training::kWorkerLeaving, "it is leaving");
        Part& part = Begin(input.key());
        keep_lineage(part, input.weights().lineage());
        part.reserved = true;
        world_.checker.OnLoad(part.island, input.weights().lineage(), input.weights().version());
        std::vector<std::uint32_t> wanted = layers_in(input.sources());
        std::erase_if(wanted, [&](std::uint32_t index) {
          return part.layers.contains(index) && part.layers.at(index).version == input.weights().version();
        });
        Later(20ms, [=, this] {
          Copy(attempt, input.key(), wanted, input.sources(),
               [=, this] { Load(parts_.at(input.key().island()), input); });
        });
      });
}

FakeWorker::Part* FakeWorker::PartAt(const v1::StageKey& key, std::int64_t step) {
  Part& part = parts_[key.island()];
  if (!part.stage || key.placement() != part.placement)
    throw Refusal(training::kNotHeld, "it has not loaded that placement");
  std::erase_if(part.layers,
                [&](const auto& layer) { return !std::ranges::contains(part.OwnLayers(), layer.first); });
  busy_until_ = world_.environment.Now();
  return part.layers.begin()->second.version == step ? &part : nullptr;
}

FakeWorker::Sums& FakeWorker::SumsOf(Part& part, std::int64_t step, const v1::LaneShare& share) {
  if (!share.kept().empty() && !part.stage->steps.contains(step)) {
    if (!part.kept || !std::ranges::equal(part.kept->which.lanes(), share.kept()))
      throw Refusal(training::kNotHeld, "it has not kept those lanes");
    part.stage->steps[step] = part.kept->sums;
  }
  part.kept.reset();
  return part.stage->steps[step];
}

std::optional<Hash> FakeWorker::Received(const Part& part, const MessageKey& key) {
  const auto found = part.stage->messages.find(key);
  return found == part.stage->messages.end() ? std::nullopt : std::optional(found->second);
}

void FakeWorker::Send(const Part& part, const std::string& address, const MessageKey& key, Hash value) {
  if (address.empty()) return;
  FakeWorker& peer = Dial(address);
  Part& theirs = peer.parts_[part.island];
  if (!peer.alive_ || !theirs.stage || theirs.placement != part.placement)
    throw Refusal(training::kTransfer, std::format("the stage at {} cannot be reached", address), address);
  theirs.stage->messages.emplace(key, value);
  peer.Later(0ms, [] {});
}

std::optional<v1::StepSummary> FakeWorker::Summarize(Part& part, const v1::SummarizeInput& input) {
  const v1::LoadInput& load = part.stage->load;
  const std::int64_t step = input.step();
  Sums& own = SumsOf(part, step, input.share());
  std::vector<std::uint32_t> lanes(std::from_range, std::views::iota(load.first_lane(), load.end_lane()));
  if (input.has_share()) lanes.assign_range(input.share().remaining());
  if (!std::ranges::includes(own.gone_backward, training::MicrobatchesOf(world_.config.batch, lanes)))
    return std::nullopt;
  if (part.stage->shared.insert(step).second) {
    for (const v1::Holder& replica : load.replicas()) {
      for (const std::uint32_t index : replica.layers())
        Send(part, replica.address(), {Kind::kGradient, step, index}, own.gradients[index]);
    }
  }
  v1::StepSummary summary;
  for (const std::uint32_t index : part.OwnLayers()) {
    const auto [first, end] = part.stage->messages.equal_range({Kind::kGradient, step, index});
    const auto holds = [&](const v1::Holder& replica) {
      return std::ranges::contains(replica.layers(), index);
    };
    if (std::distance(first, end) < std::ranges::count_if(load.replicas(), holds)) return std::nullopt;
    Layer& layer = part.layers.at(index);
    layer.gradient = std::ranges::fold_left(std::ranges::subrange(first, end) | std::views::values,
                                            own.gradients[index], std::plus());
    layer.gradient_placement = part.placement;
    summary.add_layers()->add_squared_norms(LossOf(layer.gradient));
    summary.mutable_layers()->rbegin()->set_digest(layer.weight);
  }
  for (const Hash output : own.outputs | std::views::values) {
    if (load.next_address().empty()) summary.add_losses(LossOf(output));
  }
  return summary;
}

std::optional<Hash> FakeWorker::PassForward(Part& part, const MessageKey& key, Hash sample) {
  std::optional<Hash> signal = part.stage->load.previous_address().empty() ? sample : Received(part, key);
  if (!signal) return signal;
  const bool shared = std::get<Kind>(key) == Kind::kEvaluate && world_.config.islands.On();
  for (const std::uint32_t layer : part.OwnLayers())
    signal = Through(*signal, shared ? part.layers.at(layer).shared : part.layers.at(layer).weight);
  Send(part, part.stage->load.next_address(), key, *signal);
  return signal;
}

void FakeWorker::ServePasses(Registry& registry) {
  Serve(registry, training::kForward, 0ms, [this](const v1::PassInput& pass) {
    Part* part = PartAt(pass.key(), pass.step());
    if (part == nullptr || part->stage->halted) return false;
    if (std::cmp_greater(LayersHeld(), machine_.most_layers)) {
      End();
      return false;
    }
    Sums& sums = SumsOf(*part, pass.step(), pass.share());
    if (sums.outputs.contains(pass.microbatch())) return true;
    const std::int64_t number = (part->island * world_.config.batch.microbatches) + pass.microbatch();
    const auto output = PassForward(*part, {Kind::kForward, pass.step(), pass.microbatch()},
                                    Sample(pass.step(), number, pass.draw()));
    if (output) sums.outputs[pass.microbatch()] = *output;
    return output.has_value();
  });
  Serve(registry, training::kBackward, 0ms, [this](const v1::PassInput& pass) {
    Part* part = PartAt(pass.key(), pass.step());
    if (part == nullptr) return false;
    Sums& sums = SumsOf(*part, pass.step(), pass.share());
    if (sums.gone_backward.contains(pass.microbatch())) return true;
    if (!sums.outputs.contains(pass.microbatch())) return false;
    const MessageKey key{Kind::kBackward, pass.step(), pass.microbatch()};
    std::optional<Hash> signal =
        part->stage->load.next_address().empty() ? sums.outputs[pass.microbatch()] : Received(*part, key);
    if (!signal) return false;
    for (const std::uint32_t layer : part->OwnLayers() | std::views::reverse)
      sums.gradients[layer] += *(signal = Through(*signal, part->layers.at(layer).weight));
    sums.gone_backward.insert(pass.microbatch());
    if (part->stage->load.first_layer() == 0) ++world_.backward_passes;
    Send(*part, part->stage->load.previous_address(), key, *signal);
    return true;
  });
  Serve(registry, training::kHalt, 0ms, [this](const v1::HaltInput& input) {
    Part* part = PartAt(input.key(), input.step());
    parts_.at(input.key().island()).stage->halted = true;
    v1::HaltResult result;
    // Passes take no time here, so by now it has begun all its lanes or none.
    if (part != nullptr && part->stage->steps.contains(input.step())) result.set_lanes(training::kMaxLanes);
    return std::optional(result);
  });
  Serve(registry, training::kSummarize, world_.step_time, [this](const v1::SummarizeInput& input) {
    Part* part = PartAt(input.key(), input.step());
    return part != nullptr ? Summarize(*part, input) : std::nullopt;
  });
  Serve(registry, training::kUpdate, 0ms, [this](const v1::UpdateInput& input) {
    if (Part* part = PartAt(input.key(), input.decision().step())) Apply(*part, input.decision());
    return true;
  });
  Serve(registry, training::kEvaluate, 30ms,
        [this](const v1::EvaluateInput& input) -> std::optional<v1::EvaluateResult> {
          Part* part = PartAt(input.key(), input.step());
          const auto output = part != nullptr
                                  ? PassForward(*part, {Kind::kEvaluate, input.step(), 0}, kValidationSample)
                                  : std::nullopt;
          if (!output) return std::nullopt;
          v1::EvaluateResult result;
          if (part->stage->load.next_address().empty()) result.add_loss_sums(LossOf(*output));
          return result;
        });
}

}  // namespace swarmflow::trainer_simulation
