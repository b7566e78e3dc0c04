#pragma once

#include "workflows/checkpointer.h"
#include "workflows/placement.h"

namespace swarmflow::training {

// Takes a run from one placement to the next.
class Placer {
 public:
  Placer(Run& run, Checkpointer& checkpointer) : run_(run), checkpointer_(checkpointer) {}

  // Whether the run needs a new placement before its next round.
  [[nodiscard]] bool Due() const;

  // Makes one attempt. It finishes the decided update wherever the layers are, and goes back to the store
  // only if some layer has no copy left. If there is no plan it says why, and waits a while. Throws Setback.
  Task<> Place();

  // Between steps. If there is a better plan, its workers begin to copy their layers, and the placement is
  // due when they have.
  void ConsiderMoving();

  // Whether a worker waits to be released.
  [[nodiscard]] bool HasLeavers() const;
  // For a run that is paused.
  Task<> LetLeaversGo();
  // Waits until the workers that the last placement left out have been released.
  Task<> Settle();
  // Frees every worker's memory. They do so by themselves in time, so a failure does not matter.
  Task<> ReleaseAll();

 private:
  Task<std::vector<Holding>> Survey();
  void TakeAnswer(const v1::StageWorker& worker, const Future<v1::SurveyResult>& answer,
                  std::vector<Holding>& holdings);
  [[nodiscard]] std::optional<v1::Plan> ChoosePlan(bool any_kind) const;
  Task<> Load(v1::Plan plan, std::vector<Holding> sources);
  Task<> WaitForWorkers();
  Task<> Follow(v1::Plan next);
  Task<> Release(std::function<bool(const Roster::Entry&)> chosen);

  Run& run_;
  Checkpointer& checkpointer_;
  std::optional<Future<void>> following_;
  std::optional<Future<void>> releasing_;
  bool move_ready_ = false;
  std::string considered_;  // What the last search for a better plan depended on.
};

}  // namespace swarmflow::training
