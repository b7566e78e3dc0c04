#include "activities/data/weights_record.h"

#include <absl/strings/str_join.h>

#include "activities/storage/checkpoint.h"
#include "activities/storage/digest.h"
#include "activities/storage/errors.h"
#include "common/json.h"
#include "training_sdk/config_json.h"

namespace swarmflow::training {
namespace {

fs::path RecordPath(const fs::path& weights) { return weights.string() + ".model.json"; }

// Nothing if there is none, or if other weights have replaced those that it is of.
std::optional<ModelConfig> RecordedModel(const fs::path& weights, const PathCheck& check) {
  const fs::path path = RecordPath(weights);
  if (!IsReadable(path)) return std::nullopt;
  if (check) check(path);
  const std::string text = ReadStored(path);
  Config config;
  std::string sha256;
  try {
    const nlohmann::json record = ReadTypedJson(text);
    sha256 = record.at("weights_sha256");
    MergeConfig(config, {{"model", record.at("model")}});
  } catch (const std::exception& error) {
    throw InputError("{} is not a file that this release wrote ({}); export the weights again, or delete it",
                     path.string(), error.what());
  }
  return sha256 == Sha256::Of(*StoreOf(weights).OpenRanges(weights)) ? std::optional(config.model)
                                                                     : std::nullopt;
}

}  // namespace

void WriteWeightsRecord(const fs::path& file, const std::string& sha256, const ModelConfig& model,
                        const Tokenizer* tokenizer) {
  if (tokenizer == nullptr) {
    StoreOf(file).Delete(TokenizerBeside(file));
  } else {
    WriteStored(TokenizerBeside(file), tokenizer->Json());
  }
  nlohmann::json keys = ConfigToJson({.model = model}).at("model");
  keys.erase("init_weights");
  WriteStored(
      RecordPath(file),
      nlohmann::ordered_json{{"format", 1}, {"weights_sha256", sha256}, {"model", keys}}.dump(2) + '\n');
}

void ExpectRecordedModel(const ModelConfig& model, const PathCheck& check) {
  const std::optional<ModelConfig> recorded = RecordedModel(model.init_weights, check);
  if (const auto differences = recorded ? ModelDifferences(*recorded, model) : std::vector<std::string>();
      !differences.empty()) {
    throw InputError("{} holds the weights of another model ({}); set those keys as {} has them",
                     model.init_weights, absl::StrJoin(differences, ", "),
                     RecordPath(model.init_weights).filename().string());
  }
}

std::optional<fs::path> RecordedTokenizer(const fs::path& weights, const PathCheck& check) {
  if (IsHubUrl(weights)) return weights;
  const bool is_folder = IsFolder(weights);
  fs::path path = is_folder ? weights / "tokenizer.json" : fs::path(TokenizerBeside(weights));
  if (!IsReadable(path) || (!is_folder && !RecordedModel(weights, check))) return std::nullopt;
  if (check) check(path);
  return path;
}

}  // namespace swarmflow::training
