#include "cli/flags.h"

namespace swarmflow::cli {
namespace {

struct ActivityFlags {
  std::string id;
  std::uint32_t number = 0;
  std::string reason;
  InputFlags result;
};

using Action = void (*)(const Client&, const ActivityFlags&);

}  // namespace

void AddActivityCommands(CLI::App& app, const Globals& globals) {
  const auto flags = std::make_shared<ActivityFlags>();
  CLI::App* group =
      app.add_subcommand("activity", "Steer one pending activity of a workflow")->require_subcommand(1);
  group->footer(Examples({"activity retry order-1 --number 2",
                          R"(activity complete order-1 --number 2 --result '{"paid": true}')"}));
  const auto add = [&](const char* name, const char* help, const char* done, Action act) {
    CLI::App* command = group->add_subcommand(name, help);
    AddFlag(*command, "WORKFLOW", std::string("-w,--id,") + kOtherIdFlags, flags->id, "The workflow's id");
    command
        ->add_option("--number", flags->number,
                     "The activity's number, which `workflow describe` shows after #")
        ->required()
        ->check(CLI::Range(1U, UINT32_MAX));
    return command->callback([&globals, flags, done, act] {
      Require(flags->id, "the workflow's id");
      act(globals.Connect(), *flags);
      globals.Print({{"id", flags->id}, {"number", flags->number}},
                    {{std::format("{} activity {} of '{}'", done, flags->number, flags->id)}});
    });
  };
  add("retry", "Cut its backoff short, or give up its running attempt for another", "retried",
      [](const Client& client, const ActivityFlags& given) { client.RetryActivity(given.id, given.number); });
  add("fail", "Fail it for good, whatever its retry policy", "failed",
      [](const Client& client, const ActivityFlags& given) {
        client.FailActivity(given.id, given.number, given.reason);
      })
      ->add_option("--reason", flags->reason, "The workflow sees it in the failure");
  add("complete", "Give the workflow a result in its place", "completed",
      [](const Client& client, const ActivityFlags& given) {
        client.CompleteActivity(given.id, given.number, given.result.Read());
      })
      ->add_option("--result", flags->result.text, "The result; null for an activity that has none")
      ->type_name("JSON")
      ->required();
  add("pause", "Start no further attempt until it is resumed", "paused",
      [](const Client& client, const ActivityFlags& given) { client.PauseActivity(given.id, given.number); });
  add("resume", "End a pause, and try it at once", "resumed",
      [](const Client& client, const ActivityFlags& given) { client.ResumeActivity(given.id, given.number); })
      ->alias("unpause");
}

}  // namespace swarmflow::cli
