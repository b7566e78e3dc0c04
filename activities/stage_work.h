#pragma once

#include "activities/arithmetic/stage.h"
#include "activities/held_layers.h"
#include "activities/storage/corpus.h"

namespace swarmflow::training {

// What a stage's activities compute, with no thought of when. StageRunner calls it on several threads.
class StageWork {
 public:
  // A parcel's header is left for the caller to complete with the run, the placement and the step.
  struct Outgoing {
    std::string address;
    Parcel parcel;
  };
  using Mail = std::vector<Outgoing>;

  StageWork(const v1::LoadInput& load, const Config& config, std::shared_ptr<HeldLayers> layers,
            const std::vector<std::shared_ptr<LayerState>>& states, std::shared_ptr<Corpus> corpus);

  Mail Forward(const v1::PassInput& pass, const Packed& input);
  Mail Backward(const v1::PassInput& pass, const Packed& input);
  Mail Share();
  v1::StepSummary Summarize(const v1::SummarizeInput& input, const std::vector<Parcel>& pieces);
  void Update(const v1::Decision& decision);
  // Gives the loss's sum too, on the last stage.
  std::pair<Mail, std::optional<double>> Evaluate(std::uint32_t batch, const Packed& input);

 private:
  void BeginWork();

  const v1::LoadInput load_;
  const Config config_;
  const std::shared_ptr<HeldLayers> layers_;
  const std::vector<std::shared_ptr<LayerState>> states_;
  const std::shared_ptr<Corpus> corpus_;  // Only the two ends of the model read tokens.
  Stage stage_;
  std::once_flag trimmed_;
};

}  // namespace swarmflow::training
