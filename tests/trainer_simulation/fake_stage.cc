// A fake worker's activities that concern layers and passes.
#include "tests/trainer_simulation/fake_worker.h"

namespace swarmflow::trainer_simulation {

void FakeWorker::Apply(const v1::Decision& decision) {
  for (Layer& layer : layers_ | std::views::values) {
    if (layer.version != decision.step() || layer.gradient_placement != decision.placement()) continue;
    layer = {
        layer.lineage, layer.version + 1,
        decision.skip() ? layer.weight : Updated(layer.weight, layer.gradient, decision.learning_rate())};
    if (intact_) *intact_ = false;
    world_.checker.OnUpdate(layer.lineage, decision.step());
  }
}

void FakeWorker::Copy(const AsyncActivity<void>& attempt, std::uint32_t placement,
                      std::vector<std::uint32_t> layers,
                      const google::protobuf::RepeatedPtrField<v1::Holder>& sources,
                      const std::function<void()>& done) {
  if (layers.empty()) {
    jobs_.push_back({[=] {
                       done();
                       attempt.Complete();
                       return true;
                     },
                     [attempt](const std::exception_ptr& error) { attempt.Fail(error); }, placement});
    return;
  }
  // One that has followed needs only the last updates.
  const Duration time = layers_.contains(layers.back()) ? 10ms : machine_.copy_time;
  busy_until_ = world_.environment.Now() + time;
  Later(time, [=, this] mutable {
    if (placement < placement_) return;
    std::string address;
    for (const v1::Holder& source : sources) {
      if (!std::ranges::contains(source.layers(), layers.back())) continue;
      const FakeWorker& peer = *world_.workers.at(address = source.address());
      if (!peer.alive_ || peer.frozen_ || !peer.layers_.contains(layers.back())) continue;
      const Layer& theirs = peer.layers_.at(layers.back());
      layers_[layers.back()] = {theirs.lineage, theirs.version, theirs.weight};
      layers.pop_back();
      Copy(attempt, placement, layers, sources, done);
      return;
    }
    attempt.Fail(std::make_exception_ptr(Refusal(training::kTransfer, "it cannot copy a layer", address)));
  });
}

void FakeWorker::Load(const v1::LoadInput& load) {
  const v1::WeightsId& weights = load.weights();
  for (std::uint32_t index = load.first_layer(); index < load.end_layer(); ++index) {
    if (layers_.contains(index) && layers_.at(index).version == weights.version()) continue;
    if (!load.has_checkpoint()) throw Refusal(training::kNotHeld, "it cannot get a layer");
    const int layer = static_cast<int>(index);
    layers_[index] = {weights.lineage(), weights.version(),
                      load.checkpoint().folder().empty()
                          ? FirstWeight(layer)
                          : Read(load.checkpoint(), /*whole=*/true).layers.at(layer)};
  }
  first_version_ = std::min(weights.version(), first_version_.value_or(weights.version()));
  stage_.emplace(load);
}

void FakeWorker::ServePlacing(Registry& registry) {
  const auto keep_lineage = [this](std::uint32_t lineage) {
    std::erase_if(layers_, [&](const auto& layer) { return layer.second.lineage != lineage; });
  };
  Serve(registry, training::kListHeldLayers, 5ms, [=, this](const v1::ListHeldLayersInput& input) {
    Begin(input.key().placement());
    keep_lineage(input.weights().lineage());
    if (input.has_decision()) Apply(input.decision());
    v1::ListHeldLayersResult result;
    for (const auto& [index, layer] : layers_) {
      if (layer.version == input.weights().version()) result.add_layers(index);
    }
    OfferMemory(result);
    result.set_leaving(leaving_);
    return std::optional(result);
  });
  registry.RegisterAsync(
      training::kFollow, [this](const AsyncActivity<void>& attempt, const v1::FollowInput& input) {
        Begin(input.key().placement());
        std::set<std::uint32_t> wanted;
        for (const v1::Holder& source : input.sources()) wanted.insert_range(source.layers());
        Later(0ms, [=, this] {
          Copy(attempt, input.key().placement(), {wanted.begin(), wanted.end()}, input.sources(), [] {});
        });
      });
  registry.RegisterAsync(
      training::kLoad, [=, this](const AsyncActivity<void>& attempt, const v1::LoadInput& input) {
        if (leaving_) throw Refusal(training::kWorkerLeaving, "it is leaving");
        Begin(input.key().placement());
        keep_lineage(input.weights().lineage());
        reserved_ = true;
        world_.checker.OnLoad(input.weights().lineage(), input.weights().version());
        std::set<std::uint32_t> wanted;
        for (const v1::Holder& source : input.sources()) wanted.insert_range(source.layers());
        std::erase_if(wanted, [&](std::uint32_t index) {
          return layers_.contains(index) && layers_.at(index).version == input.weights().version();
        });
        Later(20ms, [=, this] {
          Copy(attempt, input.key().placement(), {wanted.begin(), wanted.end()}, input.sources(),
               [=, this] { Load(input); });
        });
      });
}

bool FakeWorker::IsAt(const v1::StageKey& key, std::int64_t step) {
  if (!stage_ || key.placement() != placement_)
    throw Refusal(training::kNotHeld, "it has not loaded that placement");
  std::erase_if(layers_, [&](const auto& layer) { return !std::ranges::contains(OwnLayers(), layer.first); });
  busy_until_ = world_.environment.Now();
  return layers_.begin()->second.version == step;
}

std::optional<Hash> FakeWorker::Received(const MessageKey& key) const {
  const auto found = stage_->messages.find(key);
  return found == stage_->messages.end() ? std::nullopt : std::optional(found->second);
}

void FakeWorker::Send(const std::string& address, const MessageKey& key, Hash value) {
  if (address.empty()) return;
  FakeWorker& peer = *world_.workers.at(address);
  if (!peer.alive_ || !peer.stage_ || peer.placement_ != placement_)
    throw Refusal(training::kTransfer, std::format("the stage at {} cannot be reached", address), address);
  peer.stage_->messages.emplace(key, value);
  peer.Later(0ms, [] {});
}

std::optional<v1::StepSummary> FakeWorker::Summarize(std::int64_t step) {
  const v1::LoadInput& load = stage_->load;
  if (stage_->backward_passes[step] < load.end_lane() - load.first_lane()) return std::nullopt;
  std::map<std::uint32_t, Hash>& own = stage_->gradients[step];
  if (stage_->summed.insert(step).second) {
    for (const v1::Holder& replica : load.replicas()) {
      for (const std::uint32_t index : replica.layers())
        Send(replica.address(), {Kind::kGradient, step, index}, own[index]);
    }
  }
  v1::StepSummary summary;
  for (const std::uint32_t index : OwnLayers()) {
    const auto [first, end] = stage_->messages.equal_range({Kind::kGradient, step, index});
    const auto holds = [&](const v1::Holder& replica) {
      return std::ranges::contains(replica.layers(), index);
    };
    if (std::distance(first, end) < std::ranges::count_if(load.replicas(), holds)) return std::nullopt;
    Layer& layer = layers_.at(index);
    layer.gradient = std::ranges::fold_left(std::ranges::subrange(first, end) | std::views::values,
                                            own[index], std::plus());
    layer.gradient_placement = placement_;
    summary.add_layers()->add_squared_norms(LossOf(layer.gradient));
    summary.mutable_layers()->rbegin()->set_digest(layer.weight);
  }
  for (const Hash output : stage_->outputs[step] | std::views::values) {
    if (load.next_address().empty()) summary.add_losses(LossOf(output));
  }
  return summary;
}

// The model has at most 8 microbatches, so each is a lane.
void FakeWorker::ServePasses(Registry& registry) {
  const auto forward = [this](Kind kind, std::int64_t step, std::uint32_t index, Hash sample) {
    std::optional<Hash> signal =
        stage_->load.previous_address().empty() ? sample : Received({kind, step, index});
    if (!signal) return signal;
    for (const std::uint32_t layer : OwnLayers()) signal = Through(*signal, layers_.at(layer).weight);
    Send(stage_->load.next_address(), {kind, step, index}, *signal);
    return signal;
  };
  Serve(registry, training::kForward, 0ms, [=, this](const v1::PassInput& pass) {
    if (!IsAt(pass.key(), pass.step())) return false;
    if (std::ssize(layers_) > machine_.most_layers) {
      End();
      return false;
    }
    const auto output = forward(Kind::kForward, pass.step(), pass.microbatch(),
                                Sample(pass.step(), pass.microbatch(), pass.draw()));
    if (output) stage_->outputs[pass.step()][pass.microbatch()] = *output;
    return output.has_value();
  });
  Serve(registry, training::kBackward, 0ms, [this](const v1::PassInput& pass) {
    if (!IsAt(pass.key(), pass.step()) || !stage_->outputs[pass.step()].contains(pass.microbatch()))
      return false;
    const MessageKey key{Kind::kBackward, pass.step(), pass.microbatch()};
    std::optional<Hash> signal =
        stage_->load.next_address().empty() ? stage_->outputs[pass.step()][pass.microbatch()] : Received(key);
    if (!signal) return false;
    for (const std::uint32_t layer : OwnLayers() | std::views::reverse)
      stage_->gradients[pass.step()][layer] += *(signal = Through(*signal, layers_.at(layer).weight));
    ++stage_->backward_passes[pass.step()];
    Send(stage_->load.previous_address(), key, *signal);
    return true;
  });
  Serve(registry, training::kSummarize, world_.step_time, [this](const v1::SummarizeInput& input) {
    return IsAt(input.key(), input.step()) ? Summarize(input.step()) : std::nullopt;
  });
  Serve(registry, training::kUpdate, 0ms, [this](const v1::UpdateInput& input) {
    if (IsAt(input.key(), input.decision().step())) Apply(input.decision());
    return true;
  });
  Serve(registry, training::kEvaluate, 30ms,
        [=, this](const v1::EvaluateInput& input) -> std::optional<v1::EvaluateResult> {
          const auto output = IsAt(input.key(), input.step())
                                  ? forward(Kind::kEvaluate, input.step(), 0, kValidationSample)
                                  : std::nullopt;
          if (!output) return std::nullopt;
          v1::EvaluateResult result;
          if (stage_->load.next_address().empty()) result.add_loss_sums(LossOf(*output));
          return result;
        });
}

}  // namespace swarmflow::trainer_simulation
