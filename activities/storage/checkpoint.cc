#include "activities/storage/checkpoint.h"

#include <set>

#include "activities/storage/digest.h"
#include "activities/storage/errors.h"
#include "common/json.h"
#include "common/text.h"
#include "workflows/config_json.h"
#include "workflows/model_shape.h"

namespace swarmflow::training {
namespace {

constexpr int kManifestFormat = 1;

fs::path LayerPath(const fs::path& folder, const std::string& layer) {
  return folder / (layer + ".safetensors");
}

// Runs `read`, for which a missing file is damage. Any other failure to read says nothing of the file.
template <class Read>
auto ReadOrBlame(const fs::path& folder, Read read) {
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

v1::LayerFile WriteLayerFile(const fs::path& folder, const std::string& layer,
                             const std::vector<TensorView>& tensors) {
  const std::unique_ptr<Upload> file = StoreOf(folder).Create(LayerPath(folder, layer));
  Sha256 digest;
  v1::LayerFile written;
  WriteSafetensors(tensors, [&](std::string_view bytes) {
    file->Append(bytes);
    digest.Add(bytes);
    written.set_size(written.size() + bytes.size());
  });
  file->Commit();
  written.set_layer(layer);
  written.set_sha256(digest.Finish());
  return written;
}

std::string WriteManifest(const fs::path& folder, const v1::SealInput& seal) {
  nlohmann::ordered_json manifest{{"format", kManifestFormat},
                                  {"training_id", seal.run().training_id()},
                                  {"step", seal.step()},
                                  {"config", ReadJson(seal.run().config())}};
  for (const v1::LayerFile& file : seal.files()) {
    const fs::path path = LayerPath(folder, file.layer());
    if (StoreOf(path).SizeOf(path) != file.size()) {
      throw InputError("{} was written, but is not to be seen here; all workers must share checkpoint.dir",
                       path.string());
    }
    manifest["layers"][file.layer()] = {{"size", file.size()}, {"sha256", file.sha256()}};
  }
  const std::string text = manifest.dump(2) + '\n';
  WriteStored(folder / "manifest.json", text);
  return Sha256::Of(text);
}

Checkpoint::Checkpoint(fs::path folder, const std::string& manifest_sha256) : folder_(std::move(folder)) {
  int format = 0;
  ReadOrBlame(folder_, [&] {
    const std::string text = ReadStored(folder_ / "manifest.json");
    if (!manifest_sha256.empty() && Sha256::Of(text) != manifest_sha256)
      throw InputError("its manifest.json has changed");
    const nlohmann::json manifest = ReadJson(text);
    format = manifest.at("format");
    if (format != kManifestFormat) return;
    manifest_sha256_ = Sha256::Of(text);
    step_ = manifest.at("step");
    config_ = ParseConfig(manifest.at("config"));
    for (int layer = 0; layer < LayerCount(config_.model); ++layer) {
      digests_.push_back(manifest.at("layers").at(LayerName(config_.model, layer)).at("sha256"));
    }
  });
  if (format != kManifestFormat) {
    throw InputError("checkpoint {} has format {}, and this release reads format {}; use a newer release",
                     folder_.string(), format, kManifestFormat);
  }
}

std::unique_ptr<SafetensorsFile> Checkpoint::OpenLayer(int layer) const {
  return ReadOrBlame(folder_, [&] {
    const fs::path path = LayerPath(folder_, LayerName(config_.model, layer));
    auto file = std::make_unique<SafetensorsFile>(path);
    if (Sha256::Of(file->Bytes()) != digests_.at(layer))
      throw InputError("{} does not match its checksum", path.string());
    return file;
  });
}

std::string Checkpoint::Export(const std::function<void(std::string_view)>& write) const {
  std::vector<std::unique_ptr<SafetensorsFile>> files;
  std::vector<TensorView> weights;
  for (int layer = 0; layer < LayerCount(config_.model); ++layer) {
    weights.append_range(files.emplace_back(OpenLayer(layer))->Weights());
  }
  Sha256 digest;
  WriteSafetensors(weights, [&](std::string_view bytes) {
    digest.Add(bytes);
    write(bytes);
  });
  return digest.Finish();
}

Checkpoint OpenOrigin(const fs::path& folder, const Config& config) {
  try {
    Checkpoint origin(folder);
    Config same_model = config;
    same_model.model = origin.GetConfig().model;
    same_model.model.init_weights = config.model.init_weights;
    same_model.model.backward = config.model.backward;
    same_model.model.dropout = config.model.dropout;
    if (const auto differences = ConfigDifferences(same_model, config); !differences.empty())
      throw InputError("{} holds another model ({}); leave those keys as they were", folder.string(),
                       Join(differences, ", "));
    if (origin.Step() >= config.steps)
      throw InputError("{} is of step {}, and steps is {}; raise it with --set steps=N", folder.string(),
                       origin.Step(), config.steps);
    return origin;
  } catch (const DamagedCheckpoint& error) {
    throw InputError("{}; start from another", error.what());
  }
}

std::unique_ptr<SafetensorsFile> OpenInitialWeights(const fs::path& path,
                                                    const std::vector<ParameterShape>& shapes) {
  try {
    auto file = std::make_unique<SafetensorsFile>(path);
    std::set<std::string> needed;
    for (const ParameterShape& shape : shapes) {
      std::ignore = file->Floats(shape.name, shape.sizes);
      needed.insert(shape.name);
    }
    for (const auto& [name, entry] : file->Entries()) {
      if (!needed.contains(name))
        throw InputError("{} has a tensor {}, and the model does not", path.string(), Abbreviate(name, 100));
    }
    return file;
  } catch (const std::runtime_error& error) {
    if (const auto* failed = dynamic_cast<const std::system_error*>(&error);
        failed != nullptr && MayPass(*failed))
      throw;
    throw InputError(
        "{}; model.init_weights must name an export of a model of the same shape, or a Hugging Face GPT-2 "
        "folder",
        error.what());
  }
}

}  // namespace swarmflow::training
