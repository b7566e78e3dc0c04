// The commands that list training runs, tell their story and steer them.
#include "activities/client/training_client.h"
#include "cli/flags.h"
#include "cli/local/local_run.h"
#include "common/text.h"
#include "common/time.h"
#include "swarmflow/training.h"

namespace swarmflow::cli {
namespace {

using training::Progress;

struct SteeringFlags {
  std::string id;
  fs::path dir;
  std::vector<std::string> settings;
  std::optional<std::int64_t> to_step;
  bool confirmed = false;
  bool undo = false;
  bool skip_step = false;
  std::optional<std::size_t> limit;
};

// With --dir, it names the folder's run in `flags` and its server in the result.
Globals FindRun(Globals globals, SteeringFlags& flags) {
  if (flags.id.empty() && flags.dir.empty()) throw CLI::RequiredError("an ID, or --dir DIR,");
  if (flags.dir.empty()) return globals;
  if (!flags.id.empty() && !flags.id.contains('=')) throw CLI::ExcludesError("--dir", "ID");
  // The first KEY=VALUE of `train set` stands where an ID would.
  if (!flags.id.empty()) flags.settings.insert(flags.settings.begin(), flags.id);
  flags.id = LocalRun::kId;
  globals.client = {.address = LocalServerAddress(flags.dir), .patience = globals.client.patience};
  return globals;
}

Client ConnectToOpenRun(const Globals& globals, const SteeringFlags& flags) {
  Client client = globals.Connect();
  const Progress progress = training::GetProgress(client, flags.id);
  if (HasEnded(progress))
    throw std::runtime_error(
        std::format("run '{}' has ended, as {}; `train start --from` goes on from any of its checkpoints",
                    flags.id, progress.status));
  return client;
}

void SendControl(const Globals& globals, const SteeringFlags& flags, training::Control control,
                 std::string_view what) {
  ConnectToOpenRun(globals, flags).Send(flags.id, training::kControl, control);
  globals.Print({{"id", flags.id}}, {{std::format("asked run '{}' to {}", flags.id, what)}});
}

template <class... Input>
std::int64_t Steer(const Globals& globals, const SteeringFlags& flags, Update<std::int64_t(Input...)> update,
                   const Input&... input) {
  try {
    return ConnectToOpenRun(globals, flags)
        .Call(flags.id, update, input..., {.timeout = std::chrono::seconds(30)});
  } catch (const UpdateError& error) {
    throw std::runtime_error(error.GetFailure().message);
  }
}

void PauseRun(const Globals& globals, const SteeringFlags& flags) {
  SendControl(globals, flags, training::Control::kPause, "save a checkpoint and pause");
}

void CheckpointRun(const Globals& globals, const SteeringFlags& flags) {
  SendControl(globals, flags, training::Control::kCheckpoint, "save a checkpoint");
}

void ResumeRun(const Globals& globals, const SteeringFlags& flags) {
  if (!flags.skip_step) {
    SendControl(globals, flags, training::Control::kResume, "go on");
    return;
  }
  const std::int64_t step = Steer(globals, flags, training::kSkipStep);
  globals.Print({{"id", flags.id}, {"after_step", step}},
                {{std::format("run '{}' goes on, with other samples for step {}", flags.id, step + 1)}});
}

void StopRun(const Globals& globals, const SteeringFlags& flags) {
  const Client client = ConnectToOpenRun(globals, flags);
  const std::optional<std::int64_t> rollback = training::GetProgress(client, flags.id).rolling_back_to;
  client.Cancel(flags.id);
  if (const std::vector<std::string> obstacles = client.Describe(flags.id).obstacles; !obstacles.empty())
    Tell(std::format(
        "the run is held up: {}. `swarmctl workflow terminate {}` ends it at once, without saving",
        obstacles.front(), ShellWord(flags.id)));
  globals.Print({{"id", flags.id}},
                {{rollback ? std::format("asked run '{}' to end once it is back at step {}; to keep its "
                                         "later steps, give `train rollback --undo` now",
                                         flags.id, *rollback)
                           : std::format("asked run '{}' to save a checkpoint and end", flags.id)}});
}

void RollBackRun(const Globals& globals, const SteeringFlags& flags) {
  if (flags.undo) {
    const std::int64_t step = Steer(globals, flags, training::kUndoRollBack);
    globals.Print({{"id", flags.id}, {"after_step", step}},
                  {{std::format("run '{}' is returning to step {}", flags.id, step)}});
    return;
  }
  if (!flags.to_step) throw CLI::RequiredError("--to-step N, or --undo,");
  const std::string cost =
      ConnectToOpenRun(globals, flags).Ask(flags.id, training::kRollBackCost, *flags.to_step);
  const std::int64_t step = Steer(
      globals, flags, flags.confirmed ? training::kRollBackAtAnyCost : training::kRollBack, *flags.to_step);
  globals.Print({{"id", flags.id}, {"after_step", step}, {"cost", cost}},
                {{std::format("run '{}': {}. Until that step is saved, `train rollback --undo` takes it back",
                              flags.id, cost)}});
}

void SetKeys(const Globals& globals, const SteeringFlags& flags) {
  if (flags.settings.empty()) throw CLI::RequiredError("KEY=VALUE");
  std::map<std::string, std::string> settings;
  for (const std::string& setting : flags.settings) {
    if (!setting.contains('=')) throw CLI::ValidationError(setting, "write it as KEY=VALUE");
    settings[ValidUtf8(setting.substr(0, setting.find('=')))] =
        ValidUtf8(setting.substr(setting.find('=') + 1));
  }
  const std::int64_t step = Steer(globals, flags, training::kSet, settings);
  const bool at_once = settings.size() == 1 && settings.contains("placement.arithmetic");
  globals.Print({{"id", flags.id}, {"after_step", step}},
                {{std::format("run '{}' has {} from {} on", flags.id, ShowPairs(settings),
                              at_once ? "now" : std::format("step {}", step + 1))}});
}

void ListEvents(const Globals& globals, const SteeringFlags& flags) {
  const std::vector<OrderedJson> events = training::EventsOf(globals.Connect(), flags.id);
  Rows rows = {{"TIME", "STEP", "EVENT", "WHAT"}};
  for (const OrderedJson& event : events) {
    std::string text = event.value("text", "");
    const auto spent = [&](const char* key) {
      return FormatDuration(Duration(event.value(key, std::int64_t{0})));
    };
    if (event.contains("detecting_ms"))
      text += std::format(" ({} detecting, {} loading, {} recomputing)", spent("detecting_ms"),
                          spent("loading_ms"), spent("recomputing_ms"));
    rows.push_back({ShowTime(ParseTime(event.value("time", "")).value_or(TimePoint())),
                    std::to_string(event.value("at_step", std::int64_t{0})), event.value("event", ""), text});
  }
  globals.Print(events, rows);
}

void ListRuns(const Globals& globals, const SteeringFlags& flags) {
  const Client client = globals.Connect();
  const std::vector latest = {RunStatus::kRunning,  RunStatus::kCompleted,  RunStatus::kFailed,
                              RunStatus::kCanceled, RunStatus::kTerminated, RunStatus::kTimedOut};
  OrderedJson json = OrderedJson::array();
  Rows rows = {{"ID", "STATUS", "STEP", "LOSS", "VALIDATION", "RATE", "TOKENS/S", "NOTE"}};
  for (const std::string& id : training::ListTrainings(client, latest, ListLimit(flags.limit, 50))) {
    const Progress progress = training::GetProgress(client, id);
    json.emplace_back(nlohmann::json(progress));
    rows.push_back({progress.id, progress.status, std::format("{}/{}", progress.step, progress.steps),
                    progress.loss ? std::format("{:.4f}", *progress.loss) : "-",
                    progress.validation_loss ? std::format("{:.4f}", *progress.validation_loss) : "-",
                    progress.learning_rate ? std::format("{:.3g}", *progress.learning_rate) : "-",
                    progress.tokens_per_second ? std::format("{:.0f}", *progress.tokens_per_second) : "-",
                    Abbreviate(progress.message.value_or(""), kMaxCell)});
  }
  globals.Print(json, rows);
}

}  // namespace

void AddSteeringCommands(CLI::App& train, const Globals& globals) {
  const auto flags = std::make_shared<SteeringFlags>();
  const auto add = [&](const char* name, const char* help,
                       void (*run)(const Globals&, const SteeringFlags&)) {
    CLI::App* command = train.add_subcommand(name, help)->callback([&globals, flags, run] {
      run(run == ListRuns ? globals : FindRun(globals, *flags), *flags);
    });
    if (run == ListRuns) return command;
    command->add_option("ID", flags->id, "The run's id");
    command
        ->add_option("--dir", flags->dir, "The folder of a `train local` that is running, in place of an ID")
        ->type_name("DIR");
    return command;
  };
  add("list", "List the runs, newest first", ListRuns)
      ->add_option("--limit", flags->limit, "The most to show (default: 50 on a terminal, and otherwise all)")
      ->check(CLI::Range(1, 1'000'000));
  add("events", "List a run's placements, recoveries and operators' actions", ListEvents);
  add("pause", "Save a checkpoint, and wait for `train resume`", PauseRun);
  add("resume", "Make a paused run go on", ResumeRun)
      ->add_flag("--skip-step", flags->skip_step, "Give the next step other samples");
  add("checkpoint", "Save a checkpoint after the current step", CheckpointRun);
  add("stop", "Save a checkpoint, and end the run for good", StopRun)->alias("cancel");
  CLI::App* rollback = add("rollback", "Go back to the weights of an earlier step", RollBackRun);
  rollback->footer(Examples({"train rollback run-1 --to-step 4200", "train rollback run-1 --undo"}));
  CLI::Option* to_step = rollback->add_option("--to-step", flags->to_step, "How many updates to keep");
  rollback->add_flag("-y,--yes", flags->confirmed,
                     "Do it even if it goes far back, or computes many steps again");
  rollback->add_flag("--undo", flags->undo, "Take back a rollback whose step has not been saved yet")
      ->excludes(to_step);
  add("set", "Change the learning rate, steps, clip, loss scale, replicas or checkpoint interval", SetKeys)
      ->footer(Examples({"train set run-1 optimizer.lr=0.0005 steps=20000"}))
      ->add_option("SETTINGS", flags->settings, "A key of the configuration, and its new value")
      ->type_name("KEY=VALUE");
}

}  // namespace swarmflow::cli
