#include <absl/strings/ascii.h>

#include <iostream>
#include <thread>

#include "activities/client/config_file.h"
#include "activities/data/hub.h"
#include "activities/formats/export.h"
#include "activities/storage/run_folder.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/local/local_run.h"
#include "cli/train/train_flags.h"
#include "common/json.h"
#include "common/net/address.h"
#include "common/program/operator_flags.h"
#include "common/program/size_flag.h"
#include "common/program/stop_signal.h"
#include "common/text.h"
#include "swarmflow/training.h"
#include "swarmflow/training/workflow.h"
#include "training_sdk/contract.h"

namespace swarmflow::cli {
namespace {

using training::Progress;

constexpr std::string_view kDefaultLocalFolder = "swarmflow-run";

struct TrainFlags {
  training::ConfigSources sources;
  std::string id;
  fs::path dir;
  std::string from;
  std::string task_queue{training::kDefaultTaskQueue};
  training::LoopWorkflow loop{.task_queue = ""};
  std::string loop_state;
  bool no_check = false;
  LocalRun::Options local;
  std::optional<WorkerSize> size;
  int cores = static_cast<int>(std::thread::hardware_concurrency());
};

void PrintProgress(const Globals& globals, const Progress& progress) {
  Rows rows = {{"run", progress.id},
               {"status", progress.status},
               {"step", std::format("{} of {}", progress.step, progress.steps)}};
  const auto add = [&]<class T>(const char* name, const std::optional<T>& value,
                                std::format_string<const std::type_identity_t<T>&> format) {
    if (value) rows.push_back({name, std::format(format, *value)});
  };
  add("note", progress.message, "{}");
  for (const std::string& warning : progress.warnings) rows.push_back({"warning", warning});
  add("rolling back", progress.rolling_back_to, "to step {}; `train rollback --undo` takes it back");
  add("loss", progress.loss, "{:.4f}");
  add("validation loss", progress.validation_loss, "{:.4f}");
  add("tokens/s", progress.tokens_per_second, "{:.0f}");
  add("reconstruction error", progress.reconstruction_error, "{:.2g}");
  add("checkpoint", progress.checkpoint_step, "step {}");
  if (progress.best_step && progress.best_validation_loss)
    rows.push_back({"best", std::format("step {}, with validation loss {:.4f}", *progress.best_step,
                                        *progress.best_validation_loss)});
  if (!progress.stages.empty()) rows.push_back({"layers", DescribeStages(progress)});
  for (const Progress::Excluded& excluded : progress.excluded)
    rows.push_back({"left out", excluded.worker + ": " + excluded.reason});
  for (const std::string& reason : progress.missing_replicas) rows.push_back({"missing replica", reason});
  if (!progress.settings.empty()) rows.push_back({"changed", ShowPairs(progress.settings)});
  if (progress.recoveries > 0) {
    rows.push_back(
        {"recoveries", std::format("{}, with {} step{} recomputed", progress.recoveries,
                                   progress.steps_recomputed, progress.steps_recomputed == 1 ? "" : "s")});
  }
  add("last recovery", progress.last_recovery, "{}");
  if (!progress.reproducible)
    rows.push_back({"reproducible", "no: it has used more than one kind of arithmetic, or a faulty worker"});
  add("weights sha256", progress.weights_sha256, "{}");
  globals.Print(nlohmann::json(progress), rows);
}

void Conclude(const Globals& globals, const Progress& progress, std::string_view advice = "") {
  PrintProgress(globals, progress);
  if (progress.status == "completed") return;
  throw std::runtime_error(std::format("the run {} {}{}{}", progress.status == "failed" ? "has" : "is",
                                       progress.status, progress.message ? ": " + *progress.message : "",
                                       advice));
}

// An id may hold anything, and a folder's name may not.
std::string FolderNameOf(std::string_view id) {
  std::string name;
  for (const char letter : id) {
    const bool plain =
        std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '-' || letter == '_';
    name += plain ? std::string(1, letter) : std::format("%{:02x}", static_cast<unsigned char>(letter));
  }
  return name;
}

// The checkpoint that --from means, and the configuration that it gives.
training::Request RequestFrom(const TrainFlags& flags) {
  const std::optional<LocalStatus> local = ReadLocalStatus(flags.from);
  fs::path folder = training::ResolvePath(local ? local->config.checkpoint.dir : flags.from);
  if (!local && training::RunFolder(folder / "checkpoints").Owner()) folder /= "checkpoints";
  const bool is_checkpoint = training::IsReadable(folder / "manifest.json");
  const auto names_data = [](const std::string& setting) {
    return absl::AsciiStrToLower(absl::StripAsciiWhitespace(setting)).starts_with("data.path") ||
           absl::AsciiStrToLower(absl::StripAsciiWhitespace(setting)).starts_with("data.validation_path");
  };
  training::Request request{
      .from = folder,
      .reread_data = !flags.sources.data.empty() || std::ranges::any_of(flags.sources.settings, names_data)};
  if (!is_checkpoint && flags.no_check) return request;
  const training::Checkpoint checkpoint(is_checkpoint ? folder : training::NewestWholeCheckpoint(folder));
  request.config = checkpoint.GetConfig();
  // Adapters go on naming the model that they are for.
  if (!request.config.lora.On()) request.config.model.init_weights.clear();
  request.config.checkpoint.dir = checkpoint.Folder().parent_path().parent_path() / FolderNameOf(flags.id);
  request.from = checkpoint.Folder();
  return request;
}

void TrainLocally(const Globals& globals, const TrainFlags& flags) {
  const fs::path folder = flags.dir.empty() ? kDefaultLocalFolder : flags.dir;
  // The folder's own configuration is the base if there is nothing else to go on. So it is for a pretrained
  // model, whose defaults and newest commit may be others by now.
  std::optional<LocalStatus> saved = ReadLocalStatus(folder);
  const bool names_a_run = !flags.sources.file.empty() || !flags.sources.data.empty();
  if (saved && names_a_run &&
      (saved->config.model.init_weights.empty() || saved->progress.status == "failed"))
    saved.reset();
  training::Request request = flags.from.empty() ? training::Request() : RequestFrom(flags);
  request.config.checkpoint.dir.clear();
  request.config = LoadConfig(flags.sources, saved ? saved->config : request.config);
  // Here, where its progress is shown and Ctrl-C ends it at once.
  if (request.from.empty() && !ReadLocalStatus(folder))
    training::LocalModel(request.config.model.init_weights, /*with_weights=*/true);
  CatchStopSignals();
  Progress progress;
  try {
    ProgressView view;
    progress = LocalRun(folder, request, flags.local, view).Follow();
  } catch (const Interrupted&) {
    std::cerr << "stopped; the same command resumes the run\n";
    throw ExitStatus{1};
  }
  Conclude(globals, progress, progress.status == "paused" ? " (the same command tries again)" : "");
}

void StartTraining(const Globals& globals, const TrainFlags& flags) {
  training::Request request = flags.from.empty() ? training::Request() : RequestFrom(flags);
  training::Config& config = request.config;
  const Client client = globals.Connect();
  const std::optional<training::Training> existing = training::FindTraining(client, flags.id);
  // A pretrained model's defaults and newest commit may be others by now.
  config = LoadConfig(flags.sources,
                      existing && !existing->config.model.init_weights.empty() ? existing->config : config);
  training::LoopWorkflow loop{flags.task_queue};
  if (!flags.loop.task_queue.empty()) {
    loop = flags.loop;
    request.task_queue = flags.task_queue;
  }
  if (!flags.loop_state.empty()) request.loop_state = ReadTypedJson(flags.loop_state);
  if (config.checkpoint.dir.empty()) {
    config.checkpoint.dir = existing
                                ? existing->config.checkpoint.dir
                                : training::ResolvePath(fs::path("checkpoints") / FolderNameOf(flags.id));
  }
  // Elsewhere, the files may exist only on the workers.
  const bool local = std::ranges::all_of(ServerAddresses(globals.client.address), &Address::IsLoopback);
  const bool started = StartOrAttach(client, flags.id, loop, request, local && !flags.no_check);
  const Progress progress = training::GetProgress(client, flags.id);
  Tell(HasEnded(progress)
           ? std::format("run '{}' has already ended; choose another --id for a new one", flags.id)
           : std::format("{} run '{}', with checkpoints in {}; follow it with `swarmctl train watch {}`",
                         started ? "started" : "attached to", flags.id, config.checkpoint.dir,
                         ShellWord(flags.id)));
  PrintProgress(globals, progress);
}

void WatchTraining(const Globals& globals, const TrainFlags& flags) {
  const Client client = globals.Connect();
  Progress progress = training::DescribeTraining(client, flags.id).progress;
  {
    ProgressView view;
    std::string trouble;
    const auto note = [&](std::string text) {
      if (std::exchange(trouble, std::move(text)) != trouble && !trouble.empty()) view.Say(trouble);
    };
    for (view.Show(progress); !HasEnded(progress); view.Show(progress)) {
      std::this_thread::sleep_for(Duration(200));
      try {
        progress = training::DescribeTraining(client, flags.id).progress;
        note(progress.status == "paused" && !progress.retrying
                 ? std::format("paused until `swarmctl train resume`: {}", progress.message.value_or(""))
                 : "");
      } catch (const RpcError& error) {
        if (error.GetCode() != RpcError::Code::kUnavailable) throw;
        note("the server does not answer; waiting for it");
      }
    }
  }
  Conclude(globals, progress);
}

void DescribeRun(const Globals& globals, const TrainFlags& flags) {
  const Progress progress = ChosenTraining(globals, flags.id, flags.dir).progress;
  PrintProgress(globals, flags.dir.empty() ? progress : DescribeLocalRun(flags.dir, progress));
}

void CheckRun(const Globals& globals, const TrainFlags& flags) {
  std::optional<WorkerSize> size = flags.size;
  if (size) size->cores = flags.cores;
  training::Config base = flags.from.empty() ? training::Config() : RequestFrom(flags).config;
  base.checkpoint.dir.clear();
  PrintRunSizes(globals, LoadConfig(flags.sources, base), flags.local.worker_program, size);
}

}  // namespace

void AddTrainCommands(CLI::App& app, const Globals& globals) {
  const auto flags = std::make_shared<TrainFlags>();
  CLI::App* group = app.add_subcommand("train", "Train language models")->require_subcommand(1);
  group->footer(Examples({"train local --data book.txt --set steps=2000", "train start run.json --id run-1",
                          "train export run-1 --to weights.safetensors"}));
  const auto add = [&](const char* name, const char* help, void (*run)(const Globals&, const TrainFlags&)) {
    return group->add_subcommand(name, help)->callback([&globals, flags, run] { run(globals, *flags); });
  };
  CLI::App* local = add("local", "Train on this machine, with a server and workers of its own", TrainLocally);
  CLI::App* check = add("check", "Check a configuration, and show the run's sizes", CheckRun);
  CLI::App* start = add("start", "Start a run on a cluster, or attach to it", StartTraining);
  CLI::App* watch =
      add("watch", "Show progress until the run ends; exit with 0 only if it completed", WatchTraining);
  CLI::App* describe = add("describe", "Show a run's last recorded state", DescribeRun);
  AddSteeringCommands(*group, globals);
  AddResultCommands(*group, globals);

  for (CLI::App* command : {local, check, start}) {
    command->add_option("CONFIG", flags->sources.file, "The run's configuration, as JSON");
    AddConfigSources(*command, flags->sources);
  }
  const auto add_size = [&](const char* name, const char* help, training::Hardware hardware) {
    const auto set = [flags, hardware, name](std::uint64_t bytes) {
      if (bytes < 1024) throw CLI::ValidationError(name, "give the size with its unit, as in 24GiB");
      flags->size = {hardware, hardware == training::Hardware::kCpu ? bytes : training::OfferedShare(bytes)};
    };
    return check->add_option_function<std::uint64_t>(name, set, help)
        ->transform(SizeInBytes())
        ->type_name("SIZE");
  };
  CLI::Option* memory = add_size("--memory", "Say how many CPU workers with this --memory the run needs",
                                 training::Hardware::kCpu);
  add_size("--device-memory", "Say how many GPUs of this size the run needs, as in 24GiB",
           training::Hardware::kAccelerator)
      ->excludes(memory);
  check->add_option("--cores", flags->cores, "The cores of each CPU worker (default: this machine's)")
      ->check(CLI::Range(1, 4096))
      ->needs(memory);
  local
      ->add_option("--dir", flags->dir,
                   "Where the run lives; the same one resumes it (default swarmflow-run)")
      ->type_name("DIR");
  local->add_option("--workers", flags->local.workers, "How many worker processes")
      ->check(CLI::Range(1, 256))
      ->capture_default_str();
  AddDrainTimeout(*local, flags->local.drain_timeout);
  local->add_option("--device", flags->local.device, "Where the workers compute")->capture_default_str();
  local
      ->add_option("--ui", flags->local.ui,
                   "Where to serve the web page, or off (default 127.0.0.1:7480, or a free port)")
      ->type_name("HOST:PORT");
  for (CLI::App* command : {local, check}) AddWorkerProgram(*command, flags->local.worker_program);
  start->add_option("--id", flags->id, "The run's id")->required();
  start->add_option("--task-queue", flags->task_queue, "The queue that its workers serve")
      ->capture_default_str();
  CLI::Option* loop =
      start->add_option("--loop", flags->loop.type, "The workflow type of a training loop of your own")
          ->type_name("TYPE");
  CLI::Option* loop_queue =
      start
          ->add_option("--loop-queue", flags->loop.task_queue,
                       "The task queue that your loop's worker serves")
          ->type_name("QUEUE")
          ->check([](const std::string& text) { return text.empty() ? "it is empty" : ""; })
          ->needs(loop);
  loop->needs(loop_queue);
  start->add_option("--loop-state", flags->loop_state, "The first value of your loop's own state")
      ->type_name("JSON")
      ->needs(loop)
      ->check([](const std::string& text) -> std::string {
        try {
          ReadTypedJson(text);
          return "";
        } catch (const std::invalid_argument& error) {
          return error.what();
        }
      });
  start->add_flag("--no-check", flags->no_check,
                  "Do not look for the run's files here, though the server is on loopback");
  for (CLI::App* command : {local, start, check}) {
    command
        ->add_option("--from", flags->from,
                     "A checkpoint to go on from, or a folder of them; it gives the configuration too")
        ->type_name("CHECKPOINT")
        ->excludes("--model");
  }
  local->footer(Examples(
      {"train local --data book.txt --set steps=2000",
       "train local --model hf://HuggingFaceTB/SmolLM2-135M-Instruct --data chats.jsonl --set lora.rank=16",
       "train local --from swarmflow-run --dir longer --set steps=5000"}));
  watch->add_option("ID", flags->id, "The run's id")->required();
  AddRunChoice(*describe, flags->id, flags->dir);
}

}  // namespace swarmflow::cli
