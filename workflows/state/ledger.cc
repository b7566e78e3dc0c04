#include "workflows/state/ledger.h"

#include <algorithm>
#include <format>

#include "activities/backends/libtorch/models/model_shape.h"
#include "common/repeated.h"
#include "common/time.h"
#include "training_sdk/config_json.h"
#include "training_sdk/data_split.h"
#include "workflows/placement/planner.h"

namespace swarmflow::training {
namespace {

constexpr std::int64_t kMaxStepsBetweenCheckpoints = 4000;
// It keeps the state within one payload.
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
  for (const v1::ConfigOverride& amendment : state.amendments()) {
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
  for (const v1::CheckpointReference& checkpoint : prepared.adopted())
    checkpoints.Add(checkpoint, std::nullopt);
  for (const auto& [step, loss] : prepared.validation_losses()) checkpoints.SetValidationLoss(step, loss);
  ShowCheckpoints();
  state.set_step(StoredStep());
  state.set_furthest_step(state.step());
  state.set_evaluated_step(state.step());
  state.set_checkpoint_time_ms(ToMillis(now));
  Reconfigure();
}

std::int64_t Ledger::ValidationBatches() const { return DataSplit(config, state.run()).batches; }

std::int64_t Ledger::StoredStep() const {
  return Stored() == nullptr ? state.run().origin().step() : Stored()->step();
}

std::optional<double> Ledger::ValidationLoss() const {
  return state.has_validation_loss() ? std::optional(state.validation_loss()) : std::nullopt;
}

bool Ledger::MustSave() const {
  const v1::KeptCheckpoint* best = checkpoints.Best(StepLimit());
  const bool is_best = config.checkpoint.keep_best && state.has_validation_loss() && HasUnsavedSteps() &&
                       state.validation_loss() < (best == nullptr ? INFINITY : best->validation_loss());
  return is_best || state.step() == config.steps || state.step() == StepLimit();
}

bool Ledger::EvaluationDue() const {
  return ValidationBatches() > 0 && state.step() > state.evaluated_step() &&
         (state.step() == config.steps || IsMultiple(state.step(), config.eval.every_steps));
}

bool Ledger::CheckpointDue(TimePoint now, std::optional<std::int64_t> begun, Duration longest_gap) const {
  if (state.has_checkpoint_owed() && state.step() >= state.checkpoint_owed() &&
      begun < state.checkpoint_owed())
    return true;
  const std::int64_t since = state.step() - begun.value_or(StoredStep());
  const double minutes = static_cast<double>(ToMillis(now) - state.checkpoint_time_ms()) / 60'000;
  const CheckpointConfig& every = config.checkpoint;
  return since > 0 && (state.step() == config.steps || IsMultiple(state.step(), every.every_steps) ||
                       (every.every_minutes > 0 && minutes >= every.every_minutes) ||
                       since >= kMaxStepsBetweenCheckpoints ||
                       now - FromMillis(state.checkpoint_time_ms()) >= longest_gap);
}

std::expected<void, std::string> Ledger::RecordStep(const StepDecision& decided, TimePoint now) {
  // Two recomputations agree, with an operator's resume between them, so it is the record that is wrong.
  if (state.has_disputed_loss() && state.disputed_loss() == decided.loss) progress.reproducible = false;
  const std::int64_t behind = state.furthest_step() - state.step();
  if (behind == 0) {
    state.add_recent_losses(decided.loss);
    KeepLast(*state.mutable_recent_losses(), kMaxRecentLosses);
    state.set_furthest_step(state.step() + 1);
    if (state.step() >= state.run().origin().step() + kWarmUpSteps)
      state.set_timed_tokens(state.timed_tokens() + config.TokensPerStep());
  } else {
    if (behind <= state.recent_losses_size() && *(state.recent_losses().end() - behind) != decided.loss) {
      double& recorded = *(state.mutable_recent_losses()->end() - behind);
      if (progress.reproducible) {
        state.set_disputed_loss(decided.loss);
        return std::unexpected(
            std::format("step {} was computed again with a loss of {}, and had {} before; a worker's "
                        "hardware or copy of the data may be faulty, so replace it",
                        state.step() + 1, decided.loss, recorded));
      }
      recorded = decided.loss;
      if (!RollingBack()) journal.EndAt(state.step());
    }
    ++progress.steps_recomputed;
  }

  *state.mutable_decision() = decided.decision;
  state.mutable_decision()->set_placement(state.placement());
  state.set_decision_scheduled(false);
  state.set_step(state.step() + 1);
  state.set_failures(0);
  state.clear_evaluated_batches();
  state.clear_evaluated_loss_sum();
  state.clear_validation_loss();
  if (journal.AddStep(now, state.step(), decided.loss, decided.gradient_norm,
                      decided.decision.learning_rate()))
    chart.AddLoss(state.step(), decided.loss);
  Reconfigure();
  progress.learning_rate = decided.decision.learning_rate();
  progress.loss = decided.loss;
  progress.gradient_norm = decided.gradient_norm;
  progress.reconstruction_error = decided.reconstruction_error;
  return {};
}

void Ledger::RecordEvaluation(const std::vector<double>& loss_sums, TimePoint now) {
  for (const double sum : loss_sums) state.set_evaluated_loss_sum(state.evaluated_loss_sum() + sum);
  state.set_evaluated_batches(state.evaluated_batches() + static_cast<std::uint32_t>(loss_sums.size()));
  const DataSplit split(config, state.run());
  if (state.evaluated_batches() < split.batches) return;

  RecordValidationLoss(state.evaluated_loss_sum() / static_cast<double>(split.windows * split.context), now);
}

void Ledger::RecordValidationLoss(double loss, TimePoint now) {
  progress.validation_loss = loss;
  if (journal.AddValidation(now, state.step(), loss)) chart.AddValidationLoss(state.step(), loss);
  state.set_validation_loss(loss);
  state.set_evaluated_step(state.step());
  state.clear_evaluated_batches();
  state.clear_evaluated_loss_sum();
  checkpoints.SetValidationLoss(state.step(), loss);
  Prune();
  ShowCheckpoints();
}

void Ledger::Prune() {
  // The operator has been told which checkpoint the rollback starts from.
  if (state.has_rollback_asked()) return;
  // The steps before the origin had another configuration, so they cannot be made again.
  checkpoints.Prune(
      config.checkpoint, StepLimit(),
      state.run().adopt_checkpoints() ? std::optional(state.run().origin().step()) : std::nullopt);
}

void Ledger::ShowCheckpoints() {
  progress.checkpoint_step = Stored() == nullptr ? std::nullopt : std::optional(StoredStep());
  const v1::KeptCheckpoint* best = config.checkpoint.keep_best ? checkpoints.Best(StepLimit()) : nullptr;
  progress.best_step = best == nullptr ? std::nullopt : std::optional(best->reference().step());
  progress.best_validation_loss = best == nullptr ? std::nullopt : std::optional(best->validation_loss());
  progress.rolling_back_to = RollingBack() ? std::optional(state.rollback_target()) : std::nullopt;
}

void Ledger::Relocate(const v1::Relocation& relocation) {
  const Config moved = ParseConfig(nlohmann::json::parse(relocation.config()));
  v1::RunIdentity& run = *state.mutable_run();
  const auto follow = [&](std::string& path) {
    if (path.starts_with(first_config_.checkpoint.dir + '/'))
      path.replace(0, first_config_.checkpoint.dir.size(), moved.checkpoint.dir);
    if (path == first_config_.data.path) path = moved.data.path;
    if (path == first_config_.data.validation_path) path = moved.data.validation_path;
  };
  // A file that has moved with the run stays the one that its fingerprint is of.
  const auto replaces = [&](const v1::TokenFile& own, const v1::TokenFile& copy) {
    return !copy.path().empty() && copy.count() == own.count() &&
           !own.path().starts_with(first_config_.checkpoint.dir + '/');
  };
  if (replaces(run.tokens(), relocation.tokens())) *run.mutable_tokens() = relocation.tokens();
  if (replaces(run.validation(), relocation.validation()))
    *run.mutable_validation() = relocation.validation();
  if (run.has_tokens()) follow(*run.mutable_tokens()->mutable_path());
  if (run.has_validation()) follow(*run.mutable_validation()->mutable_path());
  if (run.has_origin()) follow(*run.mutable_origin()->mutable_folder());
  if (!run.init_weights_file().empty()) follow(*run.mutable_init_weights_file());
  for (const auto& [own, theirs] : std::views::zip(PathsOf(first_config_), PathsOf(moved))) *own = *theirs;
  run.set_config(ConfigToJson(first_config_).dump());
  state.set_placed(false);
  Reconfigure();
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
  checkpoints.Begin(folder);
  state.set_checkpoint_owed(state.has_checkpoint_owed() ? std::max(state.checkpoint_owed(), state.step())
                                                        : state.step());
  state.set_checkpoint_time_ms(ToMillis(now));
  return folder;
}

void Ledger::RecordCheckpoint(const v1::CommitCheckpointResult& committed,
                              std::optional<double> validation_loss) {
  const std::int64_t step = committed.checkpoint().step();
  if (state.checkpoint_owed() <= step) state.clear_checkpoint_owed();
  state.set_saved_time_ms(state.checkpoint_time_ms());
  checkpoints.Add(committed.checkpoint(), step == state.step() ? ValidationLoss() : validation_loss);
  if (step == StepLimit() && !state.has_rollback_asked()) {
    GiveUpStepsAfter(step);
    for (; state.skips_after_rollback() > 0; state.set_skips_after_rollback(state.skips_after_rollback() - 1))
      state.add_skipped_steps(step);
  }
  Prune();
  KeepLast(*state.mutable_recent_losses(),
           state.furthest_step() - checkpoints.Whole(INT64_MAX).back().step() + 1);
  ShowCheckpoints();
  if (step == config.steps) progress.weights_sha256 = committed.weights_sha256();
}

void Ledger::GoBack() {
  state.set_placed(false);
  state.clear_decision();
  state.set_lineage(state.lineage() + 1);
  state.set_step(StoredStep());
  state.set_evaluated_step(std::min(state.evaluated_step(), state.step()));
  state.clear_evaluated_batches();
  state.clear_evaluated_loss_sum();
  state.clear_validation_loss();
  progress.validation_loss = chart.ValidationLossAt(state.step());
  ShowCheckpoints();
  Reconfigure();
  const std::int64_t behind = state.furthest_step() - state.step() + 1;
  progress.loss = behind <= state.recent_losses_size()
                      ? std::optional(*(state.recent_losses().end() - behind))
                      : std::nullopt;
}

void Ledger::BeginRollback(std::int64_t step) {
  state.set_rollback_target(step);
  state.set_checkpoint_owed(step);
  state.clear_doubted_step();
  state.clear_failed_reader();
  GoBack();
}

void Ledger::GiveUpStepsAfter(std::int64_t step) {
  checkpoints.DropAfter(step);
  journal.EndAt(step);
  chart.EndAt(step);
  const std::int64_t kept =
      std::max<std::int64_t>(state.recent_losses_size() - (state.furthest_step() - step), 0);
  state.mutable_recent_losses()->Truncate(static_cast<int>(kept));
  state.set_furthest_step(step);
  for (v1::ConfigOverride& amendment : *state.mutable_amendments())
    amendment.set_step(std::min(amendment.step(), step));
  state.clear_rollback_target();
  progress.validation_loss = chart.ValidationLossAt(step);
  Reconfigure();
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
