#include "swarmflow/training/progress.h"

#include "training_sdk/json_fields.h"

namespace swarmflow::training {

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage)
void to_json(nlohmann::json& json, const Progress::Stage& stage) {
  json = {{"layers", stage.layers}, {"workers", stage.workers}};
  if (stage.island) json.update({{"island", *stage.island}, {"zone", stage.zone}});
}

void from_json(const nlohmann::json& json, Progress::Stage& stage) {
  stage = {.layers = json.at("layers"), .workers = json.at("workers"), .zone = json.value("zone", "")};
  if (json.contains("island")) stage.island = json["island"].get<std::int64_t>();
}
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Progress::Excluded, worker, reason)

namespace {

void VisitProgress(auto& progress, auto field) {
  field("id", progress.id);
  field("status", progress.status);
  field("step", progress.step);
  field("steps", progress.steps);
  field("loss", progress.loss);
  field("validation_loss", progress.validation_loss);
  field("tokens_per_second", progress.tokens_per_second);
  field("steps_recomputed", progress.steps_recomputed);
  field("checkpoint_step", progress.checkpoint_step);
  field("weights_sha256", progress.weights_sha256);
  field("stages", progress.stages);
  field("gradient_norm", progress.gradient_norm);
  field("reconstruction_error", progress.reconstruction_error);
  field("seconds_left", progress.seconds_left);
  field("recoveries", progress.recoveries);
  field("pauses", progress.pauses);
  field("last_recovery", progress.last_recovery);
  field("reproducible", progress.reproducible);
  field("message", progress.message);
  field("retrying", progress.retrying);
  field("learning_rate", progress.learning_rate);
  field("settings", progress.settings);
  field("excluded", progress.excluded);
  field("best_step", progress.best_step);
  field("best_validation_loss", progress.best_validation_loss);
  field("rolling_back_to", progress.rolling_back_to);
  field("warnings", progress.warnings);
  field("missing_replicas", progress.missing_replicas);
}

}  // namespace

void to_json(nlohmann::json& json, const Progress& progress) { VisitProgress(progress, FieldWriter{json}); }
void from_json(const nlohmann::json& json, Progress& progress) { VisitProgress(progress, FieldReader{json}); }

}  // namespace swarmflow::training
