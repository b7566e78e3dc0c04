// The commands that use what a run has made: metrics, export, generate and eval.
#include <iostream>

#include "activities/client/training_client.h"
#include "activities/data/run_data.h"
#include "activities/formats/export.h"
#include "cli/train/generate_text.h"
#include "cli/train/train_flags.h"
#include "common/text.h"
#include "swarmflow/training.h"
#include "training_sdk/config_json.h"

namespace swarmflow::cli {
namespace {

struct ResultFlags {
  std::string id;
  fs::path dir;
  training::ExportRequest weights;  // Which checkpoint is meant, and how to export it.
  GenerateOptions generate;
  training::ConfigSources sources;
  // For metrics.
  std::vector<std::string> ids;
  std::vector<std::string> dirs;
  bool as_json = false;
};

std::string TokenizerOf(const ResultFlags& flags) {
  return flags.weights.tokenizer.empty() ? "" : training::ResolveModelPath(flags.weights.tokenizer);
}

std::optional<std::int64_t> StepOf(const ResultFlags& flags, const fs::path& checkpoint_dir) {
  return flags.weights.best ? training::BestStep(checkpoint_dir) : flags.weights.step;
}

fs::path CheckpointDirOf(const Globals& globals, const ResultFlags& flags) {
  // These commands need nothing but the files, so they work on a copy, or when the database is lost.
  for (const fs::path& folder : {flags.dir / "checkpoints", flags.dir}) {
    if (!flags.dir.empty() && training::RunFolder(folder).Owner()) return folder;
  }
  const training::Training run = ChosenTraining(globals, flags.id, flags.dir);
  const auto owner = training::RunFolder(run.config.checkpoint.dir).Owner();
  if (owner && (owner->workflow_id() != run.progress.id || !run.progress.checkpoint_step)) {
    throw std::runtime_error(
        std::format("run '{}' has no checkpoint in {}", run.progress.id, run.config.checkpoint.dir));
  }
  return run.config.checkpoint.dir;
}

void ExportRun(const Globals& globals, const ResultFlags& flags) {
  training::ExportRequest request = flags.weights;
  request.checkpoint_dir = CheckpointDirOf(globals, flags);
  request.tokenizer = TokenizerOf(flags);
  const training::Exported exported = training::ExportWeights(request);
  if (exported.trailing_steps > 0)
    Tell(std::format("these are the islands' shared weights, which trail their own by up to {} steps",
                     exported.trailing_steps));
  globals.Print({{"path", request.to}, {"step", exported.step}, {"weights_sha256", exported.sha256}},
                {{std::format("wrote the weights of step {} to {}, with sha256 {}", exported.step, request.to,
                              exported.sha256)}});
}

void GenerateFromRun(const Globals& globals, const ResultFlags& flags) {
  const fs::path folder = CheckpointDirOf(globals, flags);
  GenerateOptions options = flags.generate;
  options.tokenizer = TokenizerOf(flags);
  const Generated generated = GenerateText(folder, StepOf(flags, folder), options);
  if (globals.WantsJson()) {
    globals.Print({{"step", generated.step}, {"prompt", flags.generate.prompt}, {"text", generated.text}},
                  {});
  } else {
    std::cout << Printable((flags.generate.chat ? "" : flags.generate.prompt) + generated.text, "\n\t")
              << '\n';
  }
}

// The loss of ids that mean other things to the model would say nothing.
void ExpectRunsTokenizer(const training::Checkpoint& checkpoint, const training::DataConfig& data) {
  const std::unique_ptr<training::Tokenizer> own =
      training::RunTokenizer(checkpoint.GetConfig(), checkpoint.Folder().parent_path());
  if (own && (data.tokenizer == "char" || !training::MakeTokenizer(data.tokenizer, {})->Extends(*own)))
    throw std::runtime_error(
        std::format("the run was trained with another tokenizer than {}; leave that out", data.tokenizer));
  if (!own && !NamesTokenizerFile(data) &&
      training::FindSources(data.path, data.format, nullptr, {data.exclude}).front().format !=
          training::DataFormat::kTokens)
    throw std::runtime_error(
        "the run was trained on ids without a tokenizer; give the tokenizer.json that made them with "
        "--tokenizer");
}

void EvaluateRun(const Globals& globals, const ResultFlags& flags) {
  const bool of_run = !flags.id.empty() || !flags.dir.empty();
  if (of_run == !flags.sources.model.empty())
    throw CLI::RequiredError("one of an ID, --dir DIR and --model SOURCE");
  const ScratchFolder scratch(fs::temp_directory_path());
  training::ConfigSources sources = flags.sources;
  sources.settings.push_back("checkpoint.dir=" + scratch.Path().string());
  if (!flags.weights.tokenizer.empty()) sources.settings.push_back("data.tokenizer=" + TokenizerOf(flags));
  OrderedJson result;
  const auto evaluate = [&](const training::Config& config, std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), {"evaluate", training::ConfigToJson(config).dump()});
    if (config.lora.base_precision == training::Precision::kBfloat16)
      arguments.emplace_back("--bfloat16-weights");
    result = OrderedJson::parse(AskWorker(flags.generate.worker, std::move(arguments)));
  };
  if (of_run) {
    const fs::path folder = training::ResolvePath(CheckpointDirOf(globals, flags));
    training::WithCheckpoint(folder, StepOf(flags, folder), [&](const training::Checkpoint& checkpoint) {
      checkpoint.Verify();
      training::Config base = checkpoint.GetConfig();
      base.data.format = training::DataFormat::kAuto;
      if (base.data.tokenizer != "byte") base.data.tokenizer = training::RunTokenizerPath(folder);
      const training::Config config = LoadConfig(sources, base);
      ExpectSameModel(checkpoint, config);
      ExpectRunsTokenizer(checkpoint, config.data);
      evaluate(config, {"--checkpoint", checkpoint.Folder()});
      result["step"] = checkpoint.Step();
    });
  } else {
    evaluate(LoadConfig(sources), {});
  }
  Rows rows = {{"loss", result["loss"].is_number() ? std::format("{:.4f}", result["loss"].get<double>())
                                                   : "not finite"},
               {"tokens", FormatCount(result["tokens"])}};
  if (of_run) rows.push_back({"step", result["step"].dump()});
  globals.Print(result, rows);
}

