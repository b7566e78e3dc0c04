#include "activities/worker/generate.h"

#include <algorithm>
#include <cmath>

#include "activities/data/data_program.h"
#include "activities/data/run_data.h"
#include "activities/data/tokenizers/unicode.h"
#include "activities/stage/layer_loader.h"
#include "activities/storage/errors.h"
#include "activities/worker/machine.h"
#include "common/log.h"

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
  if (sampling.top_p < 1) std::ranges::sort(ids, {}, [&](TokenId id) { return std::pair(-logits[id], id); });
  const TokenId best = std::ranges::max(ids, {}, [&](TokenId id) { return logits[id]; });
  if (sampling.temperature == 0) return best;
  std::vector<double> cumulative;
  double total = 0;
  for (const TokenId id : ids)
    cumulative.push_back(total += std::exp((logits[id] - logits[best]) / sampling.temperature));
  // The fewest of the likeliest tokens that together have that share.
  if (sampling.top_p < 1) total = *std::ranges::lower_bound(cumulative, sampling.top_p * total);
  return ids[std::min(std::ranges::upper_bound(cumulative, uniform * total) - cumulative.begin(),
                      std::ssize(ids) - 1)];
}

struct Prompt {
  std::vector<TokenId> ids;
  std::vector<TokenId> ends;  // The tokens that end the text.
};

Prompt EncodePrompt(const Tokenizer& tokenizer, std::optional<DataProgram>& program,
                    const Sampling& sampling) {
  const std::string texts = sampling.prompt + sampling.system;
  if (!tokenizer.TakesAnyBytes() && Utf8Length(texts) < texts.size())
    throw InputError("the prompt is not UTF-8");
  if (!tokenizer.Native()) {
    const nlohmann::json encoded = program.emplace(&tokenizer)
                                       .Ask({{"do", "prompt"},
                                             {"prompt", sampling.prompt},
                                             {"chat", sampling.chat},
                                             {"system", sampling.system}});
    return {encoded["ids"], encoded["ends"]};
  }
  if (sampling.chat) throw InputError("the model's tokenizer has no chat template; leave out --chat");
  Prompt prompt;
  try {
    // The model needs something to go on, and the end of a line is the most neutral start.
    tokenizer.Encode(sampling.prompt.empty() ? "\n" : sampling.prompt, prompt.ids);
  } catch (const UnknownText& unknown) {
    throw InputError("the model has no token for {:?}; give a prompt of characters that its data has",
                     unknown.bytes);
  }
  return prompt;
}

}  // namespace

std::unique_ptr<Stage> LoadModel(const Backend& backend, const Config& config, const Checkpoint& checkpoint) {
  InitialWeights initial(checkpoint);
  backend.UseCores(UsableCores());
  backend.PrepareThread(config);
  std::vector<std::shared_ptr<LayerState>> layers;
  for (int layer = 0; layer < LayerCount(config.model); ++layer)
    layers.push_back(ReadLayer(backend, config, initial, checkpoint, layer));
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
  std::optional<DataProgram> program;
  const Prompt prompt = EncodePrompt(*tokenizer, program, sampling);
  if (prompt.ids.empty()) throw InputError("the tokenizer has no tokens for the prompt; give another");
  if (const TokenId highest = std::ranges::max(prompt.ids); highest >= config.vocab)
    throw InputError("the prompt has the token {}, and model.vocab is {}", highest, config.vocab);
  if (std::ssize(prompt.ids) > config.context)
    Log().warn("the prompt has {} tokens, and the model sees only the last {}", prompt.ids.size(),
               config.context);
  std::vector<std::int64_t> window(prompt.ids.begin(), prompt.ids.end());
  const std::unique_ptr<Stage> model = LoadModel(backend, checkpoint.GetConfig(), checkpoint);

  const KeyedRandom random(sampling.seed, "generate");
  std::vector<TokenId> written;
  for (std::int64_t i = 0; i < sampling.length; ++i) {
    if (std::ssize(window) > config.context) window.erase(window.begin(), window.end() - config.context);
    std::vector<float> logits = model->Predict(window);
    logits.resize(std::min(config.vocab, tokenizer->Size()));  // Higher ids have no text.
    const TokenId id = Sample(logits, sampling, random.UniformAt(i));
    if (std::ranges::contains(prompt.ends, id)) break;
    written.push_back(id);
    window.push_back(id);
  }
  return program ? program->Decode(written, prompt.ids) : tokenizer->Decode(written);
}

}  // namespace swarmflow::training
