#pragma once

#include <condition_variable>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <variant>

#include "activities/stage/stage_work.h"
#include "common/metrics.h"
#include "swarmflow/activity.h"

namespace swarmflow::training {

// Runs one stage for one placement. It admits activities as they come, a whole step at a time, and its
// threads do whichever are ready: backward passes first, then forward passes, and then the weights' gradients
// that the step's last backward passes have put off. A waiting activity holds no thread. Its methods
// are safe on any thread.
class StageRunner {
 public:
  using Attempt = AsyncActivity<Payload>;
  using Request = std::variant<v1::PassInput, v1::SummarizeInput, v1::UpdateInput, v1::EvaluateInput>;

  enum class Kind : std::uint8_t { kForward, kBackward, kSummarize, kUpdate, kEvaluate };

  // Names a job. A job is done once: a repeat gets the same result.
  struct JobKey {
    std::int64_t step = 0;
    Kind kind = Kind::kForward;
    std::uint32_t index = 0;  // The microbatch, or the first validation batch.

    auto operator<=>(const JobKey&) const = default;
  };

  StageRunner(const v1::LoadInput& load, Config config, const Backend& backend,
              std::unique_ptr<StageWork> work, Transport& transport);

  // Each thread shares the runner until it has been abandoned. Nobody waits for a thread, since it may be
  // stuck.
  static void Start(const std::shared_ptr<StageRunner>& runner, int threads);

  void Admit(JobKey key, const Request& request, Attempt attempt);
  // As Transport::Handlers::receive.
  std::string Receive(TensorMessage message);
  // Fails every job, now and later, with `error`.
  void Abandon(const std::exception_ptr& error);
  // The activity that stage.proto describes.
  v1::HaltResult Halt(std::int64_t step);
  // For a runner that has been abandoned. There is no result if that came in the middle of a lane.
  std::optional<FinishedLanes> TakeFinishedLanes();

  [[nodiscard]] v1::Inspection Inspect();

 private:
  struct Job {
    Request request;
    std::vector<Attempt> attempts;
    // How often a thread works on the job: once for each validation batch, and twice to share and then sum a
    // gradient, or for a backward pass that puts part of its work off.
    std::uint32_t turns = 1;
    std::uint32_t begun = 0;
    std::uint32_t ended = 0;
    int unsent = 0;
    v1::EvaluateResult evaluation;
    Payload result;
  };

  // What a thread does without the lock.
  struct Turn {
    JobKey key;
    std::uint32_t number = 0;
    Request request;
    Packed input;
    std::shared_ptr<const TensorMessage> tied_weight;
  };

  struct Outcome {
    Outbox outbox;
    std::optional<v1::StepSummary> summary;
    std::optional<double> loss_sum;
  };

  // A computation or a transfer that is under way.
  struct Busy {
    v1::Inspection::State state;
    JobKey key;
    std::string peer;
    Stopwatch watch;
  };

  // The step, the kind and the index.
  using MessageKey = std::tuple<std::int64_t, int, std::uint32_t>;

  [[nodiscard]] bool Defers(const JobKey& key, const Request& request) const;
  void Connect(Transport& transport);
  void AdoptShare(const JobKey& key, const Request& request);
  void SetLanes(std::vector<std::uint32_t> lanes);
  [[nodiscard]] std::size_t LanesBegun() const;
  void Run();
  std::optional<Turn> NextTurn();
  std::optional<Turn> TakeIfReady(Kind kind, std::uint32_t index);
  // The message that the job's next turn waits for, if any.
  [[nodiscard]] std::optional<MessageKey> InputOf(const JobKey& key, const Job& job) const;
  Outcome Compute(Turn& turn);
  void Record(const Turn& turn, Outcome outcome, double seconds);
  void NotePass(const JobKey& key, double seconds);
  void Send(const JobKey& key, Outgoing outgoing);
  void SendSlices(Outbox outbox);
  void OnLinkFailed(const std::string& address, const std::string& error);
  void BeginStep(std::int64_t version);
  void CompleteIfDone(const JobKey& key);
  void AbandonLocked(const std::exception_ptr& error);
  void AbandonIfCanceled();

  const v1::LoadInput load_;
  const Config config_;
  const Backend& backend_;

  const std::unique_ptr<StageWork> work_;

  std::mutex mutex_;
  std::condition_variable wake_;
  std::exception_ptr abandoned_;
  // A link to another pipeline has failed. That fails the summaries, and leaves the passes to go on.
  std::exception_ptr exchange_failure_;
  bool halted_ = false;
  bool has_share_ = false;
  bool in_doubt_ = false;  // A turn has failed, or has ended without being recorded.
  int unsent_slices_ = 0;
  std::map<JobKey, Job> jobs_;
  std::map<MessageKey, TensorMessage> messages_;
  std::list<Busy> busy_;
  Stopwatch since_progress_;

  // Of the current step.
  std::int64_t version_ = 0;
  std::vector<std::uint32_t> lanes_;
  std::vector<std::uint32_t> microbatches_;
  // How many of those may go forward, and how many have reached each point.
  std::size_t allowed_ = 0;
  std::size_t gone_forward_ = 0;
  std::size_t gone_backward_ = 0;
  std::size_t summed_ = 0;
  std::set<std::uint32_t> awaiting_backward_;
  std::set<std::uint32_t> deferred_;
  bool summarized_ = false;
  std::array<std::shared_ptr<const TensorMessage>, 2> tied_weights_;  // By index.
  v1::StepSummary timing_;

  std::map<std::string, std::unique_ptr<Peer>> peers_;  // Last, because they call back until destroyed.
};

}  // namespace swarmflow::training
