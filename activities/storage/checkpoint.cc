#include "activities/storage/checkpoint.h"

#include <absl/strings/str_join.h>

#include <ranges>
#include "activities/storage/digest.h"
#include "activities/storage/errors.h"
#include "activities/storage/overlap.h"
#include "common/json.h"
#include "common/text.h"
#include "training_sdk/config_json.h"
#include "training_sdk/model_layout.h"

namespace swarmflow::training {
namespace {

constexpr int kManifestFormat = 1;

fs::path LayerPath(const fs::path& folder, const std::string& layer) {
  return folder / (layer + ".safetensors");
}

void ExpectVisible(const fs::path& folder, const google::protobuf::RepeatedPtrField<v1::LayerFile>& files) {
  Overlap(files, kSmallRequestsAtOnce, [&](const v1::LayerFile& file) {
    const fs::path path = LayerPath(folder, file.layer());
    if (StoreOf(path).SizeOf(path) != file.size())
      throw InputError("{} was written, but is not to be seen here; all workers must share checkpoint.dir",
                       path.string());
  });
}

// Runs `read`, and treats a missing file as a damaged checkpoint. Any other I/O error is not
// evidence of damage.
template <class Read>
auto ReadOrThrowDamaged(const fs::path& folder, Read read) {
  const auto damaged = [&](const std::exception& error) {
    return DamagedCheckpoint(
        std::format("checkpoint {} is damaged: {}", folder.filename().string(), error.what()));
  };
  try {
    return read();
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::no_such_file_or_directory) throw;
    throw damaged(error);
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    throw damaged(error);
  }
}

}  // namespace

std::string MomentumFileName(const ModelConfig& model, int layer) {
  return "momentum." + LayerName(model, layer);
}

std::string IslandFileName(const ModelConfig& model, std::uint32_t island, int layer) {
  return std::format("island-{}.{}", island, LayerName(model, layer));
}

v1::LayerFile WriteLayerFile(
    const fs::path& folder, const std::string& layer,
    const std::function<void(const std::function<void(std::string_view)>&)>& produce) {
  const std::unique_ptr<Upload> file = StoreOf(folder).Create(LayerPath(folder, layer));
  Sha256 digest;
  v1::LayerFile written;
  produce([&](std::string_view bytes) {
    file->Append(bytes);
    digest.Add(bytes);
    written.set_size(written.size() + bytes.size());
  });
  file->Commit();
  written.set_layer(layer);
  written.set_sha256(digest.Finish());
  return written;
}

std::string WriteManifest(const fs::path& folder, const v1::CommitCheckpointInput& commit) {
  nlohmann::ordered_json manifest{{"format", kManifestFormat},
                                  {"training_id", commit.run().training_id()},
                                  {"step", commit.step()},
                                  {"data", FingerprintToJson(commit.run().data())},
                                  {"config", ReadJson(commit.run().config())}};
  if (manifest["config"].contains("lora")) manifest["base"] = FingerprintToJson(commit.run().init_weights());
  if (commit.run().tokens().rows() > 0) manifest["first_epoch_step"] = commit.run().first_epoch_step();
  if (commit.provisional()) manifest["provisional"] = true;
  ExpectVisible(folder, commit.files());
  for (const v1::LayerFile& file : commit.files())
    manifest["layers"][file.layer()] = {{"size", file.size()}, {"sha256", file.sha256()}};
  const std::string text = manifest.dump(2) + '\n';
  WriteStored(folder / "manifest.json", text);
  return Sha256::Of(text);
}

