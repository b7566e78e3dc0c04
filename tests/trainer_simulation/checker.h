#pragma once

#include <map>
#include <set>

#include <ranges>
#include "swarmflow/definitions.h"
#include "swarmflow/training/config.h"
#include "swarmflow/training/progress.h"
#include "tests/trainer_simulation/hash_model.h"

namespace swarmflow::trainer_simulation {

struct StoredCheckpoint {
  std::int64_t step = 0;
  std::map<std::pair<std::uint32_t, std::uint32_t>, LayerHashes> layers;  // By island and layer.
  std::map<std::uint32_t, Hash> shared;
  bool committed = false;
  bool damaged = false;
};

struct StoredOuterGradient {
  Hash value = 0;
  bool damaged = false;
};

struct Store {
  std::map<std::string, StoredCheckpoint> folders;
  std::map<std::int64_t, std::string> log;  // By part.
  // By lineage, step, island and layer.
  std::map<std::tuple<std::uint32_t, std::int64_t, std::uint32_t, std::uint32_t>, StoredOuterGradient> outer;
  Duration time_to_save{400};
  int spoiled_snapshots = 0;
  bool full = false;
  Duration time_to_refuse{};  // A save, while it is full.
};

// Holds a run to the trainer's promises. It is told what the workers and the operator do, and it reads the
// progress that users see. It knows nothing of the workflow's state.
class Checker {
 public:
  Checker(training::Config config, const Store& store) : config_(std::move(config)), store_(store) {}

  // The run has OwnLoop, which is to end at this step.
  void ExpectOwnLoop(std::int64_t last_step) {
    own_loop_ = true;
    last_step_ = last_step;
  }

  // From the workers, with their island's number.
  void OnLoad(std::uint32_t number, std::uint32_t lineage, std::int64_t version);
  void OnUpdate(std::uint32_t number, std::uint32_t lineage, std::int64_t step);
  void OnDelete(const std::string& folder);
  // Weights may have been lost, but none from before `floor`.
  void OnLoss(std::int64_t floor = 0);

  // From the operator.
  void OnSetRate(std::int64_t after_step, double rate) { rates_.emplace_back(after_step, rate); }
  void OnSkip(std::int64_t after_step) { skips_.insert(after_step); }
  // `cost` is what the run has said of it.
  void OnRollBack(std::int64_t step, const std::string& cost);
  void OnRefusal() { rollback_.reset(); }
  void OnUndo();
  // Whether the step of the last rollback has been saved, or the one that its undoing returns to.
  [[nodiscard]] bool RolledBack() const { return !rollback_; }
  void OnCommit(std::uint32_t lineage, std::int64_t step);

  // `idle` names the workers that have long had nothing to do.
  void Look(TimePoint now, const training::Progress& progress, const std::vector<std::string>& idle);
  void Fail(const std::string& violation);
  std::vector<std::string> Conclude(const training::Progress& end);

  // How often the run has gone back to the store.
  [[nodiscard]] int Fallbacks() const {
    return std::ranges::max(islands_ | std::views::transform(&Island::fallbacks));
  }
  [[nodiscard]] std::int64_t StepsMadeAgain(std::uint32_t island) const {
    return islands_.at(island).least_recomputed;
  }
  // How many rollbacks have had their step saved.
  [[nodiscard]] int Rollbacks() const { return rollbacks_; }

 private:
  struct Rollback {
    std::int64_t step;
    std::uint32_t lineage;  // The one that it leaves.
    std::int64_t base;      // The checkpoint that its cost was counted from.
    bool undone = false;
  };

  struct Island {
    std::uint32_t lineage = 0;
    std::int64_t version = 0;   // Of the weights that the workers have.
    std::int64_t furthest = 0;  // Of the current course.
    int fallbacks = 0;
    std::int64_t least_recomputed = 0;
  };

  // The newest checkpoint that the run has shown and that is whole, or 0.
  [[nodiscard]] std::int64_t NewestWhole(std::int64_t limit) const;
  void CheckLog(const std::vector<double>& losses, const std::map<std::int64_t, double>& validations);

  const training::Config config_;
  const Store& store_;
  bool own_loop_ = false;
  std::int64_t last_step_ = config_.steps;
  std::vector<std::pair<std::int64_t, double>> rates_;
  std::multiset<std::int64_t> skips_;
  std::optional<Rollback> rollback_;

  std::vector<Island> islands_ = std::vector<Island>(config_.islands.count);
  std::optional<std::int64_t> loss_floor_;
  std::set<std::string> shown_;      // Checkpoints that the progress has named.
  std::set<std::string> abandoned_;  // Those that a finished rollback has left behind.

  int rollbacks_ = 0;

  std::int64_t most_recomputed_ = 0;

  std::int64_t shown_step_ = 0;
  std::optional<TimePoint> advanced_at_;    // Or last said why not.
  std::map<std::string, int> unexplained_;  // For how many steps each worker has been idle without a reason.
  std::vector<std::string> violations_;
};

}  // namespace swarmflow::trainer_simulation
