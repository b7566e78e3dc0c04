#include "workflows/ledger.h"

#include <algorithm>
#include <format>

#include "common/repeated.h"
#include "common/time.h"
#include "workflows/config_json.h"
#include "workflows/data_split.h"
#include "workflows/model_shape.h"
#include "workflows/placement.h"

namespace swarmflow::training {
namespace {

// These keep the state within one payload.
constexpr std::int64_t kMaxStepsBetweenCheckpoints = 4000;
constexpr int kMaxRecentLosses = 20'000;

constexpr std::int64_t kWarmUpSteps = 2;

bool IsMultiple(std::int64_t step, std::int64_t interval) { return interval > 0 && step % interval == 0; }

}  // namespace

Ledger::Ledger(v1::TrainingState run_state, Progress run_progress)
    : state(std::move(run_state)),
      progress(std::move(run_progress)),
      config(ParseConfig(nlohmann::json::parse(state.run().config()))),
      first_config_(config) {
  Reconfigure();
}

v1::StageKey Ledger::Key() const {
  v1::StageKey key;
  key.set_training_id(state.run().training_id());
  key.set_placement(state.placement());
  return key;
}

v1::WeightsId Ledger::Weights() const {
  v1::WeightsId weights;
  weights.set_lineage(state.lineage());
  weights.set_version(state.step());
  return weights;
}

Config Ledger::ConfigAt(std::int64_t step) const {
  std::map<std::string, std::string> settings;
  for (const v1::Amendment& amendment : state.amendments()) {
    if (amendment.step() <= step) settings[amendment.key()] = amendment.value();
  }
  Config amended = first_config_;
  for (const auto& [key, value] : settings) SetConfigKey(amended, key, value);
  return amended;
}

void Ledger::Reconfigure() {
  config = ConfigAt(state.step());
  progress.step = state.step();
  progress.steps = state.amendments().empty() ? config.steps : ConfigAt(INT64_MAX).steps;
  if (state.step() != config.steps) progress.weights_sha256.reset();
}

void Ledger::RecordPrepared(const v1::PrepareResult& prepared, TimePoint now) {
  *state.mutable_run() = prepared.run();
  state.set_placement(prepared.last_placement());
  state.mutable_journal()->set_log_part(prepared.last_log_part());
  state.set_step(StoredStep());
  state.set_furthest_step(state.step());
  state.set_evaluated_step(state.step());
  state.set_checkpoint_time_ms(ToMillis(now));
  Reconfigure();
}

std::int64_t Ledger::ValidationBatches() const { return DataSplit(config, state.run()).batches; }

std::int64_t Ledger::StoredStep() const {
  return state.checkpoints().empty() ? state.run().origin().step() : state.checkpoints().rbegin()->step();
}

bool Ledger::RollingBack() const {
  // Folders' names sort by step.
  const std::string beyond = std::format("step-{:08}", state.furthest_step() + 1);
  return state.has_checkpoint_owed() &&
         std::ranges::any_of(state.discarded_folders(),
                             [&](const std::string& folder) { return folder > beyond; });
}

bool Ledger::EvaluationDue() const {
  return ValidationBatches() > 0 && state.step() > state.evaluated_step() &&
         (state.step() == config.steps || IsMultiple(state.step(), config.eval.every_steps));
}

bool Ledger::CheckpointDue(TimePoint now, std::optional<std::int64_t> begun) const {
  if (state.has_checkpoint_owed() && state.step() >= state.checkpoint_owed() &&
      begun < state.checkpoint_owed())
    return true;
  const std::int64_t since = state.step() - begun.value_or(StoredStep());
  const double minutes = static_cast<double>(ToMillis(now) - state.checkpoint_time_ms()) / 60'000;
  const CheckpointConfig& every = config.checkpoint;
  return since > 0 && (state.step() == config.steps || IsMultiple(state.step(), every.every_steps) ||
                       (every.every_minutes > 0 && minutes >= every.every_minutes) ||
                       since >= kMaxStepsBetweenCheckpoints);
}

std::expected<void, std::string> Ledger::RecordStep(const Verdict& verdict, TimePoint now) {
  // Two recomputations agree, with an operator's resume between them, so it is the record that is wrong.
  if (state.has_disputed_loss() && state.disputed_loss() == verdict.loss) progress.reproducible = false;
  const std::int64_t behind = state.furthest_step() - state.step();
  if (behind == 0) {
    state.add_recent_losses(verdict.loss);
    KeepLast(*state.mutable_recent_losses(), kMaxRecentLosses);
    state.set_furthest_step(state.step() + 1);
    if (state.step() >= state.run().origin().step() + kWarmUpSteps)
      state.set_timed_tokens(state.timed_tokens() + config.TokensPerStep());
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
  state.mutable_decision()->set_placement(state.placement());
  state.set_decision_scheduled(false);
  state.set_step(state.step() + 1);
  state.set_failures(0);
  state.clear_evaluated_batches();
  state.clear_evaluated_loss_sum();
  journal.AddStep(
      state.step(),
      std::format(R"({{"step":{},"loss":{},"gradient_norm":{:.7g},"lr":{},"time_ms":{}}})", state.step(),
                  verdict.loss, verdict.gradient_norm, verdict.decision.learning_rate(), ToMillis(now)));
  chart.AddLoss(state.step(), verdict.loss);
  Reconfigure();
  progress.learning_rate = verdict.decision.learning_rate();
  progress.loss = verdict.loss;
  progress.gradient_norm = verdict.gradient_norm;
  progress.reconstruction_error = verdict.reconstruction_error;
  return {};
}

void Ledger::RecordEvaluation(const std::vector<double>& loss_sums, TimePoint now) {
  for (const double sum : loss_sums) state.set_evaluated_loss_sum(state.evaluated_loss_sum() + sum);
  state.set_evaluated_batches(state.evaluated_batches() + static_cast<std::uint32_t>(loss_sums.size()));
  const DataSplit split(config, state.run());
  if (state.evaluated_batches() < split.batches) return;

  const double loss = state.evaluated_loss_sum() / static_cast<double>(split.windows * split.context);
  progress.validation_loss = loss;
  journal.AddStep(
      state.step(),
      nlohmann::json{{"step", state.step()}, {"validation_loss", loss}, {"time_ms", ToMillis(now)}}.dump());
  chart.AddValidationLoss(state.step(), loss);
  state.set_evaluated_step(state.step());
  state.clear_evaluated_batches();
  state.clear_evaluated_loss_sum();
  if (config.checkpoint.keep_best && loss < (state.has_best() ? state.best().loss() : INFINITY)) {
    state.mutable_unsaved_best()->set_step(state.step());
    state.mutable_unsaved_best()->set_loss(loss);
    PromoteBest();
  }
}

void Ledger::PromoteBest() {
  if (!state.has_unsaved_best() || state.checkpoints().empty() || StoredStep() != state.unsaved_best().step())
    return;
  const std::string beaten = state.best().checkpoint().folder();
  if (!beaten.empty() &&
      !std::ranges::contains(state.checkpoints(), beaten, &v1::CheckpointReference::folder))
    state.add_deletable_folders(beaten);
  *state.mutable_best() = state.unsaved_best();
  *state.mutable_best()->mutable_checkpoint() = *state.checkpoints().rbegin();
  state.clear_unsaved_best();
  progress.best_step = state.best().step();
  progress.best_validation_loss = state.best().loss();
}

void Ledger::RecordPlan(v1::Plan plan) {
  *state.mutable_plan() = std::move(plan);
  const std::vector<std::string> kinds = KindsOf(state.plan());
  if (!state.layer_kinds().empty() && !std::ranges::equal(kinds, state.layer_kinds()))
    progress.reproducible = false;
  state.mutable_layer_kinds()->Assign(kinds.begin(), kinds.end());

  progress.stages.clear();
  for (int layer = 0; layer < LayerCount(config.model); ++layer) {
    std::vector<std::string> workers;
    bool begins_stage = false;
    for (const v1::StagePlan& stage : StagesOf(state.plan())) {
      if (Holds(stage, layer)) workers.push_back(stage.worker().name());
      begins_stage = begins_stage || std::cmp_equal(stage.first_layer(), layer);
    }
    if (begins_stage) progress.stages.push_back({.workers = std::move(workers)});
    progress.stages.back().layers.push_back(LayerName(config.model, layer));
  }
}

std::string Ledger::BeginCheckpoint(TimePoint now) {
  std::string folder = std::format("step-{:08}-p{}", state.step(), state.placement());
  Erase(*state.mutable_deletable_folders(), folder);
  if (!std::ranges::contains(state.discarded_folders(), folder)) state.add_discarded_folders(folder);
  state.set_checkpoint_owed(state.has_checkpoint_owed() ? std::max(state.checkpoint_owed(), state.step())
                                                        : state.step());
  state.set_checkpoint_time_ms(ToMillis(now));
  return folder;
}

void Ledger::RecordCheckpoint(const v1::SealResult& sealed) {
  const std::int64_t step = sealed.checkpoint().step();
  if (state.checkpoint_owed() <= step) state.clear_checkpoint_owed();
  if (state.has_best() && state.best().step() == step)
    *state.mutable_best()->mutable_checkpoint() = sealed.checkpoint();
  if (!state.checkpoints().empty() && StoredStep() == step) {
    state.add_discarded_folders(state.checkpoints().rbegin()->folder());
    state.mutable_checkpoints()->RemoveLast();
  }
  Erase(*state.mutable_discarded_folders(), sealed.checkpoint().folder());
  *state.add_checkpoints() = sealed.checkpoint();
  PromoteBest();
  for (int i = 0; i + config.checkpoint.keep < state.checkpoints_size(); ++i) {
    const std::string& folder = state.checkpoints(i).folder();
    if (folder != state.best().checkpoint().folder()) state.add_discarded_folders(folder);
  }
  state.mutable_deletable_folders()->MergeFrom(state.discarded_folders());
  state.clear_discarded_folders();
  KeepLast(*state.mutable_checkpoints(), config.checkpoint.keep);
  KeepLast(*state.mutable_recent_losses(), state.furthest_step() - state.checkpoints(0).step() + 1);
  progress.checkpoint_step = step;
  if (step == config.steps) progress.weights_sha256 = sealed.weights_sha256();
}

void Ledger::DiscardNewestCheckpoint() {
  if (state.has_best() && state.best().step() == StoredStep()) {
    state.clear_best();
    progress.best_step.reset();
    progress.best_validation_loss.reset();
  }
  state.add_discarded_folders(state.checkpoints().rbegin()->folder());
  state.mutable_checkpoints()->RemoveLast();
  if (state.checkpoints().empty() && state.has_best()) *state.add_checkpoints() = state.best().checkpoint();
  progress.checkpoint_step = state.checkpoints().empty() ? std::nullopt : std::optional(StoredStep());
}

void Ledger::GoBack() {
  state.set_placed(false);
  state.clear_decision();
  state.set_lineage(state.lineage() + 1);
  state.set_step(StoredStep());
  state.set_evaluated_step(std::min(state.evaluated_step(), state.step()));
  state.clear_evaluated_batches();
  state.clear_evaluated_loss_sum();
  state.clear_unsaved_best();
  progress.validation_loss = chart.ValidationLossAt(state.step());
  journal.ForgetStepsAfter(state.step());
  Reconfigure();
  const std::int64_t behind = state.furthest_step() - state.step() + 1;
  progress.loss = behind <= state.recent_losses_size()
                      ? std::optional(*(state.recent_losses().end() - behind))
                      : std::nullopt;
}

void Ledger::RollBackTo(std::int64_t step) {
  while (!state.checkpoints().empty() && StoredStep() > step) DiscardNewestCheckpoint();
  const std::int64_t kept =
      std::max<std::int64_t>(state.recent_losses_size() - (state.furthest_step() - step), 0);
  state.mutable_recent_losses()->Truncate(static_cast<int>(kept));
  state.set_furthest_step(step);
  for (v1::Amendment& amendment : *state.mutable_amendments())
    amendment.set_step(std::min(amendment.step(), step));
  state.clear_doubted_step();
  // So that the store's newest checkpoint is one of the new course.
  state.set_checkpoint_owed(step);
  GoBack();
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
