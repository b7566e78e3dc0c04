#include "activities/backends/libtorch/models/model_shape.h"
#include "activities/client/training_client.h"
#include "activities/data/run_data.h"
#include "cli/commands.h"
#include "cli/output/data_progress.h"
#include "common/text.h"
#include "training_sdk/data_split.h"

namespace swarmflow::cli {

void PrintRunSizes(const Globals& globals, const training::Config& config) {
  training::CheckInputs({config});
  v1::RunIdentity run;
  {
    DataProgress progress;
    training::RunData(config, {}, nullptr, [&](std::int64_t done, std::int64_t total) {
      progress.Show(done, total);
    }).Measure(run);
  }
  if (config.model.IsCustom())
    Tell("only its workers know a custom model, so these are the sizes of a GPT-2 with the same keys");
  const training::DataSplit split(config, run);
  const std::int64_t parameters = training::ParameterCount(config.model);
  const std::uint64_t checkpoint_bytes = 3 * sizeof(float) * parameters;

  OrderedJson layers = OrderedJson::array();
  Rows rows = {{"LAYER", "PARAMETERS", "MEMORY", "ACTIVATIONS OF A MICROBATCH"}};
  for (int layer = 0; layer < training::LayerCount(config.model); ++layer) {
    const std::string name = training::LayerName(config.model, layer);
    const std::int64_t count = training::ParameterCount(config.model, layer);
    layers.push_back({{"name", name},
                      {"parameters", count},
                      {"memory_bytes", StateBytes(config, layer)},
                      {"activation_bytes", ActivationBytes(config, layer)}});
    rows.push_back({name, FormatCount(count), FormatBytes(StateBytes(config, layer)),
                    FormatBytes(ActivationBytes(config, layer))});
  }
  rows.push_back({""});
  rows.push_back({"parameters", FormatCount(parameters)});
  rows.push_back({"checkpoint", std::format("{}, and up to {} are kept", FormatBytes(checkpoint_bytes),
                                            config.checkpoint.NewestKept() + config.checkpoint.OlderKept() +
                                                (config.checkpoint.keep_best ? 1 : 0))});
  rows.push_back({"data", std::format("{} tokens to train on, {} held out", FormatCount(split.training),
                                      FormatCount(split.held_out))});
  rows.push_back({"steps", std::format("{}, of {} tokens each", FormatCount(config.steps),
                                       FormatCount(config.TokensPerStep()))});
  globals.Print({{"parameters", parameters},
                 {"checkpoint_bytes", checkpoint_bytes},
                 {"training_tokens", split.training},
                 {"held_out_tokens", split.held_out},
                 {"tokens_per_step", config.TokensPerStep()},
                 {"layers", layers}},
                rows);
}

}  // namespace swarmflow::cli
