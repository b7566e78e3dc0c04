#include "activities/worker/evaluate.h"

#include <future>

#include "activities/data/corpus.h"
#include "activities/data/run_data.h"
#include "activities/stage/layer_loader.h"
#include "activities/worker/generate.h"
#include "activities/worker/machine.h"
#include "activities/worker/preparation.h"
#include "common/log.h"

namespace swarmflow::training {
namespace {

std::unique_ptr<Stage> LoadPretrained(const Backend& backend, Config config) {
  // A frozen model needs no room for moments, and an adapter that has not been trained changes nothing.
  if (config.model.IsLlama() || config.model.type == "gpt2")
    config.lora = {.rank = 1, .targets = {"attn.out"}, .base_precision = config.lora.base_precision};
  v1::RunIdentity run;
  PrepareWeights(config, DescribeModel(backend, config), nullptr, run);
  InitialWeights initial(config, run);
  backend.PrepareThread(config);
  std::vector<std::shared_ptr<LayerState>> layers;
  layers.reserve(LayerCount(config.model));
  for (int layer = 0; layer < LayerCount(config.model); ++layer)
    layers.push_back(BeginLayer(backend, config, initial, layer));
  return backend.MakeStage(config, 0, layers);
}

}  // namespace

MeanLoss EvaluateModel(const Backend& backend, Config config, const fs::path& checkpoint_folder) {
  Config for_data = config;
  for_data.data.validation_fraction = 0;
  for_data.data.validation_path.clear();
  for_data.data.packing =
      config.data.packing.value_or(false);  // So that text is cut into rows, and none is left over.
  if (!checkpoint_folder.empty()) for_data.model.init_weights.clear();
  v1::RunIdentity run;
  for (const std::string& warning : RunData(for_data).Prepare(run).Warnings()) Log().warn("{}", warning);
  *run.mutable_validation() = run.tokens();
  Corpus corpus(for_data, run);
  const DataSplit split(for_data, run);

  const std::unique_ptr<Stage> model = checkpoint_folder.empty()
                                           ? LoadPretrained(backend, config)
                                           : LoadModel(backend, config, Checkpoint(checkpoint_folder));
  backend.UseCores(UsableCores());
  std::vector<double> sums(split.batches);
  std::atomic<std::int64_t> next = 0;
  std::vector<std::future<void>> threads(
      std::clamp<std::int64_t>(UsableCores() / config.threads, 1, split.batches));
  for (std::future<void>& thread : threads) {
    thread = std::async(std::launch::async, [&] {
      backend.PrepareThread(config);
      for (std::int64_t batch = next++; batch < split.batches; batch = next++)
        sums[batch] = model->Evaluate(corpus.ValidationBatch(batch), {}).loss_sum;
    });
  }
  for (std::future<void>& thread : threads) thread.get();
  return {std::ranges::fold_left(sums, 0.0, std::plus()) / static_cast<double>(split.held_out_targets),
          split.held_out_targets};
}

}  // namespace swarmflow::training
