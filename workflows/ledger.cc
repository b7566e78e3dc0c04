#include "workflows/ledger.h"

#include <algorithm>
#include <format>

#include "common/text.h"
#include "common/time.h"
#include "workflows/data_split.h"
#include "workflows/model_shape.h"
#include "workflows/placement.h"

namespace swarmflow::training {
namespace {

// These keep the state within one payload.
constexpr std::int64_t kMaxStepsBetweenCheckpoints = 4000;
constexpr int kMaxRecentLosses = 20'000;
constexpr int kMaxUnloggedEvents = 200;

constexpr std::int64_t kWarmUpSteps = 2;

bool IsMultiple(std::int64_t step, std::int64_t interval) { return interval > 0 && step % interval == 0; }

template <class Repeated>
void KeepLast(Repeated& items, std::int64_t count) {
  if (items.size() > count) items.erase(items.begin(), items.end() - count);
}

}  // namespace

std::int64_t Ledger::ValidationBatches() const {
  return DataSplit(config, static_cast<std::int64_t>(state.run().data().size())).batches;
}

std::int64_t Ledger::CheckpointStep() const {
  return state.checkpoints().empty() ? 0 : state.checkpoints().rbegin()->step();
}

bool Ledger::EvaluationDue() const {
  return ValidationBatches() > 0 && state.step() > state.evaluated_step() &&
         (state.step() == config.steps || IsMultiple(state.step(), config.eval.every_steps));
}

bool Ledger::CheckpointDue() const {
  const std::int64_t since = state.step() - CheckpointStep();
  return since > 0 &&
         (state.checkpoint_asked() || state.step() == config.steps ||
          IsMultiple(state.step(), config.checkpoint.every_steps) || since >= kMaxStepsBetweenCheckpoints);
}

std::expected<void, std::string> Ledger::RecordStep(const Verdict& verdict) {
  // Two recomputations agree, with an operator's resume between them, so it is the record that is wrong.
  if (state.has_disputed_loss() && state.disputed_loss() == verdict.loss) progress.reproducible = false;
  const std::int64_t behind = state.furthest_step() - state.step();
  if (behind == 0) {
    state.add_recent_losses(verdict.loss);
    KeepLast(*state.mutable_recent_losses(), kMaxRecentLosses);
    state.set_furthest_step(state.step() + 1);
    if (state.step() >= kWarmUpSteps) state.set_timed_tokens(state.timed_tokens() + config.TokensPerStep());
  } else {
    if (progress.reproducible && behind <= state.recent_losses_size()) {
      const double recorded = *(state.recent_losses().end() - behind);
      if (recorded != verdict.loss) {
        state.set_disputed_loss(verdict.loss);
        return std::unexpected(
            std::format("step {} was computed again with a loss of {}, and had {} before; a worker's "
                        "hardware or copy of the data may be faulty, so replace it",
                        state.step() + 1, verdict.loss, recorded));
      }
    }
    ++progress.steps_recomputed;
  }

  *state.mutable_decision() = verdict.decision;
  state.set_decision_scheduled(false);
  state.set_step(state.step() + 1);
  state.set_failures(0);
  *state.mutable_unlogged_steps() +=
      std::format(R"({{"step":{},"loss":{},"gradient_norm":{},"lr":{}}})"
                  "\n",
                  state.step(), verdict.loss, verdict.gradient_norm, verdict.decision.learning_rate());
  progress.step = state.step();
  progress.loss = verdict.loss;
  progress.gradient_norm = verdict.gradient_norm;
  progress.reconstruction_error = verdict.reconstruction_error;
  return {};
}

void Ledger::RecordEvaluation(const v1::EvaluateResult& result) {
  for (const double sum : result.loss_sums()) state.set_evaluated_loss_sum(state.evaluated_loss_sum() + sum);
  state.set_evaluated_batches(state.evaluated_batches() + result.loss_sums_size());
  const DataSplit split(config, static_cast<std::int64_t>(state.run().data().size()));
  if (state.evaluated_batches() < split.batches) return;

  const double loss = state.evaluated_loss_sum() / static_cast<double>(split.windows * split.context);
  progress.validation_loss = loss;
  *state.mutable_unlogged_steps() +=
      nlohmann::json{{"step", state.step()}, {"validation_loss", loss}}.dump() + '\n';
  state.set_evaluated_step(state.step());
  state.clear_evaluated_batches();
  state.clear_evaluated_loss_sum();
}

std::string Ledger::BeginCheckpoint() {
  std::string folder = std::format("step-{:08}-p{}", state.step(), state.placement());
  state.add_discarded_folders(folder);
  return folder;
}

std::string Ledger::Log() const {
  return std::ranges::fold_left(state.unlogged_events(), std::string(), std::plus()) + state.unlogged_steps();
}

void Ledger::RecordCheckpoint(const v1::SealResult& sealed) {
  state.set_checkpoint_asked(false);
  state.mutable_discarded_folders()->RemoveLast();
  *state.add_checkpoints() = sealed.checkpoint();
  for (int i = 0; i + config.checkpoint.keep < state.checkpoints_size(); ++i) {
    state.add_discarded_folders(state.checkpoints(i).folder());
  }
  KeepLast(*state.mutable_checkpoints(), config.checkpoint.keep);
  KeepLast(*state.mutable_recent_losses(), state.furthest_step() - state.checkpoints(0).step() + 1);
  state.clear_unlogged_steps();
  state.clear_unlogged_events();
  progress.checkpoint_step = state.step();
  if (state.step() == config.steps) progress.weights_sha256 = sealed.weights_sha256();
}

void Ledger::DiscardNewestCheckpoint() {
  state.add_discarded_folders(state.checkpoints().rbegin()->folder());
  state.mutable_checkpoints()->RemoveLast();
  progress.checkpoint_step = state.checkpoints().empty() ? std::nullopt : std::optional(CheckpointStep());
}

void Ledger::BeginPlacement(const std::vector<v1::StageWorker>& workers) {
  state.set_placement(state.placement() + 1);
  const auto present = [&](const v1::StagePlan& stage) {
    return std::ranges::contains(workers, stage.worker().session(), &v1::StageWorker::session);
  };
  if (state.has_decision() && std::ranges::all_of(state.stages(), present)) {
    state.set_decision_scheduled(true);  // Loading applies it where it has not been.
    return;
  }
  // Its neighbours usually notice first, and know only an address.
  const auto lost = std::ranges::find_if_not(state.stages(), present);
  if (lost != state.stages().end() && state.failures() > 0) state.set_failures(state.failures() - 1);
  if (lost != state.stages().end() && state.step() > CheckpointStep()) {
    progress.last_recovery = std::format("worker {} was lost at step {}, so the run went back to step {}",
                                         lost->worker().name(), state.step(), CheckpointStep());
  }
  RollBack();
  SetStages(PlanStages(config, workers));
}

bool Ledger::WouldSpread(const std::vector<v1::StageWorker>& workers) const {
  return !workers.empty() && std::cmp_greater(PlanStages(config, workers).size(), state.stages_size());
}

void Ledger::RollBack() {
  state.clear_decision();
  state.set_step(CheckpointStep());
  state.set_evaluated_step(state.step());
  state.clear_evaluated_batches();
  state.clear_evaluated_loss_sum();
  state.clear_unlogged_steps();
  progress.step = state.step();
  const std::int64_t behind = state.furthest_step() - state.step() + 1;
  progress.loss = behind <= state.recent_losses_size()
                      ? std::optional(*(state.recent_losses().end() - behind))
                      : std::nullopt;
}

void Ledger::SetStages(const std::vector<v1::StagePlan>& stages) {
  state.mutable_stages()->Assign(stages.begin(), stages.end());
  progress.stages.clear();
  for (const v1::StagePlan& stage : stages) {
    if (state.arithmetic().empty()) state.set_arithmetic(stage.worker().arithmetic());
    if (state.arithmetic() != stage.worker().arithmetic()) progress.reproducible = false;
    Progress::Stage& shown = progress.stages.emplace_back();
    shown.workers = {stage.worker().name()};
    for (std::uint32_t layer = stage.first_layer(); layer < stage.end_layer(); ++layer) {
      shown.layers.push_back(LayerName(config.model, static_cast<int>(layer)));
    }
  }
}

void Ledger::RecordEvent(TimePoint now, std::string_view kind, const std::string& text) {
  const nlohmann::json event{{"time", FormatTime(now)},
                             {"event", kind},
                             {"at_step", state.step()},
                             {"text", Abbreviate(text, 2000)}};
  state.add_unlogged_events(event.dump() + '\n');
  KeepLast(*state.mutable_unlogged_events(), kMaxUnloggedEvents);
}

void Ledger::Mark(TimePoint now, bool counts) {
  if (counts && state.timed_tokens() > 0)
    state.set_timed_ms(state.timed_ms() + ToMillis(now) - state.mark_time_ms());
  state.set_mark_time_ms(ToMillis(now));
  if (state.timed_ms() == 0) return;
  const double speed =
      1000 * static_cast<double>(state.timed_tokens()) / static_cast<double>(state.timed_ms());
  progress.tokens_per_second = speed;
  progress.seconds_left =
      static_cast<double>(config.steps - state.step()) * static_cast<double>(config.TokensPerStep()) / speed;
}

}  // namespace swarmflow::training
