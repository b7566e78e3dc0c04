#include "cli/run_weights.h"

#include <unistd.h>

#include <iostream>

#include "activities/storage/errors.h"
#include "activities/storage/run_folder.h"
#include "common/process.h"
#include "common/text.h"

namespace swarmflow::cli {
namespace {

using training::Checkpoint;

template <class Use>
auto WithCheckpoint(const fs::path& checkpoint_dir, std::optional<std::int64_t> step, Use use) {
  std::vector<std::string> steps;
  for (const auto& [its_step, folder] : training::RunFolder(checkpoint_dir).Checkpoints()) {
    try {
      if (!step || *step == its_step) return use(Checkpoint(folder));
      steps.push_back(std::to_string(its_step));
    } catch (const training::DamagedCheckpoint& error) {
      std::cerr << "warning: " << Printable(error.what()) << '\n';
    }
  }
  if (steps.empty()) {
    throw training::InputError(
        "{} has no whole checkpoint; the run must have made one, in a folder that this machine can see",
        checkpoint_dir.string());
  }
  throw training::InputError("{} has no whole checkpoint of step {}; it has steps {}",
                             checkpoint_dir.string(), step.value_or(0), Join(steps, ", "));
}

}  // namespace

Exported ExportWeights(const fs::path& checkpoint_dir, std::optional<std::int64_t> step,
                       const fs::path& file) {
  // The export is renamed into place, which would replace a device or a pipe instead of writing to it.
  if (fs::exists(file) && !fs::is_regular_file(file)) {
    throw training::InputError("{} is not a regular file; give --to the name of one", file.string());
  }
  return WithCheckpoint(checkpoint_dir, step, [&](const Checkpoint& checkpoint) {
    AtomicFile out(file);
    Exported exported{checkpoint.Step(),
                      checkpoint.Export([&](std::string_view bytes) { out.Append(bytes); })};
    out.Commit();
    return exported;
  });
}

Generated GenerateText(const fs::path& checkpoint_dir, std::optional<std::int64_t> step,
                       const GenerateOptions& options) {
  return WithCheckpoint(checkpoint_dir, step, [&](const Checkpoint& checkpoint) {
    checkpoint.Export([](std::string_view) {});  // Finds any damage while an older one can still be tried.
    const ProgramOutput result =
        RunProgram({SiblingProgram("swarmflow-worker"), "generate", "--", fs::absolute(checkpoint.Folder()),
                    std::to_string(options.length), std::format("{}", options.temperature),
                    std::to_string(options.seed), "=" + options.prompt});
    if (result.status != 0) throw std::runtime_error(std::string(ErrorIn(result.errors)));
    return Generated{checkpoint.Step(), result.output};
  });
}

}  // namespace swarmflow::cli