Checkpoint::Checkpoint(fs::path folder, const std::string& manifest_sha256) : folder_(std::move(folder)) {
  const fs::path file = folder_ / "manifest.json";
  if (!StoreOf(file).SizeOf(file)) throw MissingCheckpoint(std::format("there is no {}", file.string()));
  std::string unknown;  // What only a newer release understands.
  ReadOrThrowDamaged(folder_, [&] {
    const std::string text = ReadStored(file);
    manifest_sha256_ = Sha256::Of(text);
    if (!manifest_sha256.empty() && manifest_sha256_ != manifest_sha256)
      throw InputError("its manifest.json has changed");
    const nlohmann::json manifest = ReadJson(text);
    if (manifest.at("format") != kManifestFormat) {
      unknown = std::format("it has format {}, and not {}", manifest["format"].dump(), kManifestFormat);
      return;
    }
    step_ = manifest.at("step");
    training_id_ = manifest.at("training_id");
    provisional_ = manifest.value("provisional", false);
    if (manifest.contains("data")) data_ = FingerprintFromJson(manifest["data"]);
    if (manifest.contains("base")) base_ = FingerprintFromJson(manifest["base"]);
    if (manifest.contains("first_epoch_step"))
      first_epoch_step_ = manifest["first_epoch_step"].get<std::int64_t>();
    try {
      config_ = ParseConfig(manifest.at("config"));
    } catch (const ConfigError& error) {
      unknown = error.what();
      return;
    }
    for (int layer = 0; layer < LayerCount(config_.model); ++layer) {
      const auto expect = [&](const std::string& name) {
        digests_[name] = manifest.at("layers").at(name).at("sha256");
      };
      expect(LayerName(config_.model, layer));
      if (!config_.islands.On()) continue;
      expect(MomentumFileName(config_.model, layer));
      for (std::uint32_t island = 0; island < config_.islands.count; ++island)
        expect(IslandFileName(config_.model, island, layer));
    }
  });
  if (!unknown.empty())
    throw InputError("this release cannot read checkpoint {} ({}); use the newer release that wrote it",
                     folder_.string(), unknown);
}

fs::path Checkpoint::PathOf(int layer) const { return LayerPath(folder_, LayerName(config_.model, layer)); }

void Checkpoint::ExpectDigest(const std::string& name, const std::string& sha256) const {
  if (sha256 != digests_.at(name))
    throw InputError("{} does not match its checksum", LayerPath(folder_, name).string());
}

std::unique_ptr<SafetensorsFile> Checkpoint::OpenLayer(int layer) const {
  return OpenFile(LayerName(config_.model, layer));
}

std::unique_ptr<SafetensorsFile> Checkpoint::OpenFile(const std::string& name) const {
  return ReadOrThrowDamaged(folder_, [&] {
    auto file = std::make_unique<SafetensorsFile>(LayerPath(folder_, name));
    ExpectDigest(name, Sha256::Of(file->Bytes()));
    return file;
  });
}

void Checkpoint::Verify() const {
  Overlap(std::views::keys(digests_), kTransfersAtOnce, [&](const std::string& name) {
    ReadOrThrowDamaged(folder_, [&] {
      ExpectDigest(name, Sha256::Of(*StoreOf(folder_).OpenRanges(LayerPath(folder_, name))));
    });
  });
}

