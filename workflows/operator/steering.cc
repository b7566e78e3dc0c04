#include "workflows/operator/steering.h"

#include <absl/strings/str_join.h>

#include "common/text.h"
#include "training_sdk/config_json.h"

namespace swarmflow::training {
namespace {

using Settings = std::map<std::string, std::string>;

// They are carried in the state, which must fit in one payload.
constexpr int kMaxChanges = 1000;

// A step that has been decided, or begun, keeps the settings that it had.
std::int64_t FirstOpenStep(const Run& run) {
  return std::max(run.state.furthest_step(), run.state.step() + (run.step_under_way ? 1 : 0));
}

// Where the run will go on from, which is earlier if a rollback is under way and is not undone.
std::int64_t NextNewStep(const Run& run) {
  return run.state.has_rollback_asked() ? run.state.rollback_asked()
                                        : std::min(FirstOpenStep(run), run.StepLimit());
}

void ExpectRoom(const Run& run, std::size_t more) {
  if (run.ending)
    throw std::invalid_argument("the run is ending; go on in another, with `train start --from`");
  if (!run.Prepared())
    throw std::invalid_argument("the run has not begun yet; try again when it has a worker");
  if (std::cmp_greater(run.state.amendments_size() + run.state.skipped_steps_size() + more, kMaxChanges))
    throw std::invalid_argument(std::format(
        "a run takes at most {} changes; go on in another, with `train start --from`", kMaxChanges));
}

// With each key's proper name.
Settings CheckSettings(const Run& run, const Settings& settings) {
  ExpectRoom(run, settings.size());
  if (settings.empty()) throw ConfigError("no key is given");
  Config config = run.ConfigAt(FirstOpenStep(run));
  Settings checked;
  for (const auto& [key, value] : settings) {
    const std::string name = SetConfigKey(config, key, value);
    if (!std::ranges::contains(SettableKeys(), name))
      throw ConfigError(std::format("{} is fixed for a run; those that can change are {}", name,
                                    absl::StrJoin(SettableKeys(), ", ")));
    checked[name] = ConfigValue(config, name);
  }
  ValidateConfig(config);
  if (config.steps <= NextNewStep(run)) {
    throw ConfigError(std::format(
        "steps is {}, and the run has come to step {}; raise it, or end the run with `swarmctl train stop`",
        config.steps, NextNewStep(run)));
  }
  return checked;
}

Task<std::int64_t> Set(WorkflowContext& /*context*/, std::shared_ptr<Run> run, Settings settings) {
  const std::int64_t step = NextNewStep(*run);
  try {
    settings = CheckSettings(*run, settings);
  } catch (const std::invalid_argument& error) {  // The run has moved since the validator saw it.
    throw ApplicationError({.type = "InvalidConfig", .message = error.what()});
  }
  for (const auto& [key, value] : settings) {
    v1::ConfigOverride& amendment = *run->state.add_amendments();
    amendment.set_step(FirstOpenStep(*run));  // The end of a rollback moves it.
    amendment.set_key(key);
    amendment.set_value(value);
    run->progress.settings[key] = value;
    run->Note("set", std::format("{} is {} after step {}", key, value, step),
              {{"key", key}, {"value", nlohmann::json::parse(value)}, {"after_step", step}});
  }
  run->Reconfigure();
  run->Publish(run->progress.message);
  co_return step;
}

void CheckRollBack(const Run& run, std::int64_t step) {
  ExpectRoom(run, 0);
  const std::int64_t first = run.state.run().origin().step();
  if (step < first || step >= run.state.furthest_step()) {
    throw std::invalid_argument(
        std::format("the run has come from step {} to step {}, so it cannot go back to step {}; --from "
                    "starts another run from any checkpoint",
                    first, run.state.furthest_step(), step));
  }
  if (const std::int64_t steps = run.ConfigAt(INT64_MAX).steps; steps <= step)
    throw std::invalid_argument(std::format("steps has been set to {}; raise it first", steps));
}

std::string DescribeCost(const Run& run, std::int64_t step) {
  CheckRollBack(run, step);
  const v1::CheckpointReference* base = run.checkpoints.Newest(step);
  return std::format(
      "going back to step {} gives up {} steps, and computes {} steps again, from {}", step,
      FormatCount(run.state.furthest_step() - step),
      FormatCount(step - (base == nullptr ? run.state.run().origin().step() : base->step())),
      base == nullptr ? "the run's beginning" : std::format("the checkpoint of step {}", base->step()));
}

// It must start from one of the newest checkpoints, and compute no more than lies between two.
void CheckCheapRollBack(const Run& run, std::int64_t step) {
  const std::string cost = DescribeCost(run, step);
  const CheckpointConfig& config = run.config.checkpoint;
  const std::int64_t interval = config.every_steps > 0 ? config.every_steps : CheckpointConfig().every_steps;
  for (const v1::CheckpointReference& kept :
       run.checkpoints.Whole(INT64_MAX) | std::views::take(config.NewestKept())) {
    if (kept.step() <= step && step - kept.step() <= interval) return;
  }
  throw std::invalid_argument(cost + "; add --yes to do so");
}

Task<std::int64_t> RollBack(WorkflowContext& /*context*/, std::shared_ptr<Run> run, std::int64_t step) {
  run->state.set_rollback_asked(step);
  co_return step;
}

void CheckUndo(const Run& run) {
  ExpectRoom(run, 0);
  if (!run.state.has_rollback_asked() && !run.RollingBack())
    throw std::invalid_argument(
        "no rollback is under way; once its step has been saved, the later ones are gone");
  if (const std::int64_t steps = run.ConfigAt(INT64_MAX).steps; steps < run.state.furthest_step())
    throw std::invalid_argument(std::format("steps has been set to {}; raise it to more than {} first", steps,
                                            run.state.furthest_step()));
}

// Undoing is rolling back to the furthest step.
Task<std::int64_t> UndoRollBack(WorkflowContext& /*context*/, std::shared_ptr<Run> run) {
  run->state.clear_rollback_asked();
  run->state.clear_skips_after_rollback();
  if (run->RollingBack()) run->state.set_rollback_asked(run->state.furthest_step());
  co_return run->state.furthest_step();
}

void Resume(Run& run) {
  if (run.state.pause_reason().empty()) return;
  run.state.clear_pause_reason();
  run.state.clear_workers_failed_time_ms();
  run.state.clear_failures();
  for (WorkerPool::Entry& entry : run.roster.Entries()) {
    entry.clear_memory_limit();
    entry.clear_misreads();
    entry.clear_at_fault();
    entry.clear_earlier_losses();
    if (entry.status() != WorkerPool::Entry::FIT) run.roster.Recheck(entry.worker().session());
  }
  run.Note("resume", "resumed by an operator");
}

void CheckSkip(const Run& run) {
  ExpectRoom(run, 1);
  if (run.state.pause_reason().empty() || (run.step_under_way && !run.RollingBack()))
    throw std::invalid_argument("the run is not paused, so it has no step to skip");
}

Task<std::int64_t> SkipStep(WorkflowContext& /*context*/, std::shared_ptr<Run> run) {
  const std::int64_t step = NextNewStep(*run);
  if (run->state.has_rollback_asked() || run->RollingBack()) {
    run->state.set_skips_after_rollback(run->state.skips_after_rollback() + 1);
  } else {
    run->state.add_skipped_steps(step);
  }
  run->Note("skip", std::format("step {} gets other samples", step + 1), {{"after_step", step}});
  Resume(*run);
  co_return step;
}

}  // namespace

void AcceptSteering(const std::shared_ptr<Run>& run) {
  WorkflowContext& context = run->context;
  context.OnQuery(kProgress, run, [](const Run& asked) { return asked.progress; });
  context.OnQuery(kOverview, run, [](const Run& asked) {
    nlohmann::json overview = asked.chart.ToJson(asked.config.model);
    overview["progress"] = asked.progress;
    return overview;
  });
  context.OnQuery(kUnlogged, run, [](const Run& asked) { return asked.journal.Unlogged(); });
  context.OnUpdate(kSet, run, Set, CheckSettings);
  context.OnQuery(kRollBackCost, run, DescribeCost);
  context.OnUpdate(kRollBack, run, RollBack, CheckCheapRollBack);
  context.OnUpdate(kRollBackAtAnyCost, run, RollBack, CheckRollBack);
  context.OnUpdate(kUndoRollBack, run, UndoRollBack, CheckUndo);
  context.OnUpdate(kSkipStep, run, SkipStep, CheckSkip);
}

Task<> ListenForControls(Run& run) {
  while (true) {
    const Control control = co_await run.context.Receive(kControl);
    if (control == Control::kResume) Resume(run);
    if (control == Control::kPause) run.state.clear_workers_failed_time_ms();
    if (control == Control::kPause && run.state.pause_reason().empty())
      run.state.set_pause_reason(kOperatorsPause);
    if (control != Control::kCheckpoint) continue;
    run.Note("checkpoint", "an operator has asked for a checkpoint");
    if (!run.RollingBack() && (run.HasUnsavedSteps() || !run.Stopping()))
      run.state.set_checkpoint_owed(std::max({run.state.step() + (run.step_under_way ? 1 : 0),
                                              run.StoredStep() + 1, run.state.checkpoint_owed()}));
  }
}

Task<> ListenForRelocations(Run& run) {
  while (true) {
    const v1::Relocation relocation = co_await run.context.Receive(kRelocate);
    try {
      run.Relocate(relocation);
    } catch (const std::exception& error) {
      run.Note("failure", std::format("the run cannot follow its files: {}", error.what()));
      continue;
    }
    run.context.SetMemo(kConfigMemo, nlohmann::json::parse(run.state.run().config()));
    run.Note("move", "the run's files are now in " + run.config.checkpoint.dir);
  }
}

}  // namespace swarmflow::training
