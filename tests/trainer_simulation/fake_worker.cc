// A fake worker's life, and its activities that concern the run and the store.
#include "tests/trainer_simulation/fake_worker.h"

#include "tests/support/training_support.h"
#include "training_sdk/manifest_proto.h"

namespace swarmflow::trainer_simulation {
namespace {

constexpr Duration kHandOverTime = 8500ms;
constexpr Duration kRestartTime = 700ms;
constexpr Duration kLease = 10s;

}  // namespace

FakeWorker::FakeWorker(World& world, Machine machine, const std::string& address)
    : world_(world), machine_(std::move(machine)), busy_until_(world.environment.Now()) {
  identity_.set_name(machine_.name.empty() ? address : machine_.name);
  identity_.set_host(identity_.name());
  identity_.set_zone(machine_.zone);
  identity_.set_address(address);
  identity_.set_instance(address);
  identity_.set_arithmetic(machine_.arithmetic);
  identity_.set_cores(1);
  if (world_.saves_in_place) identity_.set_speed(2);
  Registry registry;
  ServeRun(registry);
  ServeStore(registry);
  ServeOuterGradients(registry);
  ServePlacing(registry);
  ServePasses(registry);
  connection_ = world_.environment.AddWorker(
      {.task_queue = "training", .name = identity_.name(), .labels = {{"address", address}}}, registry);
  if (machine_.life > 0ms) Later(machine_.life, [this] { End(); });
}

void FakeWorker::Kill() {
  if (!std::exchange(alive_, false)) return;
  // What it was given had been saved, unless the store was full.
  if (first_version_)
    world_.checker.OnLoss(world_.config.placement.replicas == 1 && !world_.config.islands.On() &&
                                  world_.saves_always
                              ? *first_version_
                              : 0);
  connection_->Kill();
}

void FakeWorker::End() {
  Kill();
  world_.environment.After(kRestartTime, [this] { world_.Start(machine_); });
}

void FakeWorker::Drain() {
  leaving_ = true;
  if (Reserved() && world_.Progress().status != "completed")
    world_.client.Send(kRun, training::kLeaving, identity_.instance());
  Later(Reserved() ? kHandOverTime : 0ms, [this] {
    if (world_.store.full || !world_.saves_always) world_.checker.OnLoss();
    alive_ = false;
    connection_->Stop();
  });
}

void FakeWorker::Freeze(Duration duration) {
  frozen_ = true;
  connection_->Freeze();
  if (duration >= kLease) world_.checker.OnLoss();
  world_.environment.After(duration, [this] {
    if (!alive_) return;
    frozen_ = false;
    busy_until_ = world_.environment.Now();
    connection_->Thaw();
    for (std::function<void()>& action : std::exchange(on_thaw_, {})) Later(0ms, std::move(action));
  });
}

void FakeWorker::Later(Duration delay, std::function<void()> action) {
  world_.environment.After(delay, [this, action = std::move(action)] mutable {
    if (!alive_) return;
    if (frozen_) {
      on_thaw_.push_back(std::move(action));
      return;
    }
    action();
    TryJobs();
  });
}

void FakeWorker::TryJobs() {
  most_layers_held_ = std::max(most_layers_held_, LayersHeld());
  for (auto job = jobs_.begin(); alive_ && job != jobs_.end();) {
    bool ended = true;
    try {
      if (job->key && job->key->placement() < parts_[job->key->island()].placement)
        throw Refusal("StalePlacement", "that placement has been replaced");
      ended = job->attempt();
    } catch (const ApplicationError&) {
      job->fail(std::current_exception());
    }
    if (ended) jobs_.erase(job);
    job = ended ? jobs_.begin() : std::next(job);
  }
}

FakeWorker::Part& FakeWorker::Begin(const v1::StageKey& key) {
  Part& part = parts_[key.island()];
  part.island = key.island();
  world_.newest_placement = std::max(world_.newest_placement, key.placement());
  if (key.placement() < part.placement) throw Refusal("StalePlacement", "that placement has been replaced");
  if (std::exchange(part.placement, key.placement()) != key.placement()) part.stage.reset();
  return part;
}

std::size_t FakeWorker::LayersHeld() const {
  std::size_t count = 0;
  for (const Part& part : parts_ | std::views::values) count += part.layers.size();
  return count;
}

bool FakeWorker::Reserved() const {
  return std::ranges::any_of(parts_ | std::views::values, &Part::reserved);
}

FakeWorker& FakeWorker::Dial(const std::string& address) const {
  FakeWorker& peer = *world_.workers.at(address);
  if (world_.config.islands.On() && peer.machine_.zone != machine_.zone)
    world_.checker.Fail("a worker has called one of another site");
  return peer;
}

void FakeWorker::ServeRun(Registry& registry) {
  Serve(registry, training::kPrepare, 10ms, [](const v1::RunIdentity& run) {
    v1::PrepareResult result;
    *result.mutable_run() = run;
    result.mutable_run()->mutable_data()->set_size(1000);
    result.mutable_run()->mutable_tokens()->set_count(1000);
    return std::optional(result);
  });
  Serve(registry, training::kCheckWorker, 5ms, [this](const v1::RunIdentity& /*run*/) {
    v1::CheckWorkerResult result;
    *result.mutable_model() = training::ToProto(test::PlainManifest(world_.config));
    OfferMemory(result);
    result.set_arithmetic(machine_.arithmetic);
    return std::optional(result);
  });
  Serve(registry, training::kProbe, 5ms, [this](const v1::StageWorker& other) {
    const FakeWorker& peer = Dial(other.address());
    v1::ProbeResult result;
    if (!peer.alive_ || peer.frozen_) result.set_error("it does not answer");
    return std::optional(result);
  });
  Serve(registry, training::kMeasureLink, 20ms, [this](const v1::StageWorker& other) {
    const FakeWorker& peer = Dial(other.address());
    if (!peer.alive_ || peer.frozen_)
      throw Refusal(training::kTransfer, "it does not answer", other.address());
    v1::LinkSpeed speed;
    speed.set_bytes_per_second(std::min(machine_.bytes_per_second, peer.machine_.bytes_per_second));
    return std::optional(speed);
  });
  Serve(registry, training::kLogNotice, 0ms, [this](const v1::Notice& notice) {
    notices_.push_back(notice.text());
    return true;
  });
  Serve(registry, training::kInspect, 0ms,
        [](const v1::StageKey& /*key*/) { return std::optional(v1::Inspection()); });
  Serve(registry, training::kRelease, 0ms, [this](const v1::StageKey& key) {
    Begin(key) = {key.island(), key.placement()};
    if (Reserved()) return true;
    first_version_.reset();
    if (leaving_) Drain();
    return true;
  });
}

const StoredCheckpoint& FakeWorker::Read(const v1::CheckpointReference& checkpoint, bool whole) const {
  const auto found = world_.store.folders.find(checkpoint.folder());
  if (machine_.view == View::kEmpty || found == world_.store.folders.end() || !found->second.committed)
    throw Refusal(training::kMissingCheckpoint, checkpoint.folder() + " is not there");
  if (whole && (machine_.view == View::kFlippedBits || found->second.damaged))
    throw Refusal(training::kDamagedCheckpoint, checkpoint.folder() + " does not match its checksum");
  return found->second;
}

void FakeWorker::ExpectRoom() const {
  if (world_.store.full) throw Refusal(training::kStoreTrouble, "No space left on device");
}

void FakeWorker::ServeOuterGradients(Registry& registry) {
  // Null while some layer is behind.
  const auto part_for = [this](const v1::OuterGradientInput& input) -> Part* {
    Part& part = Begin(input.key());
    for (const std::uint32_t index : input.layers()) {
      const auto layer = part.layers.find(index);
      if (layer == part.layers.end() || layer->second.lineage != input.weights().lineage())
        throw Refusal(training::kNotHeld, "it does not hold that layer");
      if (layer->second.version < input.weights().version()) return nullptr;
    }
    return &part;
  };
  Serve(registry, training::kPublish, 150ms, [=, this](const v1::OuterGradientInput& input) {
    const Part* part = part_for(input);
    if (part == nullptr) return false;
    for (const std::uint32_t index : input.layers()) {
      const std::tuple name(input.id().lineage(), input.id().step(), part->island, index);
      if (world_.store.outer.contains(name) && !world_.store.outer.at(name).damaged) continue;
      ExpectRoom();
      world_.store.outer[name] = {part->layers.at(index).outer_gradient};
    }
    return true;
  });
  Serve(registry, training::kCollect, 150ms,
        [=, this](const v1::OuterGradientInput& input) -> std::optional<v1::CollectResult> {
          Part* part = part_for(input);
          if (part == nullptr) return std::nullopt;
          v1::CollectResult result;
          for (const std::uint32_t index : input.layers()) {
            Hash mean = 0;
            for (std::uint32_t island = 0; island < world_.config.islands.count; ++island) {
              const auto file =
                  world_.store.outer.find({input.id().lineage(), input.id().step(), island, index});
              if (file == world_.store.outer.end() && part->placement == world_.newest_placement)
                world_.checker.Fail("it has deleted an outer gradient that it needs");
              if (file == world_.store.outer.end() || file->second.damaged)
                throw Refusal(training::kDamagedOuterGradient, "an outer gradient is missing or damaged");
              mean = Mix(mean, file->second.value);
            }
            part->layers.at(index).means[input.id().step()] = mean;
            result.add_digests(static_cast<std::uint32_t>(Mix(mean, part->layers.at(index).shared)));
          }
          return result;
        });
}

void FakeWorker::ServeStore(Registry& registry) {
  Serve(registry, training::kSnapshot, 0ms,
        [this](const v1::SnapshotInput& input) -> std::optional<v1::SnapshotResult> {
          Part& part = Begin(input.key());
          v1::SnapshotResult result;
          for (const auto* wanted : {&input.copied_layers(), &input.compared_layers()}) {
            for (const std::uint32_t index : *wanted) {
              const auto layer = part.layers.find(index);
              if (layer == part.layers.end() || layer->second.lineage != input.weights().lineage() ||
                  layer->second.version > input.weights().version())
                throw Refusal(training::kNotHeld, "it does not hold that layer");
              if (layer->second.version < input.weights().version()) return std::nullopt;
            }
          }
          part.snapshot_folder = input.folder();
          part.snapshot = {};
          part.intact = input.in_place() ? std::make_shared<bool>(true) : nullptr;
          for (const std::uint32_t index : input.copied_layers()) {
            // The shared weights come from their own file.
            part.snapshot.layers[{part.island, index}] = {part.layers.at(index).weight, 0,
                                                          part.layers.at(index).outer_gradient};
            if (!world_.config.islands.On()) part.snapshot.shared[index] = part.layers.at(index).weight;
          }
          for (const std::uint32_t index : input.shared_layers())
            part.snapshot.shared[index] = part.layers.at(index).shared;
          for (const std::uint32_t index : input.compared_layers())
            result.add_digests(part.layers.at(index).weight);
          if (part.island == 0) world_.lineages[input.folder()] = input.weights().lineage();
          return result;
        });
  // A real worker takes hold of its snapshot at once, and so a later one does not disturb the writing.
  registry.RegisterAsync(
      training::kSave, [this](const AsyncActivity<v1::SaveResult>& attempt, const v1::SaveInput& input) {
        const Part& part = parts_[input.island()];
        if (input.folder() != part.snapshot_folder)
          throw Refusal(training::kNotHeld, "it has no such snapshot");
        if (world_.store.full && world_.store.time_to_refuse > 0ms) {
          Later(world_.store.time_to_refuse, [=] {
            attempt.Fail(std::make_exception_ptr(Refusal(training::kStoreTrouble, "it does not answer")));
          });
          return;
        }
        ExpectRoom();
        Later(world_.store.time_to_save, [=, this, snapshot = part.snapshot, intact = part.intact] {
          if (intact && !*intact) {
            ++world_.store.spoiled_snapshots;
            attempt.Fail(std::make_exception_ptr(Refusal(training::kNotHeld, "a layer has been updated")));
            return;
          }
          StoredCheckpoint& folder = world_.store.folders[input.folder()];
          if (folder.committed) world_.checker.Fail("it wrote into the checkpoint " + input.folder());
          folder.layers.insert_range(snapshot.layers);
          folder.shared.insert_range(snapshot.shared);
          attempt.Complete({});
        });
      });
  Serve(registry, training::kCommitCheckpoint, 10ms, [this](const v1::CommitCheckpointInput& input) {
    ExpectRoom();
    if (machine_.view == View::kEmpty || !world_.store.folders.contains(input.folder()))
      throw Refusal(training::kNeedsOperator, "the files are not to be seen here");
    StoredCheckpoint& folder = world_.store.folders[input.folder()];
    const int layers = training::LayerCount(world_.config.model);
    if (std::ssize(folder.layers) != layers * world_.config.islands.count ||
        std::ssize(folder.shared) != layers)
      world_.checker.Fail("it sealed a checkpoint that lacks layers");
    folder.step = input.step();
    folder.committed = true;
    world_.checker.OnCommit(world_.lineages.at(input.folder()), input.step());
    v1::CommitCheckpointResult result;
    result.mutable_checkpoint()->set_step(input.step());
    result.mutable_checkpoint()->set_folder(input.folder());
    result.set_weights_sha256(DigestOf(folder.shared | std::views::values | std::ranges::to<Weights>()));
    return std::optional(result);
  });
  Serve(registry, training::kVerify, 50ms, [this](const v1::VerifyInput& input) {
    return Read(input.checkpoint(), !input.manifest_only()).committed;
  });
  Serve(registry, training::kFlush, 10ms, [this](const v1::FlushInput& input) {
    for (const std::string& folder : input.folders()) {
      world_.checker.OnDelete(folder);
      world_.store.folders.erase(folder);
    }
    std::erase_if(world_.store.outer, [&](const auto& file) {
      return std::pair(std::get<0>(file.first), std::get<1>(file.first)) <
             std::pair(input.oldest_needed().lineage(), input.oldest_needed().step());
    });
    if (input.log().empty()) return true;
    ExpectRoom();
    world_.store.log[input.log_part()] = input.log();
    return true;
  });
}

}  // namespace swarmflow::trainer_simulation