void ShowMetrics(const Globals& globals, const ResultFlags& flags) {
  if (flags.ids.empty() && flags.dirs.empty()) throw CLI::RequiredError("an ID, or --dir DIR,");
  std::vector<RunMetrics> runs;
  runs.reserve(flags.ids.size() + flags.dirs.size());
  for (const std::string& id : flags.ids) runs.emplace_back(id, training::StepsOf(globals.Connect(), id));
  for (const std::string& dir : flags.dirs)
    runs.emplace_back(dir,
                      training::ReadLoggedSteps(training::RunFolder(CheckpointDirOf(globals, {.dir = dir}))));
  PrintMetrics(globals.WantsJson() || flags.as_json, runs);
}

}  // namespace

void AddResultCommands(CLI::App& train, const Globals& globals) {
  const auto flags = std::make_shared<ResultFlags>();
  const auto add = [&](const char* name, const char* help, void (*run)(const Globals&, const ResultFlags&)) {
    return train.add_subcommand(name, help)->callback([&globals, flags, run] { run(globals, *flags); });
  };
  CLI::App* metrics =
      add("metrics", "Print each step's loss, gradient norm and learning rate, as CSV or JSON", ShowMetrics);
  metrics
      ->add_option_function<std::string>(
          "--format", [flags](const std::string& format) { flags->as_json = format == "json"; },
          "csv is the default")
      ->transform(CLI::IsMember({"csv", "json"}, CLI::ignore_case));
  metrics->add_option("ID", flags->ids, "The runs' ids");
  metrics->add_option("--dir", flags->dirs, "The folder of a `train local`; repeat it for more")
      ->type_name("DIR")
      ->allow_extra_args(false);
  CLI::App* export_run = add("export", "Write a checkpoint's weights, for use elsewhere", ExportRun);
  CLI::App* generate = add("generate", "Continue a prompt with a checkpoint's model", GenerateFromRun);
  CLI::App* evaluate =
      add("eval", "Give a checkpoint's or a pretrained model's loss on all of some data", EvaluateRun);
  evaluate->footer(
      Examples({"train eval run-1 --data test.jsonl", "train eval --model base/ --data test.jsonl"}));
  AddConfigSources(*evaluate, flags->sources);
  evaluate->get_option("--data")->required();

  for (CLI::App* command : {export_run, generate, evaluate}) {
    AddRunChoice(*command, flags->id, flags->dir);
    CLI::Option* step =
        command->add_option("--step", flags->weights.step, "The checkpoint's step (default: the newest)");
    command->add_flag("--best", flags->weights.best, "The checkpoint with the lowest validation loss")
        ->excludes(step);
    command
        ->add_option("--tokenizer", flags->weights.tokenizer,
                     "A tokenizer.json, for a run on token files that had none")
        ->type_name("FILE");
    if (command != export_run) AddWorkerProgram(*command, flags->generate.worker);
  }
  export_run->add_option("--to", flags->weights.to, "The file or folder to write")
      ->type_name("PATH")
      ->required();
  AddChoice(*export_run, "--format", flags->weights.format, {"safetensors", "huggingface", "peft"},
            "One file, which is the default; a folder that transformers loads; or the adapters for PEFT");
  generate->add_option("--prompt", flags->generate.prompt, "The text to continue")->required();
  generate->add_option("--length", flags->generate.length, "The most tokens to add")
      ->check(CLI::Range(0, 1'000'000))
      ->capture_default_str();
  generate->add_option("--temperature", flags->generate.temperature, "0 always takes the likeliest token")
      ->check(CLI::Range(0.0, 100.0))
      ->capture_default_str();
  generate
      ->add_option("--top-k", flags->generate.top_k, "Choose among only this many of the likeliest tokens")
      ->check(CLI::Range(0, 1 << 20));
  generate->add_option("--seed", flags->generate.seed, "Equal seeds give equal text")->capture_default_str();
  generate
      ->add_option("--top-p", flags->generate.top_p, "Choose among the likeliest tokens that have this share")
      ->check(CLI::Range(0.0, 1.0));
  CLI::Option* chat = generate->add_flag("--chat", flags->generate.chat,
                                         "Take the prompt as a user's message, and print the answer");
  generate->add_option("--system", flags->generate.system, "The system message of that chat")->needs(chat);
}

}  // namespace swarmflow::cli
