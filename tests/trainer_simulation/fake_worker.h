#pragma once

#include <list>

#include "tests/trainer_simulation/world.h"
#include "training_sdk/contract.h"

namespace swarmflow::trainer_simulation {

// One process of a stage worker, as training_sdk/contract.h describes it, with hashes for tensors.
class FakeWorker {
 public:
  FakeWorker(World& world, Machine machine, const std::string& address);

  void Kill();
  // As on SIGTERM.
  void Drain();
  void Freeze(Duration duration);

  [[nodiscard]] bool Alive() const { return alive_; }
  [[nodiscard]] bool Serving() const { return alive_ && !frozen_ && !leaving_; }
  [[nodiscard]] bool Frozen() const { return frozen_; }
  [[nodiscard]] bool HasStage() const { return stage_.has_value(); }
  // Since it last computed or copied anything.
  [[nodiscard]] Duration IdleFor() const { return Serving() ? world_.environment.Now() - busy_until_ : 0ms; }
  [[nodiscard]] const v1::StageWorker& Identity() const { return identity_; }
  [[nodiscard]] std::size_t MostLayersHeld() const { return most_layers_held_; }
  [[nodiscard]] const Machine& GetMachine() const { return machine_; }
  [[nodiscard]] const std::vector<std::string>& Notices() const { return notices_; }

 private:
  struct Layer {
    std::uint32_t lineage = 0;
    std::int64_t version = 0;
    Hash weight = 0;
    Hash gradient = 0;
    std::uint32_t gradient_placement = 0;
  };

  enum class Kind : std::uint8_t { kForward, kBackward, kEvaluate, kGradient };
  // The step, and a microbatch or a layer.
  using MessageKey = std::tuple<Kind, std::int64_t, std::uint32_t>;

  struct Stage {
    v1::LoadInput load;
    std::multimap<MessageKey, Hash> messages;
    std::map<std::int64_t, std::map<std::uint32_t, Hash>> outputs;    // By step and microbatch.
    std::map<std::int64_t, std::map<std::uint32_t, Hash>> gradients;  // By step and layer.
    std::map<std::int64_t, std::int64_t> backward_passes;
    std::set<std::int64_t> summed;
  };

  // An activity that waits. `attempt` throws to fail it, and says whether it has ended.
  struct Job {
    std::function<bool()> attempt;
    std::function<void(const std::exception_ptr&)> fail;
    std::uint32_t placement;
  };

  // In fake_worker.cc.
  void ServeRun(Registry& registry);
  void ServeStore(Registry& registry);
  // Tries `work(input)` after `time`, and again after every change, until it gives a result.
  template <class R, class Input, class Work>
  void Serve(Registry& registry, Activity<R(Input)> activity, Duration time, Work work);
  void Later(Duration delay, std::function<void()> action);
  void TryJobs();
  void Begin(std::uint32_t placement);
  void End();
  [[nodiscard]] const StoredCheckpoint& Read(const v1::CheckpointReference& checkpoint, bool whole) const;
  void ExpectRoom() const;
  void OfferMemory(auto& result) const {
    result.set_memory_bytes(machine_.memory_bytes);
    result.set_host_memory_bytes(world_.LeastHostBytes());
  }

  // In fake_stage.cc.
  void ServePlacing(Registry& registry);
  void ServePasses(Registry& registry);
  // Copies one layer after another, and then calls `done`.
  void Copy(const AsyncActivity<void>& attempt, std::uint32_t placement, std::vector<std::uint32_t> layers,
            const google::protobuf::RepeatedPtrField<v1::Holder>& sources, const std::function<void()>& done);
  void Load(const v1::LoadInput& load);
  void Apply(const v1::Decision& decision);
  std::optional<v1::StepSummary> Summarize(std::int64_t step);
  // Whether the stage is at that step. Throws if it is not of that placement.
  bool IsAt(const v1::StageKey& key, std::int64_t step);
  [[nodiscard]] std::optional<Hash> Received(const MessageKey& key) const;
  void Send(const std::string& address, const MessageKey& key, Hash value);
  [[nodiscard]] auto OwnLayers() const {
    return std::views::iota(stage_->load.first_layer(), stage_->load.end_layer());
  }

  World& world_;
  const Machine machine_;
  v1::StageWorker identity_;
  std::optional<TestWorker> connection_;
  bool alive_ = true;
  bool frozen_ = false;
  bool leaving_ = false;
  TimePoint busy_until_;
  std::vector<std::function<void()>> on_thaw_;
  std::vector<std::string> notices_;

  std::uint32_t placement_ = 0;
  std::map<std::uint32_t, Layer> layers_;
  std::size_t most_layers_held_ = 0;
  std::optional<std::int64_t> first_version_;  // That it was given layers at.
  std::optional<Stage> stage_;
  bool reserved_ = false;
  std::string snapshot_folder_;
  std::map<int, Hash> snapshot_;
  // Set while a snapshot that cannot be copied has yet to be saved. An update makes it false.
  std::shared_ptr<bool> intact_;
  std::list<Job> jobs_;
};

inline ApplicationError Refusal(std::string_view type, std::string message, const std::string& peer = "") {
  return ApplicationError({.type = std::string(type),
                           .message = std::move(message),
                           .details = peer.empty() ? std::nullopt : std::optional(Encode(peer))});
}

template <class R, class Input, class Work>
void FakeWorker::Serve(Registry& registry, Activity<R(Input)> activity, Duration time, Work work) {
  registry.RegisterAsync(activity, [=, this](const AsyncActivity<R>& attempt, const Input& input) {
    Job job{[=] {
              const auto result = work(input);
              if constexpr (std::is_void_v<R>) {
                if (result) attempt.Complete();
              } else {
                if (result) attempt.Complete(*result);
              }
              return static_cast<bool>(result);
            },
            [attempt](const std::exception_ptr& error) { attempt.Fail(error); }, UINT32_MAX};
    if constexpr (requires { input.key(); }) job.placement = input.key().placement();
    Later(time, [this, job] { jobs_.push_back(job); });
  });
}

}  // namespace swarmflow::trainer_simulation
