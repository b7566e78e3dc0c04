#include "activities/storage/initial_weights.h"

#include <set>

#include "activities/storage/digest.h"
#include "activities/storage/errors.h"
#include "activities/storage/run_folder.h"
#include "common/text.h"

namespace swarmflow::training {

InitialWeights::InitialWeights(const Config& config, const v1::RunIdentity& run)
    : path_(run.init_weights_file().empty() ? config.model.init_weights : run.init_weights_file()),
      fingerprint_(run.init_weights()),
      tied_(config.model.Tied()) {}

InitialWeights::InitialWeights(const Checkpoint& checkpoint)
    : path_(ConvertedWeights(checkpoint.Folder().parent_path())),
      fingerprint_(checkpoint.Base()),
      tied_(checkpoint.GetConfig().model.Tied()) {}

std::shared_ptr<const InitialWeights::File> InitialWeights::Opened() {
  const std::scoped_lock lock(mutex_);
  if (opened_ && !opened_->file->Touched()) return opened_;
  if (!StoreOf(path_).SizeOf(path_))
    throw InputError("{} is missing, and has the weights that the run began with; put it back",
                     path_.string());
  const std::shared_ptr<Ranges> file = StoreOf(path_).OpenRanges(path_);
  ExpectUnchanged("model.init_weights", path_, fingerprint_, *file, FingerprintOf);
  return opened_ = std::make_shared<File>(file, SafetensorsIndex(path_, *file));
}

std::string InitialWeights::Read(const ParameterShape& shape) {
  const std::shared_ptr<const File> opened = Opened();
  const std::string name =
      tied_ && shape.name == "head.out.weight" && !opened->index.Entries().contains(shape.name)
          ? "embed.token"
          : shape.name;
  const SafetensorsIndex::Entry& entry = opened->index.Floats(name, shape.sizes, shape.bfloat16);
  std::string bytes = opened->file->Scan(entry.start, entry.length);
  Opened();
  return bytes;
}

WeightsFile OpenInitialWeights(const fs::path& path, const std::vector<ParameterShape>& shapes) {
  try {
    std::unique_ptr<Ranges> file = StoreOf(path).OpenRanges(path);
    SafetensorsIndex index(path, *file);
    std::set<std::string> needed;
    for (const ParameterShape& shape : shapes) {
      std::ignore = index.Floats(shape.name, shape.sizes);
      needed.insert(shape.name);
    }
    for (const auto& [name, entry] : index.Entries()) {
      if (!needed.contains(name))
        throw InputError("{} has a tensor {}, and the model does not", path.string(), Abbreviate(name, 100));
    }
    return {std::move(file), std::move(index)};
  } catch (const std::runtime_error& error) {
    if (const auto* failed = dynamic_cast<const std::system_error*>(&error);
        failed != nullptr && IsTransient(*failed))
      throw;
    throw InputError(
        "{}; model.init_weights must name an export of a model of the same shape, model.vocab included, or a "
        "Hugging Face folder",
        error.what());
  }
}

}  // namespace swarmflow::training
