#include <bit>

#include "activities/storage/corpus.h"
#include "cli/commands.h"
#include "common/text.h"
#include "training_sdk/training_client.h"
#include "workflows/model_shape.h"

namespace swarmflow::cli {
namespace {

using training::Config;

constexpr double kFloatBytes = 4;

// Weights, two moments, the partial sums of the gradient tree and one microbatch's gradient.
std::uint64_t StateBytes(const Config& config, int layer) {
  const int partial_sums = std::bit_width(static_cast<std::uint64_t>(training::LaneCount(config.batch)));
  return training::ParameterCount(config.model, layer) * sizeof(float) * (4 + partial_sums);
}

// What autograd holds for one microbatch. An inverted layer holds it only while it goes backward.
std::uint64_t ActivationBytes(const Config& config, int layer) {
  const training::ModelConfig& model = config.model;
  std::int64_t per_token =
      (4 * model.width) + (4 * model.heads * model.head_size) + (model.widening * model.width);
  if (layer == 0) per_token = model.width;
  if (layer > model.layers) per_token = 2 * (model.width + model.vocab);
  return static_cast<std::uint64_t>(kFloatBytes * static_cast<double>(per_token) *
                                    static_cast<double>(config.batch.microbatch_size * model.context));
}

}  // namespace

void PrintRunSizes(const Globals& globals, const Config& config) {
  CheckInputs(config);
  const training::DataSplit split = training::Corpus(config).Split();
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
  rows.push_back({"checkpoint",
                  std::format("{}, and {} are kept", FormatBytes(checkpoint_bytes), config.checkpoint.keep)});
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
