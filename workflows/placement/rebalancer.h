#pragma once

#include "workflows/checkpoints/checkpointer.h"
#include "workflows/placement/planner.h"

namespace swarmflow::training {

// Looks for a better plan while a run is training, and has its workers copy their layers in the background.
class Rebalancer {
 public:
  explicit Rebalancer(Run& run) : run_(run) {}

  // Call it between steps. Each worker that stays without layers is told why.
  void Consider();
  // Whether the copying has ended, so that a new placement is due.
  [[nodiscard]] bool Ready() const { return ready_; }
  // Stops any copying. A placement calls it first.
  void Reset();

 private:
  [[nodiscard]] bool HasRoomToFollow(const v1::Plan& next) const;
  Task<> Follow(v1::Plan next);
  // Begins to measure the links, and says whether there are any.
  bool Measures(std::vector<Links::Pair> links);
  Task<> MeasureAndConsider(std::vector<Links::Pair> links);
  void ExplainIdleWorkers(const Planner& planner, const v1::Plan& plan);
  void ExplainLongCopy();

  Run& run_;
  std::optional<Future<void>> following_;
  TimePoint following_since_;
  std::optional<Future<void>> measuring_;
  bool measures_ = false;
  bool ready_ = false;
  std::string considered_;  // What the last search for a better plan depended on.
};

// A text that changes whenever anything does that a plan depends on.
std::string SummaryOfChoices(const Run& run);

// The holdings of the stage's island that it can copy from. With islands, those are in its own zone.
std::vector<Holding> SourcesFor(const Config& config, std::vector<Holding> holdings,
                                const v1::StagePlan& stage);

// Adds the other workers that have any of the stage's layers, with those layers.
void AddHolders(google::protobuf::RepeatedPtrField<v1::Holder>& holders, std::vector<Holding> holdings,
                const v1::StagePlan& stage);

// The memory that the worker offers the run, or 0 if it has gone.
std::uint64_t OfferedBytes(const Run& run, const v1::StageWorker& worker);

// What of that a layer takes that it only holds.
std::uint64_t BytesToHold(const Run& run, const v1::StageWorker& worker, std::uint32_t layer);

// Tells the worker pool that the worker of one of the plan's stages is being given its layers.
void NoteGivenLayers(Run& run, const v1::Plan& plan, const v1::StagePlan& stage);

}  // namespace swarmflow::training
