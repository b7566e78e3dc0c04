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

  // Since it last computed or copied anything.
  [[nodiscard]] Duration IdleFor() const { return Serving() ? world_.environment.Now() - busy_until_ : 0ms; }
  [[nodiscard]] const v1::StageWorker& Identity() const { return identity_; }
  [[nodiscard]] std::size_t MostLayersHeld() const { return most_layers_held_; }
  [[nodiscard]] const Machine& GetMachine() const { return machine_; }
  [[nodiscard]] const std::vector<std::string>& Notices() const { return notices_; }

 private:
  struct Layer : LayerHashes {
    std::uint32_t lineage = 0;
    std::int64_t version = 0;
    Hash gradient = 0;
    std::uint32_t gradient_placement = 0;
    std::map<std::int64_t, Hash> means;  // Of the outer gradients, by step.
  };
  enum class Kind : std::uint8_t { kForward, kBackward, kEvaluate, kGradient };
  // The step, and a microbatch or a layer.
  using MessageKey = std::tuple<Kind, std::int64_t, std::uint32_t>;
  // What a stage has computed of one step.
  struct Sums {
    std::map<std::uint32_t, Hash> outputs;    // By microbatch.
    std::map<std::uint32_t, Hash> gradients;  // By layer.
    std::set<std::uint32_t> gone_backward;
  };
  struct Stage {
    v1::LoadInput load;
    std::multimap<MessageKey, Hash> messages;
    std::map<std::int64_t, Sums> steps;
    std::set<std::int64_t> shared;

    bool halted = false;
  };
  struct Kept {
    std::uint32_t placement = 0;
    std::int64_t step = 0;
    v1::KeptLanes which;
    Sums sums;
  };
  // Its part in one island.
  struct Part {
    [[nodiscard]] auto OwnLayers() const {
      return std::views::iota(stage.value().load.first_layer(), stage.value().load.end_layer());
    }

    std::uint32_t island = 0;
    std::uint32_t placement = 0;
    std::map<std::uint32_t, Layer> layers;
    std::optional<Stage> stage;
    std::optional<Kept> kept;
    bool reserved = false;
    std::string snapshot_folder;
    StoredCheckpoint snapshot;
    // Set while a snapshot that cannot be copied has yet to be saved. An update makes it false.
    std::shared_ptr<bool> intact;
  };
  // An activity that waits. `attempt` throws to fail it, and says whether it has ended.
  struct Job {
    std::function<bool()> attempt;
    std::function<void(const std::exception_ptr&)> fail;
    std::optional<v1::StageKey> key;
  };

  // In fake_worker.cc.
  void ServeRun(Registry& registry);
  void ServeStore(Registry& registry);
  void ServeOuterGradients(Registry& registry);
  // Tries `work(input)` after `time`, and again after every change, until it gives a result.
  template <class R, class Input, class Work>
  void Serve(Registry& registry, Activity<R(Input)> activity, Duration time, Work work);
  void Later(Duration delay, std::function<void()> action);
  void TryJobs();
  Part& Begin(const v1::StageKey& key);
  [[nodiscard]] std::size_t LayersHeld() const;
  [[nodiscard]] bool Reserved() const;
  // Fails the run if the peer is beyond its reach.
  [[nodiscard]] FakeWorker& Dial(const std::string& address) const;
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
  void Copy(const AsyncActivity<void>& attempt, const v1::StageKey& key, std::vector<std::uint32_t> layers,
            const google::protobuf::RepeatedPtrField<v1::Holder>& sources, const std::function<void()>& done);
  void Load(Part& part, const v1::LoadInput& load);
  void Apply(Part& part, const v1::Decision& decision);
  void KeepLanes(Part& part, const v1::ListHeldLayersInput& input) const;
  // The sums of the step, which begin as those that were kept if its share says so.
  static Sums& SumsOf(Part& part, std::int64_t step, const v1::LaneShare& share);
  std::optional<v1::StepSummary> Summarize(Part& part, const v1::SummarizeInput& input);
  // Null unless the stage is at that step. Throws if it is not of that placement.
  Part* PartAt(const v1::StageKey& key, std::int64_t step);
  std::optional<Hash> PassForward(Part& part, const MessageKey& key, Hash sample);
  [[nodiscard]] static std::optional<Hash> Received(const Part& part, const MessageKey& key);
  void Send(const Part& part, const std::string& address, const MessageKey& key, Hash value);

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

  std::map<std::uint32_t, Part> parts_;
  std::size_t most_layers_held_ = 0;
  std::optional<std::int64_t> first_version_;  // That it was given layers at.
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
            [attempt](const std::exception_ptr& error) { attempt.Fail(error); }};
    if constexpr (requires { input.key(); }) job.key = input.key();
    Later(time, [this, job] { jobs_.push_back(job); });
  });
}

}  // namespace swarmflow::trainer_simulation
