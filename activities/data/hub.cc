#include "activities/data/hub.h"

#include <absl/strings/ascii.h>
#include <mutex>

#include "activities/data/data_program.h"
#include "activities/storage/errors.h"
#include "activities/storage/store.h"
#include "common/text.h"

namespace swarmflow::training {

HubModel::HubModel(const std::string& url) {
  const std::string name = url.substr(std::string_view("hf://").size());
  const std::size_t at = name.find('@');
  repository = name.substr(0, at);
  if (at != std::string::npos) revision = name.substr(at + 1);
  while (repository.ends_with('/')) repository.pop_back();
  const auto is_plain = [](char letter) {
    return absl::ascii_isalnum(letter) || std::string_view("-_./").contains(letter);
  };
  if (std::ranges::count(repository, '/') != 1 || repository.starts_with('/') || name.contains("..") ||
      !std::ranges::all_of(repository + revision, is_plain))
    throw InputError("{} is not a model on the hub; write hf://ORG/NAME, or hf://ORG/NAME@REVISION",
                     Abbreviate(url, 200));
}

std::string PinnedHubUrl(const std::string& url) {
  const HubModel model(url);
  const bool is_commit =
      model.revision.size() == 40 && std::ranges::all_of(model.revision, absl::ascii_isxdigit);
  return std::format(
      "hf://{}@{}", model.repository,
      is_commit ? model.revision : LocalModel(url, /*with_weights=*/false).filename().string());
}

fs::path LocalModel(const fs::path& source, bool with_weights) {
  if (!IsHubUrl(source)) return source;
  static std::mutex mutex;
  static std::map<std::pair<std::string, bool>, fs::path> fetched;
  {
    const std::scoped_lock lock(mutex);
    if (const auto found = fetched.find({source, with_weights});
        found != fetched.end() && fs::exists(found->second))
      return found->second;
  }
  const HubModel model(source);
  std::vector<std::string> files = Tokenizer::CompanionNames();
  files.emplace_back("tokenizer.json");
  const fs::path folder = DataProgram()
                              .Ask({{"do", "download"},
                                    {"repository", model.repository},
                                    {"revision", model.revision},
                                    {"files", files},
                                    {"weights", with_weights}})
                              .get<std::string>();
  const std::string pinned = std::format("hf://{}@{}", model.repository, folder.filename().string());
  const std::scoped_lock lock(mutex);
  for (const std::string& url : {source.string(), pinned})
    fetched[{url, false}] = fetched[{url, with_weights}] = folder;
  return folder;
}

}  // namespace swarmflow::training
