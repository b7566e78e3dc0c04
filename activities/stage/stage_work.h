#pragma once

#include "activities/backends/backend.h"
#include "activities/data/corpus.h"
#include "activities/stage/held_layers.h"

namespace swarmflow::training {

// What a stage's activities compute, with no thought of when. StageRunner calls it on several threads.
class StageWork {
 public:
  // A message's header is left for the caller to complete with the run and the placement.
  struct Outgoing {
    std::string address;
    TensorMessage message;
  };
  using Outbox = std::vector<Outgoing>;

  StageWork(const v1::LoadInput& load, const Config& config, const Backend& backend,
            std::shared_ptr<HeldLayers> layers, const std::vector<std::shared_ptr<LayerState>>& states,
            std::shared_ptr<Corpus> corpus);

  // Whether a step's passes need a TIED_WEIGHT message first.
  [[nodiscard]] bool Borrows() const { return config_.SharesTiedWeight() && HasHead() && !HasEmbed(); }
  // Whether a summary begins with Share, and for how many lanes' sums it then waits.
  [[nodiscard]] bool Exchanges() const {
    return LanesToReceive() > 0 || !load_.replicas().empty() || !load_.embedding_addresses().empty();
  }
  [[nodiscard]] std::int64_t LanesToReceive() const;

  // Takes the tied weight, once for each version.
  void Borrow(const TensorMessage& weight);
  Outbox Forward(const v1::PassInput& pass, const Packed& input);
  // These two are as in Stage.
  Outbox Backward(const v1::PassInput& pass, const Packed& input, bool defer);
  void CompleteBackward(std::uint32_t microbatch) { stage_->CompleteBackward(microbatch); }
  Outbox Share(std::int64_t step);
  v1::StepSummary Summarize(const v1::SummarizeInput& input, std::vector<TensorMessage> pieces);
  // Gives the tied weight of the next version, which then travels during the first forward pass.
  Outbox Update(const v1::Decision& decision);
  // Gives the loss's sum too, on the last stage.
  std::pair<Outbox, std::optional<double>> Evaluate(std::int64_t step, std::uint32_t batch,
                                                    const Packed& input);

 private:
  [[nodiscard]] bool HasEmbed() const { return load_.previous_address().empty(); }
  [[nodiscard]] bool HasHead() const { return load_.next_address().empty(); }
  void BeginWork();
  // Adds the tied weight to the first outbox of each version.
  Outbox Lend(std::int64_t version, Outbox outbox);

  const v1::LoadInput load_;
  const Config config_;
  const std::shared_ptr<HeldLayers> layers_;
  const std::vector<std::shared_ptr<LayerState>> states_;
  // The model's ends read tokens. So does every stage with examples, for their lengths and positions.
  const std::shared_ptr<Corpus> corpus_;
  const std::unique_ptr<Stage> stage_;
  std::once_flag trimmed_;
  std::mutex tied_mutex_;
  std::int64_t tied_version_ = -1;  // The last that was lent or borrowed.
};

}  // namespace swarmflow::training
