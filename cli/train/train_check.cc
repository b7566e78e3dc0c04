#include "activities/client/training_client.h"
#include "activities/data/run_data.h"
#include "cli/commands.h"
#include "cli/output/data_progress.h"
#include "common/text.h"
#include "training_sdk/data_split.h"
#include "training_sdk/layer_costs.h"

namespace swarmflow::cli {

void PrintRunSizes(const Globals& globals, const training::Config& config, const fs::path& worker) {
  training::CheckInputs({config});
  v1::RunIdentity run;
  {
    DataProgress progress;
    training::RunData(config, {}, nullptr, [&](std::int64_t done, std::int64_t total) {
      progress.Show(done, total);
    }).Measure(run);
  }
  const bool known = !config.model.IsCustom() || !worker.empty();
  if (!known)
    Tell("only its own worker knows a custom model, so give --worker PROGRAM to see the model's sizes");
  const training::Manifest model = known ? training::AskForManifest(config, worker) : training::Manifest();
  const training::DataSplit split(config, run);
  const std::int64_t parameters = model.ParameterCount();
  const std::uint64_t checkpoint_bytes = 3 * sizeof(float) * parameters;

  OrderedJson layers = OrderedJson::array();
  Rows rows = {{"LAYER", "PARAMETERS", "MEMORY", "ACTIVATIONS OF A MICROBATCH"}};
  for (int layer = 0; layer < std::ssize(model.layers); ++layer) {
    const training::LayerManifest& described = model.layers[layer];
    const std::string name = training::LayerName(config.model, layer);
    const std::int64_t count = described.ParameterCount();
    layers.push_back({{"name", name},
                      {"parameters", count},
                      {"memory_bytes", StateBytes(config, described)},
                      {"activation_bytes", ActivationBytes(config, described)}});
    rows.push_back({name, FormatCount(count), FormatBytes(StateBytes(config, described)),
                    FormatBytes(ActivationBytes(config, described))});
  }
  rows.push_back({""});
  rows.push_back({"parameters", FormatCount(parameters)});
  rows.push_back({"checkpoint", std::format("{}, and up to {} are kept", FormatBytes(checkpoint_bytes),
                                            config.checkpoint.NewestKept() + config.checkpoint.OlderKept() +
                                                (config.checkpoint.keep_best ? 1 : 0))});
  if (!known) rows.clear();
  rows.push_back({"data", std::format("{} tokens to train on, {} held out", FormatCount(split.training),
                                      FormatCount(split.held_out))});
  rows.push_back({"steps", std::format("{}, of {} tokens each", FormatCount(config.steps),
                                       FormatCount(config.TokensPerStep()))});
  globals.Print({{"parameters", known ? OrderedJson(parameters) : OrderedJson()},
                 {"checkpoint_bytes", known ? OrderedJson(checkpoint_bytes) : OrderedJson()},
                 {"training_tokens", split.training},
                 {"held_out_tokens", split.held_out},
                 {"tokens_per_step", config.TokensPerStep()},
                 {"layers", layers}},
                rows);
}

}  // namespace swarmflow::cli
