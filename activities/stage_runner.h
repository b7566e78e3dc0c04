#pragma once

#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>
#include <variant>

#include "activities/held_stage.h"
#include "activities/transport.h"
#include "swarmflow/activity.h"

namespace swarmflow::training {

// Runs one training's stage on this worker. It admits activities as they come, a whole step at a time,
// and its one thread does whichever is ready, backward passes first. A waiting activity holds no thread.
// Its methods are safe on any thread.
class StageRunner {
 public:
  using Attempt = AsyncActivity<Payload>;
  using Request =
      std::variant<std::monostate, v1::LoadInput, v1::UpdateInput, v1::EvaluateInput, v1::SaveInput>;

  enum class Kind : std::uint8_t { kLoad, kUpdate, kBackward, kForward, kSummarize, kSave, kEvaluate };

  // Names a job within a placement. A job is done once: a repeat gets the same result.
  struct JobKey {
    std::int64_t step = 0;
    Kind kind = Kind::kLoad;
    std::uint32_t index = 0;  // The microbatch, or the first validation batch.

    auto operator<=>(const JobKey&) const = default;
  };
  static constexpr JobKey kLoadKey{.step = -1, .kind = Kind::kLoad, .index = 0};

  StageRunner(Transport& transport, const Roots& roots);
  ~StageRunner();

  // A Load begins a newer placement, and cancels all that the one before left.
  void Admit(std::uint32_t placement, JobKey key, Request request, Attempt attempt);

  // As Transport::Receiver.
  std::string Receive(Parcel parcel);

  // Whether it has had nothing to do for this long.
  [[nodiscard]] bool IdleFor(std::chrono::seconds time);

 private:
  struct Job {
    Request request;
    std::vector<Attempt> attempts;
    bool computed = false;
    int unsent = 0;
    std::uint32_t batches_done = 0;
    v1::EvaluateResult evaluation;
    Payload result;
  };

  // One turn of the thread, which it does without the lock.
  struct Work {
    std::uint32_t placement = 0;
    JobKey key;
    std::uint32_t index = 0;
    Request request;
    Packed input;
  };

  struct Outcome {
    Payload result;
    Packed output;
    std::optional<double> loss_sum;
  };

  // What the thread and the others both know of the loaded stage.
  struct Position {
    std::int64_t version = 0;
    std::uint32_t microbatches = 0;
    std::uint32_t window = 0;
    bool first = false;
    bool last = false;
    std::uint32_t forward = 0;  // How many of this step's microbatches have gone each way.
    std::uint32_t backward = 0;
  };

  void Run();
  std::optional<Work> NextWork();
  std::optional<Work> TakeIfReady(const JobKey& key, std::uint32_t index, bool needs_parcel);
  Outcome Compute(const Work& work);
  void Load(const v1::LoadInput& load);
  void Record(const Work& work, Outcome outcome);
  void SendOn(const Work& work, Packed output);
  static void CompleteIfDone(Job& job);
  void Abandon(const std::exception_ptr& error);
  void AbandonIfCanceled();

  Transport& transport_;
  const Roots& roots_;

  std::mutex mutex_;
  std::condition_variable wake_;
  std::uint32_t placement_ = 0;
  std::exception_ptr abandoned_;  // Why the placement can do no more, if so.
  std::optional<Position> position_;
  std::map<JobKey, Job> jobs_;
  std::map<JobKey, Packed> parcels_;  // By the key that a job for that one pass would have.
  std::chrono::steady_clock::time_point busy_at_ = std::chrono::steady_clock::now();
  bool stopping_ = false;

  // The thread's own.
  std::string training_id_;
  std::unique_ptr<HeldStage> stage_;
  std::unique_ptr<Peer> previous_;
  std::unique_ptr<Peer> next_;
  std::jthread thread_;
};

}  // namespace swarmflow::training
