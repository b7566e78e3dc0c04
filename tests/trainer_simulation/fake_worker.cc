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
  identity_.set_address(address);
  identity_.set_instance(address);
  identity_.set_arithmetic(machine_.arithmetic);
  identity_.set_cores(1);
  if (world_.saves_in_place) identity_.set_speed(2);
  Registry registry;
  ServeRun(registry);
  ServeStore(registry);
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
    world_.checker.OnLoss(world_.config.placement.replicas == 1 && world_.saves_always ? *first_version_ : 0);
  connection_->Kill();
}

void FakeWorker::End() {
  Kill();
  world_.environment.After(kRestartTime, [this] { world_.Start(machine_); });
}

void FakeWorker::Drain() {
  leaving_ = true;
  if (reserved_ && world_.Progress().status != "completed")
    world_.client.Send(kRun, training::kLeaving, identity_.instance());
  Later(reserved_ ? kHandOverTime : 0ms, [this] {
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
  most_layers_held_ = std::max(most_layers_held_, layers_.size());
  for (auto job = jobs_.begin(); alive_ && job != jobs_.end();) {
    bool ended = true;
    try {
      if (job->placement < placement_) throw Refusal("StalePlacement", "that placement has been replaced");
      ended = job->attempt();
    } catch (const ApplicationError&) {
      job->fail(std::current_exception());
    }
    if (ended) jobs_.erase(job);
    job = ended ? jobs_.begin() : std::next(job);
  }
}

void FakeWorker::Begin(std::uint32_t placement) {
  if (placement < placement_) throw Refusal("StalePlacement", "that placement has been replaced");
  if (std::exchange(placement_, placement) != placement) stage_.reset();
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
    const FakeWorker& peer = *world_.workers.at(other.address());
    v1::ProbeResult result;
    if (!peer.alive_ || peer.frozen_) result.set_error("it does not answer");
    return std::optional(result);
  });
  Serve(registry, training::kLogNotice, 0ms, [this](const v1::Notice& notice) {
    notices_.push_back(notice.text());
    return true;
  });
  Serve(registry, training::kInspect, 0ms,
        [](const v1::StageKey& /*key*/) { return std::optional(v1::Inspection()); });
  Serve(registry, training::kRelease, 0ms, [this](const v1::StageKey& key) {
    Begin(key.placement());
    layers_.clear();
    stage_.reset();
    snapshot_folder_.clear();
    first_version_.reset();
    reserved_ = false;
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

void FakeWorker::ServeStore(Registry& registry) {
  Serve(registry, training::kSnapshot, 0ms,
        [this](const v1::SnapshotInput& input) -> std::optional<v1::SnapshotResult> {
          Begin(input.key().placement());
          v1::SnapshotResult result;
          for (const auto* wanted : {&input.copied_layers(), &input.compared_layers()}) {
            for (const std::uint32_t index : *wanted) {
              const auto layer = layers_.find(index);
              if (layer == layers_.end() || layer->second.lineage != input.weights().lineage() ||
                  layer->second.version > input.weights().version())
                throw Refusal(training::kNotHeld, "it does not hold that layer");
              if (layer->second.version < input.weights().version()) return std::nullopt;
            }
          }
          snapshot_folder_ = input.folder();
          snapshot_.clear();
          intact_ = input.in_place() ? std::make_shared<bool>(true) : nullptr;
          for (const std::uint32_t index : input.copied_layers())
            snapshot_[static_cast<int>(index)] = layers_.at(index).weight;
          for (const std::uint32_t index : input.compared_layers())
            result.add_digests(layers_.at(index).weight);
          world_.lineages[input.folder()] = input.weights().lineage();
          return result;
        });
  // A real worker takes hold of its snapshot at once, and so a later one does not disturb the writing.
  registry.RegisterAsync(
      training::kSave, [this](const AsyncActivity<v1::SaveResult>& attempt, const v1::SaveInput& input) {
        if (input.folder() != snapshot_folder_) throw Refusal(training::kNotHeld, "it has no such snapshot");
        if (world_.store.full && world_.store.time_to_refuse > 0ms) {
          Later(world_.store.time_to_refuse, [=] {
            attempt.Fail(std::make_exception_ptr(Refusal(training::kStoreTrouble, "it does not answer")));
          });
          return;
        }
        ExpectRoom();
        Later(world_.store.time_to_save, [=, this, layers = snapshot_, intact = intact_] {
          if (intact && !*intact) {
            ++world_.store.spoiled_snapshots;
            attempt.Fail(std::make_exception_ptr(Refusal(training::kNotHeld, "a layer has been updated")));
            return;
          }
          StoredCheckpoint& folder = world_.store.folders[input.folder()];
          if (folder.committed) world_.checker.Fail("it wrote into the checkpoint " + input.folder());
          folder.layers.insert_range(layers);
          attempt.Complete({});
        });
      });
  Serve(registry, training::kCommitCheckpoint, 10ms, [this](const v1::CommitCheckpointInput& input) {
    ExpectRoom();
    if (machine_.view == View::kEmpty || !world_.store.folders.contains(input.folder()))
      throw Refusal(training::kNeedsOperator, "the files are not to be seen here");
    StoredCheckpoint& folder = world_.store.folders[input.folder()];
    if (std::ssize(folder.layers) != training::LayerCount(world_.config.model))
      world_.checker.Fail("it sealed a checkpoint that lacks layers");
    folder.step = input.step();
    folder.committed = true;
    world_.checker.OnCommit(world_.lineages.at(input.folder()), input.step());
    v1::CommitCheckpointResult result;
    result.mutable_checkpoint()->set_step(input.step());
    result.mutable_checkpoint()->set_folder(input.folder());
    result.set_weights_sha256(DigestOf(folder.layers | std::views::values | std::ranges::to<Weights>()));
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
    if (input.log().empty()) return true;
    ExpectRoom();
    world_.store.log[input.log_part()] = input.log();
    return true;
  });
}

}  // namespace swarmflow::trainer_simulation
