#include "activities/generate.h"

#include <algorithm>
#include <cmath>

#include "activities/arithmetic/host.h"
#include "activities/arithmetic/stage.h"
#include "activities/layer_loader.h"
#include "activities/storage/errors.h"
#include "workflows/model_shape.h"

namespace swarmflow::training {
namespace {

std::int64_t Sample(std::vector<float> logits, double temperature, double uniform) {
  logits.resize(std::min<std::size_t>(logits.size(), 256));  // Higher tokens are not bytes.
  const auto best = std::ranges::max_element(logits);
  if (temperature == 0) return best - logits.begin();
  std::vector<double> cumulative;
  cumulative.reserve(logits.size());
  double total = 0;
  for (const float logit : logits) cumulative.push_back(total += std::exp((logit - *best) / temperature));
  return std::min(std::ranges::upper_bound(cumulative, uniform * total) - cumulative.begin(),
                  std::ssize(logits) - 1);
}

}  // namespace

std::string Generate(const fs::path& checkpoint_folder, const Sampling& sampling) {
  const Checkpoint checkpoint(checkpoint_folder);
  const Config& config = checkpoint.GetConfig();
  UseThreads(static_cast<int>(config.threads));
  std::vector<std::shared_ptr<LayerState>> layers(LayerCount(config.model));
  for (int layer = 0; layer < std::ssize(layers); ++layer)
    layers[layer] = ReadLayer(config, checkpoint, layer, Device());
  const Stage model(config, 0, layers);

  std::vector<std::int64_t> window;
  // The model needs something to go on, and a line's end is the most neutral start.
  for (const char byte : sampling.prompt.empty() ? "\n" : sampling.prompt) {
    window.push_back(static_cast<unsigned char>(byte));
    if (window.back() >= config.model.vocab) {
      throw InputError("the prompt has byte value {}, and model.vocab is {}", window.back(),
                       config.model.vocab);
    }
  }
  const KeyedRandom random(sampling.seed, "generate");
  std::string text;
  for (std::int64_t i = 0; i < sampling.length; ++i) {
    if (std::ssize(window) > config.model.context)
      window.erase(window.begin(), window.end() - config.model.context);
    window.push_back(Sample(model.Predict(window), sampling.temperature, random.UniformAt(i)));
    text += static_cast<char>(window.back());
  }
  return text;
}

}  // namespace swarmflow::training
