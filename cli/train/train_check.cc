#include "activities/client/training_client.h"
#include "activities/data/run_data.h"
#include "cli/commands.h"
#include "cli/output/data_progress.h"
#include "common/text.h"
#include "training_sdk/config_warnings.h"
#include "training_sdk/data_split.h"
#include "training_sdk/layer_costs.h"

namespace swarmflow::cli {
namespace {

OrderedJson AddPlan(Rows& rows, const std::string& title, const training::Config& config,
                    const training::Manifest& model, const WorkerSize& size) {
  const std::optional<WorkerCount> count = FewestWorkers(config, model, size);
  if (!count) {
    rows.push_back({title, std::format("none will do: a layer needs more than the {} that each offers; use "
                                       "larger ones, or a smaller batch or model.context",
                                       FormatBytes(size.memory_bytes))});
    return nullptr;
  }
  rows.push_back({title, std::format("{}, with {}{} in use of the {} that each offers{}", count->workers,
                                     count->workers > 1 ? "at most " : "", FormatBytes(count->memory_bytes),
                                     FormatBytes(size.memory_bytes),
                                     count->recomputes ? ", recomputing activations" : "")});
  return {{"workers", count->workers},
          {"memory_bytes", count->memory_bytes},
          {"snapshot_bytes", count->snapshot_bytes},
          {"recomputes", count->recomputes}};
}

// The plan as configured, and for a run that trains all weights what LoRA would need.
OrderedJson AddPlans(Rows& rows, training::Config config, const training::Manifest& model,
                     const fs::path& worker, const WorkerSize& size) {
  constexpr int kUsualRank = 16;
  const std::string title = std::string(size.hardware == training::Hardware::kCpu ? "workers" : "devices") +
                            (config.islands.On() ? " for each island" : "");
  OrderedJson plans = {{"plan", AddPlan(rows, title, config, model, size)}};
  if (config.lora.On() || config.model.IsCustom() || config.model.IsReversible()) return plans;
  config.lora = {.rank = kUsualRank, .base_precision = config.precision};
  if (config.model.init_weights.empty()) config.model.init_weights = "/";  // It is not read.
  plans["lora_plan"] = AddPlan(rows, std::format("  with lora.rank={}", kUsualRank), config,
                               training::AskForManifest(config, worker), size);
  return plans;
}

}  // namespace

void PrintRunSizes(const Globals& globals, const training::Config& config, const fs::path& worker,
                   const std::optional<WorkerSize>& size) {
  const training::Hardware hardware = size.value_or(WorkerSize()).hardware;
  training::CheckInputs({config});
  v1::RunIdentity run;
  training::DataCounts counts;
  {
    DataProgress progress;
    counts = training::RunData(config, {}, nullptr, [&](std::int64_t done, std::int64_t total) {
               progress.Show(done, total);
             }).Measure(run);
  }
  for (const std::string& warning : counts.Warnings()) Tell("warning: " + warning);
  const bool known = !config.model.IsCustom() || !worker.empty();
  if (!known)
    Tell("only its own worker knows a custom model, so give --worker PROGRAM to see the model's sizes");
  const training::Manifest model = known ? training::AskForManifest(config, worker) : training::Manifest();
  const training::DataSplit split(config, run);
  const std::int64_t parameters = model.ParameterCount();
  const std::uint64_t checkpoint_bytes = training::CheckpointBytes(config, parameters);

  std::int64_t frozen = 0;
  const std::int64_t steps = config.epochs > 0 ? config.epochs * split.steps_per_epoch : config.steps;
  training::Config settled = config;
  settled.steps = steps;
  for (const std::string& warning : training::ConfigWarnings(settled)) Tell("warning: " + warning);
  const double passes = split.samples > 0
                            ? static_cast<double>(steps) / static_cast<double>(split.steps_per_epoch)
                            : static_cast<double>(steps) * static_cast<double>(split.tokens_per_step) /
                                  static_cast<double>(split.training);

  OrderedJson layers = OrderedJson::array();
  Rows rows = {{"LAYER", "PARAMETERS", "MEMORY", "ACTIVATIONS OF A MICROBATCH"}};
  for (int layer = 0; layer < std::ssize(model.layers); ++layer) {
    const training::LayerManifest& described = model.layers[layer];
    const std::string name = training::LayerName(config.model, layer);
    const std::int64_t count = described.ParameterCount();
    const std::uint64_t bytes = StateBytes(config, described, hardware) +
                                (hardware == training::Hardware::kCpu ? OuterBytes(config, described) : 0);
    // A tied head's frozen map is a copy of the embedding.
    frozen += described.FrozenCount() - (name == "head" && config.lora.On() && config.model.Tied()
                                             ? config.model.vocab * config.model.width
                                             : 0);
    layers.push_back({{"name", name},
                      {"parameters", count},
                      {"memory_bytes", bytes},
                      {"activation_bytes", ActivationBytes(config, described, hardware)}});
    rows.push_back({name, FormatCount(count), FormatBytes(bytes),
                    FormatBytes(ActivationBytes(config, described, hardware))});
  }
  rows.push_back({""});
  rows.push_back(
      {"parameters", FormatCount(parameters) +
                         (frozen > 0 ? std::format(" to train, and {} frozen", FormatCount(frozen)) : "")});
  rows.push_back({"checkpoint", std::format("{}, and up to {} are kept", FormatBytes(checkpoint_bytes),
                                            config.checkpoint.NewestKept() + config.checkpoint.OlderKept() +
                                                (config.checkpoint.keep_best ? 1 : 0))});
  const OrderedJson plans =
      size && known ? AddPlans(rows, config, model, worker, *size) : OrderedJson::object();
  if (!known) rows.clear();
  rows.push_back({"data", std::format("{} tokens to train on, {} held out", FormatCount(split.training),
                                      FormatCount(split.held_out))});
  if (split.samples > 0)
    rows.push_back({"rows", std::format("{} to train on, with {} targets", FormatCount(split.samples),
                                        FormatCount(static_cast<std::int64_t>(run.tokens().targets())))});
  rows.push_back(
      {"steps", std::format("{}, of {}{} tokens each", FormatCount(steps), split.samples > 0 ? "about " : "",
                            FormatCount(split.tokens_per_step))});
  if (config.islands.On())
    rows.push_back(
        {"islands",
         std::format(
             "{}, each with a batch of its own and the memory above; every layer syncs once in {} steps",
             config.islands.count, FormatCount(config.islands.sync_every))});
  rows.push_back({"passes", std::format("{:.3g} over the data", passes)});
  rows.push_back({"learning rate", std::format("{}", config.optimizer.lr)});
  OrderedJson result = {{"parameters", known ? OrderedJson(parameters) : OrderedJson()},
                        {"checkpoint_bytes", known ? OrderedJson(checkpoint_bytes) : OrderedJson()},
                        {"training_tokens", split.training},
                        {"held_out_tokens", split.held_out},
                        {"tokens_per_step", split.tokens_per_step},
                        {"steps", steps},
                        {"passes", passes},
                        {"frozen_parameters", frozen},
                        {"layers", layers}};
  result.update(plans);
  globals.Print(result, rows);
}

}  // namespace swarmflow::cli
