#pragma once

#include "activities/backends/backend.h"
#include "activities/data/corpus.h"
#include "activities/stage/exchange/step_sums.h"
#include "activities/stage/held_layers.h"

namespace swarmflow::training {

// What a stage's activities compute, with no thought of when. StageRunner calls it on several threads, and
// completes each message's header with the run, the island and the placement.
class StageWork {
 public:
  // `finished` is what an earlier placement has left of the step that this one begins at.
  StageWork(const v1::LoadInput& load, const Config& config, const Backend& backend,
            std::shared_ptr<HeldLayers> layers, const std::vector<std::shared_ptr<LayerState>>& states,
            std::shared_ptr<Corpus> corpus, std::optional<FinishedLanes> finished);

  // Whether passes need a TIED_WEIGHT message first, and the index of the one that validation needs.
  [[nodiscard]] bool Borrows() const { return config_.SharesTiedWeight() && HasHead() && !HasEmbed(); }
  [[nodiscard]] std::uint32_t ValidatedTiedWeight() const { return config_.islands.On() ? 1 : 0; }
  [[nodiscard]] StepSums& Sums() { return sums_; }

  // Has the placement's first step go on from the lanes that were kept. Throws if those are not here.
  void Resume(const v1::LaneShare& share);
  // As StepSums::Interrupt.
  std::optional<FinishedLanes> Interrupt(std::size_t lanes);

  // Takes the tied weight, unless it has that one.
  void Borrow(const TensorMessage& weight);

  Outbox Forward(const v1::PassInput& pass, const Packed& input);
  // These two are as in Stage.
  Outbox Backward(const v1::PassInput& pass, const Packed& input, bool defer);
  void CompleteBackward(std::uint32_t microbatch) { stage_->CompleteBackward(microbatch); }
  void Share();
  v1::StepSummary Summarize(const v1::SummarizeInput& input);
  // Gives the tied weight of the next version, which then travels during the first forward pass.
  Outbox Update(const v1::Decision& decision);
  // Gives the loss's sum too, on the last stage.
  std::pair<Outbox, std::optional<double>> Evaluate(std::int64_t step, std::uint32_t batch,
                                                    const Packed& input);

 private:
  using TiedVersion = std::pair<std::int64_t, std::uint32_t>;  // The step and the index of its message.

  [[nodiscard]] bool HasEmbed() const { return load_.previous_address().empty(); }
  [[nodiscard]] bool HasHead() const { return load_.next_address().empty(); }
  void BeginWork();
  void ShowWeights(bool shared);
  // Adds the tied weight to the first outbox of each version.
  Outbox Lend(TiedVersion version, Outbox outbox);

  const v1::LoadInput load_;
  const Config config_;
  const std::shared_ptr<HeldLayers> layers_;
  const std::vector<std::shared_ptr<LayerState>> states_;
  // The model's ends read tokens. So does every stage with examples, for their lengths and positions.
  const std::shared_ptr<Corpus> corpus_;
  const std::unique_ptr<Stage> stage_;
  StepSums sums_;
  std::once_flag begun_;
  std::mutex mutex_;
  std::optional<FinishedLanes> finished_;  // Until work begins.
  bool resumes_ = false;
  std::mutex tied_mutex_;
  std::array<std::int64_t, 2> lent_{-1, -1};  // The last step for each index.
  std::optional<TiedVersion> borrowed_;
};

}  // namespace swarmflow::training
