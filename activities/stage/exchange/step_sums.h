#pragma once

#include "activities/stage/exchange/gradient_exchange.h"

namespace swarmflow::training {

// What a stage's passes have given besides gradients.
struct PassResults {
  // `microbatches` are those that the summary tells of, in rising order.
  void Add(const Stage::Summary& summary, std::span<const std::uint32_t> microbatches);
  void WriteTo(v1::StepSummary& summary) const;

  std::map<std::uint32_t, double> losses;  // By microbatch.
  std::optional<double> reconstruction_error;
  bool forward_finite = true;
  bool backward_finite = true;
  double helper_seconds = 0;
};

// The lanes of an interrupted step that a stage has summed. Nothing in it depends on the placement, so the
// next one can go on from it.
struct FinishedLanes {
  std::uint32_t placement = 0;
  v1::WeightsId weights;
  v1::KeptLanes which;
  std::vector<Stage::Piece> pieces;
  PassResults passes;
};

// Takes a stage's gradient from its own lanes to the sum over all, one step after another. It shares each
// layer as soon as the stage's last microbatch has gone into it. Safe on any thread.
class StepSums {
 public:
  using Sender = std::function<void(Outbox)>;

  // The first three must outlive it. The rest are as for GradientExchange.
  StepSums(const v1::LoadInput& load, const Config& config, Stage& stage, std::vector<std::int64_t> counts,
           bool flushes);

  // Call it first. The sender is called on any thread, and never with a lock held.
  void SendWith(Sender sender) { send_ = std::move(sender); }
  // Whether a summary must begin with ShareRest, and then wait for Exchanged.
  [[nodiscard]] bool Exchanges() const { return exchanges_; }

  // The stage is to compute these lanes. No pass is running.
  void Begin(std::int64_t step, std::vector<std::uint32_t> lanes);
  // Adds lanes of the current step that an earlier placement has computed.
  void Resume(FinishedLanes finished);

  void ShareRest();
  // As GradientExchange::Receive. The message may be of the next step.
  void Receive(TensorMessage message);
  [[nodiscard]] bool Exchanged();
  // Gives the gradients and their norms, and puts the rest in `result`.
  Stage::Summary Finish(double loss_scale, v1::StepSummary& result);

  // A backward pass that is running then ends at its next layer, by throwing.
  void Abandon() { abandoned_ = true; }
  // In place of going on, when the stage has finished that many lanes and is doing nothing. There is no
  // result if its own sums are gone, or if the plan has left no room for them.
  std::optional<FinishedLanes> Interrupt(std::size_t lanes);

 private:
  struct Step {
    std::int64_t number = 0;
    std::vector<std::uint32_t> lanes;
    std::vector<std::uint32_t> kept_lanes;
    std::size_t microbatches = 0;
    std::map<int, std::size_t> summed;                // How many of those, by layer.
    std::map<int, std::vector<Stage::Piece>> shared;  // The stage's own sums, by layer.
    PassResults passes;
    bool finished = false;
  };

  std::shared_ptr<GradientExchange> ExchangeOf(std::int64_t step);
  void OnSummed(int layer);
  void Share(int layer);

  const v1::LoadInput& load_;
  const Config& config_;
  Stage& stage_;
  const std::vector<std::int64_t> counts_;
  const bool flushes_;
  const std::vector<int> shared_layers_;
  const bool exchanges_;
  Sender send_;
  std::atomic<bool> abandoned_ = false;
  std::mutex mutex_;
  Step step_;
  std::map<std::int64_t, std::shared_ptr<GradientExchange>> exchanges_by_step_;
};

}  // namespace swarmflow::training
