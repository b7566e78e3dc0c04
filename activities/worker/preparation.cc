#include "activities/worker/preparation.h"

#include "activities/data/weights_record.h"
#include "activities/formats/huggingface/import.h"
#include "activities/storage/digest.h"
#include "activities/storage/errors.h"
#include "activities/storage/initial_weights.h"
#include "activities/storage/run_folder.h"
#include "training_sdk/config_json.h"
#include "training_sdk/data_split.h"
#include "training_sdk/schedule.h"

namespace swarmflow::training {

void PrepareWeights(const Config& config, const Manifest& model, const PathCheck& check,
                    v1::RunIdentity& run) {
  const fs::path own = ConvertedWeights(config.checkpoint.dir);
  const auto write_own = [&](const auto& produce) {
    const std::unique_ptr<Upload> out = StoreOf(own).Create(own);
    produce([&](std::string_view bytes) { out->Append(bytes); });
    out->Commit();
  };
  const fs::path given = config.model.init_weights;
  if (run.has_origin()) {
    const Checkpoint origin = OpenOrigin(run.origin().folder(), config);
    run.mutable_origin()->set_step(origin.Step());
    run.mutable_origin()->set_manifest_sha256(origin.ManifestSha256());
    if (!config.lora.On()) return;
    const fs::path theirs = ConvertedWeights(origin.Folder().parent_path());
    if (check) check(theirs);
    const std::shared_ptr<Ranges> base = InitialWeights(origin).Open();
    if (theirs != own) write_own([&](const auto& write) { ScanRange(*base, 0, base->Size(), write); });
  } else if (given.empty()) {
    return;
  } else {
    if (!IsHubUrl(given) && !IsFolder(given)) ExpectRecordedModel(config.model, check);
    if (!NeedsConversion(config)) {
      *run.mutable_init_weights() = FingerprintOf(given, *OpenInitialWeights(given, model.Parameters()).file);
      return;
    }
    write_own([&](const auto& write) { ConvertWeights(config, write, check); });
  }
  run.set_init_weights_file(own);
  *run.mutable_init_weights() = FingerprintOf(own, *StoreOf(own).OpenRanges(own));
}

void SettleSchedule(Config config, v1::RunIdentity& run) {
  const nlohmann::json before = ConfigToJson(config);
  const std::int64_t first = run.origin().step();
  if (config.epochs > 0) {
    config.steps = run.first_epoch_step() + (config.epochs * DataSplit(config, run).steps_per_epoch);
    config.optimizer.start_step = run.first_epoch_step();
    if (run.first_epoch_step() == first) config.optimizer.ramp_lr = 0;
    if (config.steps <= first)
      throw InputError("{} has made its {} epochs; ask for more with --set epochs=N", run.origin().folder(),
                       config.epochs);
    if (config.steps > 1'000'000'000)
      throw InputError("{} epochs take over 1,000,000,000 steps; lower epochs", config.epochs);
  }
  if (config.islands.On() && config.epochs > 0 && config.steps - first < 2) {
    if (!run.has_origin())
      throw InputError("an epoch has one step, and islands need two to be averaged; raise epochs");
    ExpectStepsToAverage(Checkpoint(run.origin().folder()), config);
  }
  if (run.has_origin()) {
    if (const double rate = RampStart(Checkpoint(run.origin().folder()).GetConfig(), config, first);
        rate > 0) {
      config.optimizer.ramp_step = first;
      config.optimizer.ramp_lr = rate;
    }
  }
  if (const nlohmann::json after = ConfigToJson(config); after != before) run.set_config(after.dump());
}

}  // namespace swarmflow::training
