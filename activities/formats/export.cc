#include "activities/formats/export.h"

#include <absl/strings/str_join.h>

#include "activities/data/run_data.h"
#include "activities/data/weights_record.h"
#include "activities/formats/huggingface/folders.h"
#include "activities/formats/step_log.h"
#include "activities/storage/errors.h"
#include "activities/storage/run_folder.h"
#include "common/log.h"

namespace swarmflow::training {
namespace {

void CheckReplaceable(const fs::path& file) {
  if (IsObjectUrl(file) || !fs::exists(file)) return;

  // The export is renamed into place, which would replace a device or a pipe instead of writing to it.
  if (!fs::is_regular_file(file))
    throw InputError("{} is not a regular file; give the name of one", file.string());
  if (file.extension() == ".safetensors" || fs::file_size(file) == 0) return;
  try {
    std::ignore = SafetensorsFile(file);
  } catch (const InputError&) {
    throw InputError("{} exists, and is not an earlier export; delete it, or choose another name",
                     file.string());
  }
}

}  // namespace

void WithCheckpoint(const fs::path& checkpoint_dir, std::optional<std::int64_t> step,
                    const std::function<void(const Checkpoint&)>& use) {
  std::vector<std::string> steps;
  const auto checkpoints = RunFolder(checkpoint_dir).Checkpoints();
  for (auto each = checkpoints.begin(); each != checkpoints.end(); ++each) {
    const auto& [its_step, folder] = *each;
    if (step && *step != its_step) {
      steps.push_back(std::to_string(its_step));
      continue;
    }
    try {
      const Checkpoint checkpoint(folder);
      // Until a rollback has saved its step, the run still has the later ones.
      const auto is_later = [&](const auto& other) { return other.first > checkpoint.Step(); };
      if (!step && checkpoint.Provisional() && std::any_of(each, checkpoints.end(), is_later)) continue;
      use(checkpoint);
      return;
    } catch (const DamagedCheckpoint& error) {
      Log().warn("{}", error.what());
    }
  }
  if (steps.empty()) {
    throw InputError(
        "{} has no whole checkpoint; the run must have made one, in a folder that this machine can see",
        checkpoint_dir.string());
  }
  throw InputError("{} has no whole checkpoint of step {}; it has steps {}", checkpoint_dir.string(),
                   step.value_or(0), absl::StrJoin(steps, ", "));
}

fs::path NewestWholeCheckpoint(const fs::path& checkpoint_dir) {
  fs::path folder;
  WithCheckpoint(checkpoint_dir, std::nullopt, [&](const Checkpoint& checkpoint) {
    checkpoint.Verify();
    folder = checkpoint.Folder();
  });
  return folder;
}

std::int64_t BestStep(const fs::path& checkpoint_dir) {
  const RunFolder folder(checkpoint_dir);
  const auto kept = folder.Checkpoints() | std::views::keys | std::ranges::to<std::set>();
  std::vector<LoggedStep> steps = ReadLoggedSteps(folder);
  std::erase_if(steps, [](const LoggedStep& step) { return !step.validation_loss; });
  const LoggedStep lowest =
      steps.empty() ? LoggedStep() : std::ranges::min(steps, {}, &LoggedStep::validation_loss);
  std::erase_if(steps, [&](const LoggedStep& step) { return !kept.contains(step.step); });
  if (steps.empty())
    throw InputError(
        "{} has no checkpoint of a step that was validated; wait for a validation, and train with "
        "checkpoint.keep_best",
        checkpoint_dir.string());
  const LoggedStep best = std::ranges::min(steps, {}, &LoggedStep::validation_loss);
  if (lowest.validation_loss < best.validation_loss)
    Log().warn(
        "using step {}; step {} had a lower validation loss, but has no checkpoint. checkpoint.keep_best "
        "keeps the best",
        best.step, lowest.step);
  return best.step;
}

Exported WriteExport(const ExportRequest& request) {
  Exported exported;
  WithCheckpoint(
      request.checkpoint_dir, request.best ? BestStep(request.checkpoint_dir) : request.step,
      [&](const Checkpoint& checkpoint) {
        const Config& config = checkpoint.GetConfig();
        const bool trails = config.islands.On() && checkpoint.Step() < config.steps;
        exported = {.step = checkpoint.Step(),
                    .trailing_steps = trails ? config.islands.sync_every + config.islands.delay : 0};
        if (request.format != ExportFormat::kSafetensors) {
          const std::unique_ptr<Tokenizer> tokenizer = request.tokenizer.empty()
                                                           ? RunTokenizer(config, request.checkpoint_dir)
                                                           : Tokenizer::Read(request.tokenizer);
          const auto write = request.format == ExportFormat::kPeft ? ExportPeft : ExportHuggingface;
          exported.sha256 = write(checkpoint, tokenizer.get(), request.to);
          return;
        }
        CheckReplaceable(request.to);
        const std::unique_ptr<Upload> out = StoreOf(request.to).Create(request.to);
        exported.sha256 = checkpoint.Export([&](std::string_view bytes) { out->Append(bytes); });
        out->Commit();
        const bool has_tokenizer =
            config.data.tokenizer == "byte" || IsReadable(RunTokenizerPath(request.checkpoint_dir));
        const std::unique_ptr<Tokenizer> tokenizer =
            !request.tokenizer.empty() ? Tokenizer::Read(request.tokenizer)
            : has_tokenizer            ? RunTokenizer(config, request.checkpoint_dir)
                                       : nullptr;
        WriteWeightsRecord(request.to, exported.sha256, config.model, tokenizer.get());
      });
  return exported;
}

}  // namespace swarmflow::training
