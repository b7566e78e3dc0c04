#include "activities/worker/generate.h"

#include <algorithm>
#include <cmath>

#include "activities/data/run_data.h"
#include "activities/data/tokenizers/unicode.h"
#include "activities/stage/layer_loader.h"
#include "activities/storage/errors.h"

namespace swarmflow::training {
namespace {

TokenId Sample(std::span<const float> logits, const Sampling& sampling, double uniform) {
  auto ids =
      std::views::iota(TokenId{0}, static_cast<TokenId>(logits.size())) | std::ranges::to<std::vector>();
  if (sampling.top_k > 0 && sampling.top_k < std::ssize(ids)) {
    std::ranges::partial_sort(ids, ids.begin() + sampling.top_k, {},
                              [&](TokenId id) { return std::pair(-logits[id], id); });
    ids.resize(sampling.top_k);
  }
  const TokenId best = std::ranges::max(ids, {}, [&](TokenId id) { return logits[id]; });
  if (sampling.temperature == 0) return best;
  std::vector<double> cumulative;
  double total = 0;
  for (const TokenId id : ids)
    cumulative.push_back(total += std::exp((logits[id] - logits[best]) / sampling.temperature));
  return ids[std::min(std::ranges::upper_bound(cumulative, uniform * total) - cumulative.begin(),
                      std::ssize(ids) - 1)];
}

std::vector<std::int64_t> EncodePrompt(Tokenizer& tokenizer, const std::string& prompt, std::int64_t vocab) {
  if (!tokenizer.TakesAnyBytes() && Utf8Length(prompt) < prompt.size())
    throw InputError("the prompt is not UTF-8");
  std::vector<TokenId> ids;
  try {
    // The model needs something to go on, and the end of a text or of a line is the most neutral start.
    if (prompt.empty() && tokenizer.EndOfText()) return {*tokenizer.EndOfText()};
    tokenizer.Encode(prompt.empty() ? "\n" : prompt, ids);
  } catch (const UnknownText& unknown) {
    throw InputError("the model has no token for {:?}; give a prompt of characters that its data has",
                     unknown.bytes);
  }
  if (const TokenId highest = std::ranges::max(ids); highest >= vocab)
    throw InputError("the prompt has the token {}, and model.vocab is {}", highest, vocab);
  return {ids.begin(), ids.end()};
}

}  // namespace

std::unique_ptr<Stage> LoadModel(const Backend& backend, const Checkpoint& checkpoint) {
  const Config& config = checkpoint.GetConfig();
  backend.PrepareThread(config);
  std::vector<std::shared_ptr<LayerState>> layers;
  for (int layer = 0; layer < LayerCount(config.model); ++layer)
    layers.push_back(ReadLayer(backend, config, checkpoint, layer));
  return backend.MakeStage(config, 0, layers);
}

std::string Generate(const Backend& backend, const fs::path& checkpoint_folder, const Sampling& sampling) {
  const Checkpoint checkpoint(checkpoint_folder);
  const ModelConfig& config = checkpoint.GetConfig().model;
  const std::unique_ptr<Tokenizer> tokenizer =
      sampling.tokenizer.empty() ? RunTokenizer(checkpoint.GetConfig(), checkpoint_folder.parent_path())
                                 : Tokenizer::Read(sampling.tokenizer);
  if (!tokenizer)
    throw InputError(
        "the model was trained on ids without a tokenizer; give the tokenizer.json that made them with "
        "--tokenizer");
  std::vector<std::int64_t> window = EncodePrompt(*tokenizer, sampling.prompt, config.vocab);
  const std::unique_ptr<Stage> model = LoadModel(backend, checkpoint);

  const KeyedRandom random(sampling.seed, "generate");
  std::vector<TokenId> written;
  for (std::int64_t i = 0; i < sampling.length; ++i) {
    if (std::ssize(window) > config.context) window.erase(window.begin(), window.end() - config.context);
    std::vector<float> logits = model->Predict(window);
    logits.resize(std::min(config.vocab, tokenizer->Size()));  // Higher ids have no text.
    const TokenId id = Sample(logits, sampling, random.UniformAt(i));
    if (id == tokenizer->EndOfText()) break;
    written.push_back(id);
    window.push_back(id);
  }
  return tokenizer->Decode(written);
}

}  // namespace swarmflow::training
