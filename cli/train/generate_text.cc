#include "cli/train/generate_text.h"

#include "activities/formats/export.h"
#include "common/process.h"

namespace swarmflow::cli {

Generated GenerateText(const fs::path& checkpoint_dir, std::optional<std::int64_t> step,
                       const GenerateOptions& options) {
  Generated generated;
  training::WithCheckpoint(checkpoint_dir, step, [&](const training::Checkpoint& checkpoint) {
    checkpoint.Export([](std::string_view) {});  // Finds any damage while an older one can still be tried.
    const ProgramOutput result =
        RunProgram({options.worker.empty() ? SiblingProgram("swarmflow-worker") : options.worker, "generate",
                    "--tokenizer", options.tokenizer, "--", checkpoint.Folder(),
                    std::to_string(options.length), std::format("{}", options.temperature),
                    std::to_string(options.top_k), std::to_string(options.seed), "=" + options.prompt});
    if (result.status != 0) throw std::runtime_error(std::string(ErrorIn(result.errors)));
    generated = {checkpoint.Step(), result.output};
  });
  return generated;
}

}  // namespace swarmflow::cli
