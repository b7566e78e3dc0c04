#include "workflows/operator/steering.h"

#include <absl/strings/str_join.h>

#include "common/text.h"
#include "training_sdk/config_json.h"
#include "training_sdk/schedule.h"

namespace swarmflow::training {
namespace {

using Changes = std::map<std::string, std::string>;

// Changes are carried in the state, which must fit in one payload.
constexpr int kMaxChanges = 1000;

// A step that has been decided, or begun, keeps the settings that it had.
std::int64_t FirstOpenStep(const Run& run) {
  return run.weights.FurthestStep() + (run.NewStepBegun() ? 1 : 0);
}

// Where the run will go on from, which is earlier if a rollback is under way and is not undone.
std::int64_t NextNewStep(const Run& run) {
  return run.rollback.Asked().value_or(std::min(FirstOpenStep(run), run.rollback.StepLimit()));
}

void ExpectRoom(const Run& run, std::size_t more) {
  if (run.closing)
    throw std::invalid_argument("the run is ending; go on in another, with `train start --from`");
  if (!run.settings.Prepared())
    throw std::invalid_argument("the run has not begun yet; try again when it has a worker");
  if (std::cmp_greater(run.settings.OverrideCount() + run.recipes.RedrawCount() + more, kMaxChanges))
    throw std::invalid_argument(std::format(
        "a run takes at most {} changes; go on in another, with `train start --from`", kMaxChanges));
}

// Gives the changes with each key's proper name.
Changes CheckChanges(const Run& run, const Changes& settings) {
  ExpectRoom(run, settings.size());
  if (settings.empty()) throw ConfigError("no key is given");
  Config config = run.settings.At(FirstOpenStep(run));
  Changes checked;
  for (const auto& [key, value] : settings) {
    const std::string name = SetConfigKey(config, key, value);
    if (!std::ranges::contains(SettableKeys(), name))
      throw ConfigError(std::format("{} is fixed for a run; those that can change are {}", name,
                                    absl::StrJoin(SettableKeys(), ", ")));
    checked[name] = ConfigValue(config, name);
  }
  ValidateConfig(config);
  if (checked.contains("placement.arithmetic") && config.placement.arithmetic == Arithmetic::kExact &&
      !run.weights.Reproducible())
    throw ConfigError(
        "the run is no longer reproducible, so it uses every worker; to keep to one kind from here, go on "
        "with `train start --from`");
  if (config.steps <= NextNewStep(run)) {
    throw ConfigError(std::format(
        "steps is {}, and the run has come to step {}; raise it, or end the run with `swarmctl train stop`",
        config.steps, NextNewStep(run)));
  }
  if (config.islands.On() && checked.contains("steps") && config.steps == NextNewStep(run) + 1)
    throw ConfigError(
        std::format("steps is {}, and the islands need two more steps to be averaged; make it at least {}",
                    config.steps, config.steps + 1));
  return checked;
}

Task<std::int64_t> Set(WorkflowContext& /*context*/, std::shared_ptr<Run> run, Changes settings) {
  const std::int64_t step = NextNewStep(*run);
  try {
    settings = CheckChanges(*run, settings);
  } catch (const std::invalid_argument& error) {  // The run has moved since the validator saw it.
    throw ApplicationError({.type = "InvalidConfig", .message = error.what()});
  }
  // The loop may have ended because it had made all its steps, and now there are more.
  if (settings.contains("steps") &&
      (run->finishing || run->weights.FurthestStep() >= run->settings.Latest().steps))
    run->restart_loop = true;
  if (settings.contains("steps")) {
    const Config& before = run->settings.At(step);
    Config after = before;
    for (const auto& [key, value] : settings) SetConfigKey(after, key, value);
    if (const double rate = RampStart(before, after, step); rate > 0)
      settings.insert(
          {{"optimizer.ramp_step", std::to_string(step)}, {"optimizer.ramp_lr", std::format("{}", rate)}});
  }
  for (const auto& [key, value] : settings) {
    run->settings.Override(FirstOpenStep(*run), key, value);  // The end of a rollback moves it back.
    run->Note("set", std::format("{} is {} after step {}", key, value, step),
              {{"key", key}, {"value", nlohmann::json::parse(value)}, {"after_step", step}});
  }
  run->Republish();
  co_return step;
}

// Islands are averaged by a sync that is sent before the last step, so a run cannot learn of its end any
// later.
void ExpectAveraging(const Run& run, std::int64_t step) {
  const Config& config = run.settings.Latest();
  if (config.islands.On() && config.steps < step + 2 &&
      run.settings.At(config.steps - 2).steps != config.steps)
    throw std::invalid_argument(std::format(
        "steps has been set to {}, and the islands need two more steps to be averaged; raise it to {} first",
        config.steps, step + 2));
}

void CheckRollBack(const Run& run, std::int64_t step) {
  ExpectRoom(run, 0);
  const std::int64_t first = run.settings.FirstStep();
  if (step < first || step >= run.weights.FurthestStep()) {
    throw std::invalid_argument(
        std::format("the run has come from step {} to step {}, so it cannot go back to step {}; --from "
                    "starts another run from any checkpoint",
                    first, run.weights.FurthestStep(), step));
  }
  if (const std::int64_t steps = run.settings.Latest().steps; steps <= step)
    throw std::invalid_argument(std::format("steps has been set to {}; raise it first", steps));
  ExpectAveraging(run, step);
  const v1::CheckpointReference* base = run.checkpoints.Newest(step);
  if (const std::int64_t from = base == nullptr ? first : base->step();
      from < std::min(step, run.recipes.FirstKnownStep())) {
    throw std::invalid_argument(
        std::format("the run no longer knows the rates and clips that its loop chose before step {}, so it "
                    "cannot compute step {} "
                    "again; go back to the step of a checkpoint, such as {}",
                    run.recipes.FirstKnownStep(), step, from));
  }
}

std::string DescribeCost(const Run& run, std::int64_t step) {
  CheckRollBack(run, step);
  const v1::CheckpointReference* base = run.checkpoints.Newest(step);
  return std::format(
      "going back to step {} gives up {} steps, and computes {} steps again, from {}", step,
      FormatCount(run.weights.FurthestStep() - step),
      FormatCount(step - (base == nullptr ? run.settings.FirstStep() : base->step())),
      base == nullptr ? "the run's beginning" : std::format("the checkpoint of step {}", base->step()));
}

// A cheap rollback must start from one of the newest checkpoints, and compute no more than lies between two.
void CheckCheapRollBack(const Run& run, std::int64_t step) {
  const std::string cost = DescribeCost(run, step);
  const CheckpointConfig& config = run.GetConfig().checkpoint;
  const std::int64_t interval = config.every_steps > 0 ? config.every_steps : CheckpointConfig().every_steps;
  for (const v1::CheckpointReference& kept :
       run.checkpoints.Whole(INT64_MAX) | std::views::take(config.NewestKept())) {
    if (kept.step() <= step && step - kept.step() <= interval) return;
  }
  throw std::invalid_argument(cost + "; add --yes to do so");
}

Task<std::int64_t> RollBack(WorkflowContext& /*context*/, std::shared_ptr<Run> run, std::int64_t step) {
  run->rollback.Ask(step);
  co_return step;
}

void CheckUndo(const Run& run) {
  ExpectRoom(run, 0);
  if (!run.rollback.Asked() && !run.rollback.UnderWay())
    throw std::invalid_argument(
        "no rollback is under way; once its step has been saved, the later ones are gone");
  if (const std::int64_t steps = run.settings.Latest().steps; steps < run.weights.FurthestStep())
    throw std::invalid_argument(std::format("steps has been set to {}; raise it to more than {} first", steps,
                                            run.weights.FurthestStep()));
  ExpectAveraging(run, run.weights.FurthestStep());
}

Task<std::int64_t> UndoRollBack(WorkflowContext& /*context*/, std::shared_ptr<Run> run) {
  run->rollback.Undo(run->weights.FurthestStep());
  co_return run->weights.FurthestStep();
}

void Resume(Run& run) {
  if (!run.pause.Requested()) return;
  run.pause.Withdraw();
  run.recovery.ClearFailures();
  run.workers.Forgive();
  run.Note("resume", "resumed by an operator");
}

void AskForCheckpoint(Run& run) {
  run.Note("checkpoint", "an operator has asked for a checkpoint");
  if (run.rollback.UnderWay() || (run.Stopping() && !run.HasUnsavedSteps())) return;
  run.schedule.Owe(std::max(run.weights.Step() + (run.NewStepBegun() ? 1 : 0), run.StoredStep() + 1));
}

void CheckSkip(const Run& run) {
  ExpectRoom(run, 1);
  if (!run.pause.Requested() || (run.NewStepBegun() && !run.rollback.UnderWay()))
    throw std::invalid_argument("the run is not paused, so it has no step to skip");
}

Task<std::int64_t> SkipStep(WorkflowContext& /*context*/, std::shared_ptr<Run> run) {
  const std::int64_t step = NextNewStep(*run);
  if (run->rollback.Asked() || run->rollback.UnderWay()) {
    run->rollback.RedrawAfterwards();
  } else {
    run->recipes.Redraw(step);
  }
  run->Note("skip", std::format("step {} gets other samples", step + 1), {{"after_step", step}});
  Resume(*run);
  co_return step;
}

}  // namespace

void AcceptSteering(const std::shared_ptr<Run>& run) {
  WorkflowContext& context = run->context;
  context.OnQuery(kProgress, run, [](const Run& asked) { return asked.GetProgress(); });
  context.OnQuery(kOverview, run, [](const Run& asked) {
    nlohmann::json overview = asked.Curves();
    overview["timeline"] = asked.chart.Timeline(asked.GetConfig().model);
    overview["progress"] = asked.GetProgress();
    return overview;
  });
  context.OnQuery(kUnlogged, run, [](const Run& asked) { return asked.log.Unlogged(); });
  context.OnUpdate(kSet, run, Set, CheckChanges);
  context.OnQuery(kRollBackCost, run, DescribeCost);
  context.OnUpdate(kRollBack, run, RollBack, CheckCheapRollBack);
  context.OnUpdate(kRollBackAtAnyCost, run, RollBack, CheckRollBack);
  context.OnUpdate(kUndoRollBack, run, UndoRollBack, CheckUndo);
  context.OnUpdate(kSkipStep, run, SkipStep, CheckSkip);
}

Task<> ListenForControls(Run& run) {
  while (true) {
    switch (co_await run.context.Receive(kControl)) {
      case Control::kPause: run.pause.RequestByOperator(); break;
      case Control::kResume: Resume(run); break;
      case Control::kCheckpoint: AskForCheckpoint(run); break;
    }
  }
}

Task<> ListenForRelocations(Run& run) {
  while (true) {
    const v1::Relocation relocation = co_await run.context.Receive(kRelocate);
    try {
      run.settings.Relocate(relocation);
    } catch (const std::exception& error) {
      run.Note("failure", std::format("the run cannot follow its files: {}", error.what()));
      continue;
    }
    run.placement.End();
    run.context.SetMemo(kConfigMemo, nlohmann::json::parse(run.settings.Identity().config()));
    run.Note("move", "the run's files are now in " + run.GetConfig().checkpoint.dir);
  }
}

}  // namespace swarmflow::training
