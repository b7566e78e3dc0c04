#include "tests/trainer_simulation/checker.h"

#include "activities/formats/step_log.h"
#include "tests/trainer_simulation/own_loop.h"
#include "tests/trainer_simulation/reference.h"
#include "training_sdk/model_layout.h"

namespace swarmflow::trainer_simulation {

using namespace std::chrono_literals;

void Checker::Fail(const std::string& violation) {
  if (violations_.size() < 5 && !std::ranges::contains(violations_, violation))
    violations_.push_back(violation);
}

std::int64_t Checker::NewestWhole(std::int64_t limit) const {
  std::int64_t newest = 0;
  for (const auto& [name, folder] : store_.folders) {
    if (shown_.contains(name) && !abandoned_.contains(name) && !folder.damaged && folder.step <= limit)
      newest = std::max(newest, folder.step);
  }
  return newest;
}

void Checker::OnLoss(std::int64_t floor) { loss_floor_ = std::min(floor, loss_floor_.value_or(floor)); }

void Checker::OnLoad(std::uint32_t number, std::uint32_t lineage, std::int64_t version) {
  Island& island = islands_.at(number);
  if (lineage < island.lineage || (lineage == island.lineage && version >= island.version)) return;
  const std::int64_t limit = rollback_ && !rollback_->undone ? rollback_->step : INT64_MAX;
  if (version < NewestWhole(rollback_ ? rollback_->step : limit))
    Fail(std::format("it went back to step {}, and had a whole checkpoint of step {}", version,
                     NewestWhole(limit)));
  if (rollback_ && !rollback_->undone && version < rollback_->base)
    Fail(std::format("a rollback began at step {}, and was to begin at step {}", version, rollback_->base));
  if (!rollback_ && version < island.version) {
    ++island.fallbacks;
    const bool damage = std::ranges::any_of(store_.folders | std::views::values, &StoredCheckpoint::damaged);
    if (!damage && (!loss_floor_ || version < *loss_floor_))
      Fail(std::format("it went back from step {} to step {} without need", island.version, version));
  }
  // The update of the last step may have been decided, and not yet applied.
  most_recomputed_ += std::max<std::int64_t>(std::min(island.furthest + 1, limit) - version, 0);
  island.lineage = lineage;
  island.version = version;
}

void Checker::OnUpdate(std::uint32_t number, std::uint32_t lineage, std::int64_t step) {
  Island& island = islands_.at(number);
  if (lineage != island.lineage || step < island.version) return;
  island.least_recomputed += step < island.furthest ? 1 : 0;
  island.version = step + 1;
  island.furthest = std::max(island.furthest, island.version);
}

void Checker::OnRollBack(std::int64_t step, const std::string& cost) {
  const bool has_base = cost.contains("from the checkpoint of step");
  rollback_ = {step, islands_.front().lineage, has_base ? std::stoll(cost.substr(cost.rfind(' '))) : 0};
  // The rule has dropped those that it does not count on, and their deletion may be late.
  for (const auto& [name, folder] : store_.folders) {
    if (folder.step > rollback_->base && folder.step <= step && cost.starts_with("going back"))
      OnDelete(name);
  }
}

void Checker::OnUndo() { rollback_.value().undone = true; }

void Checker::OnCommit(std::uint32_t lineage, std::int64_t step) {
  if (!rollback_ || rollback_->undone || lineage <= rollback_->lineage || step != rollback_->step) return;
  for (const auto& [name, folder] : store_.folders) {
    if (folder.step > step) abandoned_.insert(name);
  }
  for (auto& [after_step, rate] : rates_) after_step = std::min(after_step, step);
  for (Island& island : islands_) island.furthest = step;
  ++rollbacks_;
  rollback_.reset();
}

void Checker::OnDelete(const std::string& folder) {
  if (!shown_.erase(folder) || abandoned_.contains(folder)) return;
  const std::int64_t step = store_.folders.at(folder).step;
  std::set<std::int64_t> newer;
  for (const auto& [name, other] : store_.folders) {
    if (name == folder || !other.committed) continue;
    if (other.step == step) return;
    if (other.step > step) newer.insert(other.step);
  }
  if (std::ssize(newer) < config_.checkpoint.NewestKept())
    Fail(std::format("it deleted {}, and had only {} newer checkpoints", folder, newer.size()));
}

void Checker::Look(TimePoint now, const training::Progress& progress, const std::vector<std::string>& idle) {
  // Of two with one step, the run may not have heard of the first.
  const auto of_step = [&](const auto& entry) {
    return entry.second.committed && entry.second.step == progress.checkpoint_step &&
           !abandoned_.contains(entry.first);
  };
  if (std::ranges::count_if(store_.folders, of_step) == 1)
    shown_.insert(std::ranges::find_if(store_.folders, of_step)->first);

  if (rollback_ && rollback_->undone && !progress.rolling_back_to) rollback_.reset();

  const bool advanced = std::exchange(shown_step_, progress.step) < progress.step;
  if (advanced || progress.message || !advanced_at_) advanced_at_ = now;
  if (now - *advanced_at_ > 20s && progress.status != "completed")
    Fail(std::format("it stood at step {} without saying why", progress.step));
  if (!advanced) return;
  // One whose reason has just passed needs a step or two to get its layers.
  std::map<std::string, int> unexplained;
  for (const std::string& name : idle) {
    if (std::ranges::contains(progress.excluded, name, &training::Progress::Excluded::worker)) continue;
    unexplained[name] = unexplained_[name] + 1;
    if (unexplained[name] > 2) Fail(std::format("worker {} has no work, and no reason is given", name));
  }
  unexplained_ = std::move(unexplained);
}

void Checker::CheckLog(const std::vector<double>& losses, const std::map<std::int64_t, double>& validations) {
  std::vector<training::LoggedStep> lines;
  for (const std::string& part : store_.log | std::views::values) training::AddLoggedSteps(lines, part);
  std::map<std::int64_t, double> logged;
  std::map<std::int64_t, double> validated;
  for (const training::LoggedStep& line : lines)
    (line.loss ? logged : validated)[line.step] = line.loss.value_or(line.validation_loss.value_or(0));
  if (!std::ranges::equal(logged | std::views::values, losses))
    Fail(std::format("the log has the losses of {} steps, and not those of the {} that were made",
                     logged.size(), losses.size()));
  if (validated != validations)
    Fail(std::format("the log has {} validations, and not the {} that were due", validated.size(),
                     validations.size()));
}

std::vector<std::string> Checker::Conclude(const training::Progress& end) {
  if (end.status != "completed") {
    Fail(std::format("it is {} at step {}: {}", end.status, end.step, end.message.value_or("")));
    return violations_;
  }
  const auto rate = [this](std::int64_t step, double loss) -> std::optional<double> {
    double configured = config_.optimizer.lr;
    for (const auto& [after_step, changed] : rates_) configured = after_step <= step ? changed : configured;
    if (!own_loop_) return configured;
    return SkipsAt(loss) ? std::nullopt : std::optional(RateFactorAt(step) * configured);
  };
  const auto [weights, losses, validations] = TrainUndisturbed(
      config_, last_step_,
      {[this](std::int64_t step) { return static_cast<std::uint32_t>(skips_.count(step)); }, rate});

  const std::int64_t least_recomputed =
      std::ranges::max(islands_ | std::views::transform(&Island::least_recomputed));
  if (end.weights_sha256 != DigestOf(weights)) Fail("it ended in other weights");
  if (end.steps_recomputed < least_recomputed || end.steps_recomputed > most_recomputed_) {
    Fail(std::format("it reports {} steps recomputed, and made {} to {} again", end.steps_recomputed,
                     least_recomputed, most_recomputed_));
  }
  CheckLog(losses, validations);
  if (!store_.outer.empty()) Fail("it left outer gradients in the store");
  const auto kept = std::ranges::count_if(
      store_.folders | std::views::values,
      [](const StoredCheckpoint& folder) { return folder.committed && !folder.damaged; });
  if (kept > config_.checkpoint.NewestKept() + config_.checkpoint.OlderKept() +
                 (config_.checkpoint.keep_best ? 1 : 0))
    Fail(std::format("it left {} checkpoints", kept));
  if (end.best_step && std::ranges::none_of(store_.folders | std::views::values,
                                            [&](const auto& folder) { return folder.step == end.best_step; }))
    Fail("its best checkpoint is gone");
  return violations_;
}

}  // namespace swarmflow::trainer_simulation
