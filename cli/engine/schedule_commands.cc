#include <absl/strings/str_replace.h>

#include "cli/flags.h"
#include "common/text.h"
#include "common/time.h"

namespace swarmflow::cli {
namespace {

struct ScheduleFlags {
  std::string id;
  std::string cron;
  std::string time_zone;
  ScheduleSpec::Overlap overlap{};
  StartFlags start;
  InputFlags input;
  std::string note;
  std::optional<TimePoint> from;
  std::optional<TimePoint> to;
};

std::vector<std::string> OverlapNames() { return {"skip", "terminate-other", "allow", "buffer"}; }

OrderedJson ScheduleJson(const ScheduleInfo& schedule) {
  const ScheduleSpec& spec = schedule.spec;
  OrderedJson firings = OrderedJson::array();
  for (const ScheduleInfo::Firing& firing : schedule.firings) {
    firings.push_back({{"time", FormatTime(firing.time)},
                       {"id", firing.workflow_id},
                       {"run_id", firing.run_id},
                       {"refusal", firing.refusal}});
  }
  return {{"id", schedule.id},
          {"cron", spec.cron},
          {"time_zone", spec.time_zone.empty() ? "UTC" : spec.time_zone},
          {"overlap", OverlapNames().at(std::to_underlying(spec.overlap))},
          {"type", spec.workflow.type},
          {"task_queue", spec.workflow.options.task_queue},
          {"input", ShowPayload(spec.workflow.input)},
          {"paused", schedule.paused},
          {"note", schedule.note},
          {"next_time", TimeOrNull(schedule.next_time)},
          {"buffered", schedule.buffered.size()},
          {"firings", firings}};
}

std::string NextFiring(const ScheduleInfo& schedule) {
  if (schedule.next_time) return ShowTimeAndDistance(*schedule.next_time);
  return schedule.note.empty() ? "paused" : "paused: " + Abbreviate(schedule.note, kMaxCell);
}

void DescribeSchedule(const Globals& globals, const ScheduleFlags& flags) {
  const ScheduleInfo schedule = globals.Connect().DescribeSchedule(flags.id);
  const OrderedJson json = ScheduleJson(schedule);
  Rows rows;
  for (const char* key : {"id", "cron", "time_zone", "overlap", "type", "task_queue"})
    rows.push_back({absl::StrReplaceAll(key, {{"_", " "}}), json[key]});
  rows.push_back({"input", Abbreviate(Readable(json["input"]), kMaxCell)});
  rows.push_back({"next", NextFiring(schedule)});
  if (!schedule.buffered.empty())
    rows.push_back({"buffered", std::format("{}, the first for {}", schedule.buffered.size(),
                                            ShowTime(schedule.buffered.front()))});
  for (const ScheduleInfo::Firing& firing : schedule.firings | std::views::reverse) {
    rows.push_back(
        {"fired", std::format("{}  {}", ShowTime(firing.time),
                              firing.refusal.empty()
                                  ? firing.workflow_id + "  " +
                                        (firing.run_id.empty() ? "has not started yet" : firing.run_id)
                                  : firing.refusal)});
  }
  globals.Print(json, rows);
}

void ListSchedules(const Globals& globals, const ScheduleFlags& /*flags*/) {
  OrderedJson json = OrderedJson::array();
  Rows rows = {{"ID", "CRON", "TYPE", "LAST", "NEXT"}};
  for (const ScheduleInfo& schedule : globals.Connect().Schedules()) {
    json.push_back(ScheduleJson(schedule));
    rows.push_back({schedule.id, schedule.spec.cron, schedule.spec.workflow.type,
                    schedule.firings.empty() ? "-" : ShowTime(schedule.firings.back().time),
                    NextFiring(schedule)});
  }
  globals.Print(json, rows);
}

template <void (Client::*Write)(const std::string&, const ScheduleSpec&) const>
void WriteSchedule(const Globals& globals, const ScheduleFlags& flags) {
  const Client client = globals.Connect();
  (client.*Write)(flags.id,
                  {flags.cron, flags.start.Spec("", flags.input.Read()), flags.time_zone, flags.overlap});
  flags.start.WarnIfUnserved(client);
  DescribeSchedule(globals, flags);
}

void Confirm(const Globals& globals, const ScheduleFlags& flags, std::string_view done) {
  globals.Print({{"id", flags.id}}, {{std::format("{} schedule '{}'", done, flags.id)}});
}

void PauseSchedule(const Globals& globals, const ScheduleFlags& flags) {
  globals.Connect().PauseSchedule(flags.id, flags.note);
  Confirm(globals, flags, "paused");
}

void ResumeSchedule(const Globals& globals, const ScheduleFlags& flags) {
  globals.Connect().ResumeSchedule(flags.id);
  Confirm(globals, flags, "resumed");
}

void TriggerSchedule(const Globals& globals, const ScheduleFlags& flags) {
  globals.Connect().TriggerSchedule(flags.id);
  Confirm(globals, flags, "triggered");
}

void BackfillSchedule(const Globals& globals, const ScheduleFlags& flags) {
  if (!flags.from) throw CLI::RequiredError("--from");
  globals.Connect().BackfillSchedule(flags.id, *flags.from, flags.to.value_or(WallClock()));
  DescribeSchedule(globals, flags);
}

void DeleteSchedule(const Globals& globals, const ScheduleFlags& flags) {
  globals.Connect().DeleteSchedule(flags.id);
  Confirm(globals, flags, "deleted");
}

}  // namespace

void AddScheduleCommands(CLI::App& app, const Globals& globals) {
  const auto flags = std::make_shared<ScheduleFlags>();
  CLI::App* group = app.add_subcommand("schedule", "Start workflows at set times")->require_subcommand(1);
  group->footer(Examples(
      {"schedule create nightly --cron '30 2 * * *' --time-zone Europe/Paris --type Report -t reports",
       "schedule create poll --cron '@every 90s' --type Poll -t feeds",
       "schedule pause nightly --note 'while we migrate'"}));
  const auto add = [&](const char* name, const char* help,
                       void (*run)(const Globals&, const ScheduleFlags&)) {
    CLI::App* command = group->add_subcommand(name, help);
    const bool has_id = run != ListSchedules;
    if (has_id) AddFlag(*command, "SCHEDULE", "--id,--schedule-id,--sid,-s", flags->id, "The schedule's id");
    return command->callback([&globals, flags, run, has_id] {
      if (has_id) Require(flags->id, "the schedule's id");
      run(globals, *flags);
    });
  };
  CLI::App* create = add("create", "Create a schedule", WriteSchedule<&Client::CreateSchedule>);
  CLI::App* update =
      add("update", "Replace all of a schedule's settings", WriteSchedule<&Client::UpdateSchedule>);
  add("list", "List the schedules", ListSchedules);
  add("describe", "Show a schedule, and its last ten firings", DescribeSchedule);
  add("pause", "Skip its times until it is resumed", PauseSchedule)
      ->add_option("--note", flags->note, "Why, for people to read");
  add("resume", "End a pause", ResumeSchedule)->alias("unpause");
  add("trigger", "Fire it now, paused or not", TriggerSchedule);
  CLI::App* backfill =
      add("backfill", "Fire it for each of its times in a past span, paused or not", BackfillSchedule);
  AddTime(*backfill, "--from", flags->from, "The span's beginning, or how long ago that is");
  AddTime(*backfill, "--to", flags->to, "Its end, which is included (default: now)");
  add("delete", "Delete it, and leave the workflows that it started", DeleteSchedule);

  for (CLI::App* command : {create, update}) {
    command->add_option("--cron", flags->cron, "'MINUTE HOUR DAY MONTH WEEKDAY', '@daily' or '@every 90s'")
        ->required();
    command->add_option("--time-zone", flags->time_zone, "An IANA name (default UTC)");
    AddChoice(*command, "--overlap", flags->overlap, OverlapNames(),
              "If the last workflow is still running (default skip)");
    flags->start.AddTo(*command, /*with_id_policies=*/false);
    flags->input.AddTo(*command);
  }
}

}  // namespace swarmflow::cli