std::string Checkpoint::Export(const std::function<void(std::string_view)>& write) const {
  struct Source {
    std::unique_ptr<Ranges> file;
    std::vector<std::pair<std::string, SafetensorsIndex::Entry>> weights;
    Sha256 digest;
  };
  std::deque<Source> sources;
  std::vector<TensorView> weights;
  std::vector<std::pair<int, std::int64_t>> pieces;  // The layer, and the offset in its file.
  const auto open = [&](int layer) {
    return ReadOrThrowDamaged(folder_, [&] {
      Source source{StoreOf(folder_).OpenRanges(PathOf(layer))};
      const SafetensorsIndex index(PathOf(layer), *source.file);
      for (const std::string& name : index.Weights())
        source.weights.emplace_back(name, index.Entries().at(name));
      return source;
    });
  };
  Overlap(std::views::iota(0, LayerCount(config_.model)), kSmallRequestsAtOnce, open,
          [&](int layer, Source source) {
            for (const auto& [name, place] : source.weights) weights.push_back({name, place.sizes});
            for (std::int64_t at = 0; at < source.file->Size(); at += kScanBytes)
              pieces.emplace_back(layer, at);
            sources.push_back(std::move(source));
          });

  Sha256 exported;
  const auto emit = [&](std::string_view bytes) {
    exported.Add(bytes);
    write(bytes);
  };
  emit(SafetensorsHeader(weights));
  const auto read = [&](const auto& piece) {
    Ranges& file = *sources[piece.first].file;
    return file.Scan(piece.second, std::min(kScanBytes, file.Size() - piece.second));
  };
  Overlap(pieces, kTransfersAtOnce, read, [&](const auto& piece, std::string_view bytes) {
    const int layer = piece.first;
    const std::int64_t at = piece.second;
    Source& source = sources[layer];
    source.digest.Add(bytes);
    for (const auto& [name, place] : source.weights) {
      const std::int64_t first = std::max(place.start, at);
      const std::int64_t end = std::min(place.start + place.length, at + std::ssize(bytes));
      if (first < end) emit(bytes.substr(first - at, end - first));
    }
    if (at + std::ssize(bytes) == source.file->Size())
      ReadOrThrowDamaged(folder_,
                         [&] { ExpectDigest(LayerName(config_.model, layer), source.digest.Finish()); });
  });
  return exported.Finish();
}

std::vector<std::string> ModelDifferences(const ModelConfig& trained, const ModelConfig& model) {
  ModelConfig same = trained;
  same.init_weights = model.init_weights;
  same.backward = model.backward;
  same.dropout = model.dropout;
  if (same.IsLlama()) same.context = model.context;
  return ConfigDifferences({.model = same}, {.model = model});
}

void ExpectSameModel(const Checkpoint& checkpoint, const Config& config) {
  LoraConfig lora = checkpoint.GetConfig().lora;
  if (lora.On() != config.lora.On()) {
    throw InputError(
        "{} was trained {} LoRA; to go on {}, export it with --format huggingface, and give that as --model",
        checkpoint.Folder().string(), lora.On() ? "with" : "without", lora.On() ? "without" : "with it");
  }
  lora.dropout = config.lora.dropout;
  std::vector<std::string> differences = ModelDifferences(checkpoint.GetConfig().model, config.model);
  differences.append_range(
      ConfigDifferences({.model = config.model, .lora = lora}, {.model = config.model, .lora = config.lora}));
  if (const std::string& base = checkpoint.GetConfig().model.init_weights;
      lora.On() && base != config.model.init_weights)
    differences.push_back(
        std::format("its adapters are for {}, and not {}", base, config.model.init_weights));
  if (!differences.empty())
    throw InputError("{} holds another model ({}); leave those keys as they were, or start a run anew",
                     checkpoint.Folder().string(), absl::StrJoin(differences, ", "));
}

void ExpectStepsToAverage(const Checkpoint& origin, const Config& config) {
  // A checkpoint from just before this very end has the outer gradients for it.
  const bool ends_alike =
      origin.GetConfig().steps == config.steps && origin.GetConfig().islands.count == config.islands.count;
  if (config.islands.On() && origin.Step() + 1 == config.steps && !ends_alike)
    throw InputError(
        "{} is of step {}, and islands need two more steps to be averaged; go on to step {} at least",
        origin.Folder().string(), origin.Step(), config.steps + 1);
}

Checkpoint OpenOrigin(const fs::path& folder, const Config& config) {
  try {
    Checkpoint origin(folder);
    ExpectSameModel(origin, config);
    if (config.epochs == 0 && origin.Step() >= config.steps)
      throw InputError("{} is of step {}, and steps is {}; raise it with --set steps=N", folder.string(),
                       origin.Step(), config.steps);
    if (config.epochs == 0) ExpectStepsToAverage(origin, config);
    return origin;
  } catch (const DamagedCheckpoint& error) {
    throw InputError("{}; start from another", error.what());
  }
}

}  // namespace swarmflow::training
