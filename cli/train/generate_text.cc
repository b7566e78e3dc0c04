#include "cli/train/generate_text.h"

#include <iostream>

#include "activities/formats/export.h"
#include "common/process.h"
#include "common/text.h"

namespace swarmflow::cli {

std::string AskWorker(const fs::path& worker, std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), worker.empty() ? SiblingProgram("swarmflow-worker") : worker);
  ProgramOutput result = RunProgram(std::move(arguments), {PathWithSiblings()});
  if (result.status != 0) throw std::runtime_error(std::string(ErrorIn(result.errors)));
  std::cerr << Printable(result.errors, "\n");
  return std::move(result.output);
}

Generated GenerateText(const fs::path& checkpoint_dir, std::optional<std::int64_t> step,
                       const GenerateOptions& options) {
  Generated generated;
  training::WithCheckpoint(checkpoint_dir, step, [&](const training::Checkpoint& checkpoint) {
    checkpoint.Export([](std::string_view) {});  // Finds any damage while an older one can still be tried.
    std::vector<std::string> arguments = {
        "generate", "--tokenizer",       options.tokenizer, "--top-p", std::format("{}", options.top_p),
        "--system", "=" + options.system};
    if (options.chat) arguments.emplace_back("--chat");
    arguments.insert(arguments.end(), {"--", checkpoint.Folder(), std::to_string(options.length),
                                       std::format("{}", options.temperature), std::to_string(options.top_k),
                                       std::to_string(options.seed), "=" + options.prompt});
    generated = {checkpoint.Step(), AskWorker(options.worker, std::move(arguments))};
  });
  return generated;
}

}  // namespace swarmflow::cli
