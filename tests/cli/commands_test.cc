// swarmctl against a real server, and a worker in this process.
#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include "common/text.h"
#include "swarmflow/testing.h"
#include "tests/support/training_support.h"
#include "workflows/examples/examples.h"

namespace swarmflow::test {
namespace {

using Words = std::vector<std::string>;

constexpr Activity<void(std::string)> kComplain{"Complain"};
constexpr Signal<std::string> kSay{"say"};
constexpr Update<std::string(std::string)> kShout{"shout"};
constexpr Workflow<std::string(std::string)> kParrot{"Parrot"};

// Its input says what else it does while it waits for kSay.
Task<std::string> Parrot(WorkflowContext& context, std::string extra) {
  const auto input = std::make_shared<std::string>(extra);
  context.OnQuery(Query<std::string()>{"input"}, input, [](const std::string& text) { return text; });
  context.OnUpdate(
      kShout, input,
      [](WorkflowContext&, std::shared_ptr<std::string> kept, std::string text) -> Task<std::string> {
        co_return * kept += text;
      },
      [](const std::string&, const std::string& text) {
        if (text.empty()) throw std::invalid_argument("say something");
      });
  if (extra.starts_with("stuck")) {
    context.Execute(kComplain, extra, {.start_to_close = 1h, .retry = {.initial_interval = 1h}}).Detach();
    context.Execute(kComplain, extra, {.start_to_close = 1h, .task_queue = "elsewhere"}).Detach();
    context.StartChild(kParrot, "", {.id = context.Info().workflow_id + "-child"});
    std::ignore = context.Sleep(72h);
  }
  const std::string word = co_await context.Receive(kSay);
  if (word == "again") co_await context.ContinueAsNew(kParrot, extra);
  if (word.starts_with("fail")) throw ApplicationError({.type = "Told", .message = word});
  co_return word;
}

class Commands : public ::testing::Test {
 protected:
  Commands() {
    WaitUntil([&] { return !client.Workers(id).empty(); });
  }

  static Words Addressed(Words words) {
    words.insert(words.begin(), {"--address", SharedCluster().ServerAddress()});
    return words;
  }
  static ProgramOutput Run(Words words) { return Swarmctl(Addressed(std::move(words))); }
  static nlohmann::json Json(Words words) { return SwarmctlJson(Addressed(std::move(words))); }

  ProgramOutput StartParrot(const std::string& input, Words more = {}) {
    more.insert(more.begin(), {"workflow", "start", "--type", "Parrot", "--task-queue", id, "--id", id,
                               "--input", nlohmann::json(input).dump()});
    return Run(std::move(more));
  }

  const std::string id = UniqueName();
  const Client client = SharedCluster().MakeClient();
  WorkerThread worker{client, {.task_queue = id, .name = "the-worker"}, [](Registry& each) {
                        each.Register(kParrot, Parrot);
                        each.Register(kComplain, [](ActivityContext&, const std::string& text) {
                          throw std::runtime_error(text);
                        });
                      }};
};

TEST_F(Commands, SteerAWorkflowFromStartToDeletion) {
  EXPECT_EQ(
      StartParrot("a", {"--attribute", "team=" + id, "--memo", "why=testing", "--run-timeout", "2h"}).errors,
      "");
  EXPECT_EQ(Json({"workflow", "update", id, "--name", "shout", "--input", R"("b")", "--update-id", "1"}),
            "ab");
  EXPECT_EQ(Json({"workflow", "update", id, "--name", "shout", "--input", R"("c")", "--update-id", "1"}),
            "ab");
  EXPECT_THAT(Run({"workflow", "update", id, "--name", "shout", "--input", R"("")"}).errors,
              HasSubstr("was rejected: say something"));
  EXPECT_EQ(Run({"workflow", "query", id, "--name", "input"}).output, "\"ab\"\n");
  EXPECT_EQ(Json({"workflow", "describe", id})["memo"]["why"], "testing");
  Json({"workflow", "signal", id, "--name", "say", "--input", R"("fail")"});
  const ProgramOutput failed = Run({"workflow", "result", id});
  EXPECT_EQ(failed.status, 1);
  EXPECT_THAT(failed.errors, HasSubstr("the workflow failed: fail (Told)"));

  EXPECT_EQ(Json({"workflow", "reset", id, "--to", "first"})["event_id"], 2);
  EXPECT_EQ(Run({"workflow", "result", id}).status, 1);
  EXPECT_EQ(Json({"workflow", "count", "--status", "Failed,timed_out", "--attribute", "team=" + id, "--since",
                  "1h"})["count"],
            2);
  const ProgramOutput page = Run({"workflow", "list", "--id", id, "--limit", "1"});
  EXPECT_THAT(page.output, ::testing::MatchesRegex("ID +TYPE +STATUS +STARTED +TOOK +RUN ID +ATTRIBUTES\n" +
                                                   id + " +Parrot +failed .*"));
  EXPECT_EQ(
      Json({"workflow", "list", "--id", id, "--page-token",
            std::vector<std::string>(absl::StrSplit(absl::StripAsciiWhitespace(page.errors), ' ')).back()})
          .size(),
      1);
  Json({"workflow", "delete", id});
  EXPECT_EQ(Run({"workflow", "describe", id}).status, 1);
}

TEST_F(Commands, AnInputThatWouldArriveAsAnotherIsRefusedOrShownAsDropped) {
  const ProgramOutput huge = Run({"workflow", "start", "--type", "Parrot", "-t", id, "--id", id, "--input",
                                  R"({"n": 123456789012345678901234567890})"});
  EXPECT_NE(huge.status, 0);
  EXPECT_THAT(huge.errors, HasSubstr("123456789012345678901234567890"));

  const WorkerThread approver(client, {.task_queue = id + "-examples"}, examples::RegisterApproval);
  Json({"workflow", "start", "--type", "Expense", "-t", id + "-examples", "--id", id, "--input", "1"});
  Json({"workflow", "signal", id, "-n", "decision", "-i",
        R"({"approved": false, "aproved": true, "by": "a"})"});
  Json({"workflow", "signal", id, "-n", "decision", "-i", R"({"approved": true, "by": "b"})"});
  EXPECT_EQ(Json({"workflow", "result", id}), "approved by b");
  EXPECT_THAT(Run({"workflow", "describe", id}).output,
              AllOf(HasSubstr("dropped"), HasSubstr("aproved"), HasSubstr("did you mean approved")));
}

TEST_F(Commands, TakeTctlsSpellings) {
  Json({"wf", "start", "--workflow_type", "Parrot", "--taskqueue", id, "--workflow_id", id, "-i", R"("x")"});
  EXPECT_EQ(Json({"--ns", "default", "wf", "query", "-w", id, "--query_type", "input"}), "x");
  EXPECT_EQ(Json({"wf", "list", "--open", "--tq", id}).size(), 1);
  Json({"wf", "signal", "--wid", id, "-n", "say", "-i", R"("done")"});
  EXPECT_EQ(Json({"wf", "result", "-w", id}), "done");
  EXPECT_EQ(Json({"taskqueue", "describe", "--taskqueue", id})["workflows"]["pollers"], 1);
  EXPECT_EQ(Run({"wf", "describe"}).status, 2);
}

TEST_F(Commands, ASignalOrAnUpdateCanStartTheWorkflowAndExecuteWaitsForIt) {
  EXPECT_EQ(Json({"workflow", "update", id, "-n", "shout", "-i", R"("!")", "--type", "Parrot", "-t", id,
                  "--start-input", R"("hi")"}),
            "hi!");
  Json({"workflow", "cancel", id});
  EXPECT_THAT(Run({"workflow", "result", id}).errors, HasSubstr("was canceled"));
  EXPECT_EQ(Json({"workflow", "signal", id, "-n", "say", "-i", R"("x")", "--type", "Parrot", "-t", id,
                  "--start-input", R"("")"})["started"],
            true);
  const ProgramOutput late = Run(
      {"workflow", "execute", "--type", "Parrot", "-t", id, "-i", R"("")", "--execution-timeout", "100ms"});
  EXPECT_EQ(late.status, 1);
  EXPECT_THAT(late.errors, HasSubstr("execution timeout of 100ms ran out"));
}

TEST_F(Commands, StartWarnsOfAQueueOrATypeThatNobodyServes) {
  const ProgramOutput unpolled =
      Run({"workflow", "start", "--type", "Parrot", "--task-queue", id + "x", "--id", id});
  EXPECT_EQ(unpolled.status, 0);
  EXPECT_THAT(unpolled.errors,
              AllOf(HasSubstr("warning: no worker polls task queue"), HasSubstr("workers poll " + id)));
  EXPECT_EQ(Json({"task-queue", "describe", id + "x"})["workflows"]["backlog"], 1);
  EXPECT_THAT(Run({"workflow", "update", id, "-n", "shout", "--timeout", "50ms"}).errors,
              HasSubstr("no worker has taken the update"));
  EXPECT_THAT(Run({"workflow", "start", "--type", "Parot", "--task-queue", id}).errors,
              HasSubstr("they have Parrot"));
  EXPECT_THAT(Run({"worker", "list", "-t", id}).output, HasSubstr("the-worker"));
}

TEST_F(Commands, DescribeSaysWhatARunWaitsForAndWhyWithNoControlCharacter) {
  const std::string nasty = "\x1b[2J\r\a\xc2\x9b\x7f";
  StartParrot("stuck" + nasty, {"--attribute", nasty + '=' + nasty, "--memo", nasty + '=' + nasty});
  WaitUntil([&] { return client.Describe(id).obstacles.size() == 2; });
  const std::string text = Run({"workflow", "describe", id}).output;
  for (const std::string& words : Words{"signal 'say'", "attempt 2), to be tried again in 59m",
                                        "queued on 'elsewhere'", "child workflow '" + id + "-child'",
                                        "a timer at", "no worker polls task queue 'elsewhere' for activities",
                                        "activity Complain failed attempt 1: stuck\\x1b[2J"}) {
    EXPECT_THAT(text, HasSubstr(words));
  }
  Json({"workflow", "signal", id, "-n", "say", "-i", nlohmann::json("fail" + nasty).dump()});
  Json({"schedule", "create", nasty, "--cron", "@yearly", "--type", nasty, "-t", nasty});
  for (const Words& command : std::vector<Words>{{"workflow", "result", id},
                                                 {"workflow", "describe", id},
                                                 {"workflow", "show", id},
                                                 {"workflow", "show", id, "-f"},
                                                 {"workflow", "list"},
                                                 {"workflow", "query", id, "-n", "input"},
                                                 {"workflow", "describe", nasty},
                                                 {"schedule", "list"},
                                                 {"schedule", "describe", nasty},
                                                 {"task-queue", "describe", nasty},
                                                 {"workflow", nasty}}) {
    for (const char* format : {"text", "json"}) {
      Words words = command;
      words.insert(words.begin(), {"--output", format});
      const ProgramOutput result = Run(words);
      const std::string all = result.output + result.errors;
      EXPECT_EQ(Printable(all, "\n"), all) << command[1];
      EXPECT_THAT(all, HasSubstr("[2J")) << command[1];
    }
  }
}

TEST_F(Commands, ShowFollowsAChainToItsEndAndItsJsonReplays) {
  const TempFolder folder;
  StartParrot("");
  Words command = Addressed({"workflow", "show", id, "--follow"});
  command.insert(command.begin(), ProgramPath("swarmctl"));
  Process follower({.command = command, .output = folder / "out", .errors = folder / "err"});
  WaitUntil([&] { return ReadFile(folder / "out").contains("WorkflowTaskCompleted"); });
  client.Send(id, kSay, "again");
  client.Call(id, kShout, "ünïcode");
  client.Send(id, kSay, "bye");
  EXPECT_EQ(follower.WaitFor(1min), 0);
  EXPECT_THAT(ReadFile(folder / "out"), AllOf(HasSubstr("WorkflowContinuedAsNew"),
                                              HasSubstr(R"(input="ünïcode")"), HasSubstr(R"(result="bye")")));

  WriteFile(folder / "history.json",
            "\xef\xbb\xbf" + Run({"workflow", "show", id, "--output", "json"}).output);
  Registry code;
  code.Register(kParrot, Parrot);
  EXPECT_NO_THROW(Replay(code, ReadHistory(folder / "history.json")));
}

TEST_F(Commands, ManageSchedulesAndNamespaces) {
  EXPECT_THAT(Run({"schedule", "create", id, "--cron", "61 * * * *", "--type", "Parrot", "-t", id}).errors,
              HasSubstr("'61' is not a minute"));
  EXPECT_EQ(Json({"schedule", "create", id, "--cron", "0 0 29 2 *", "--type", "Parrot", "-t", id, "-i",
                  R"("")"})["overlap"],
            "skip");
  Json({"schedule", "pause", id, "--note", "not now"});
  Json({"schedule", "trigger", id});
  WaitUntil([&] { return client.Count({.workflow_id = id}) == 1; });
  EXPECT_THAT(Run({"schedule", "list"}).output, HasSubstr("paused: not now"));
  Json({"schedule", "resume", id});
  EXPECT_FALSE(Json({"schedule", "update", id, "--cron", "@yearly", "--type", "Parrot", "-t", id, "--overlap",
                     "Allow"})["next_time"]
                   .is_null());
  Json({"schedule", "delete", id});

  EXPECT_EQ(Json({"namespace", "create", id, "--retention", "7d"})["retention_seconds"], 604'800);
  EXPECT_THAT(Run({"namespace", "create", id}).errors, HasSubstr("another retention"));
  EXPECT_EQ(Run({"namespace", "update", id, "--retention", "7"}).status, 2);
  EXPECT_TRUE(
      Json({"--namespace", id, "namespace", "update", "--retention", "0"})["retention_seconds"].is_null());
  EXPECT_THAT(Run({"namespace", "list"}).output, HasSubstr(id));
}

TEST(Help, HasExamplesAndTheShellCompletesCommandsAndFlags) {
  EXPECT_THAT(Swarmctl({"workflow", "reset", "--help"}).output,
              HasSubstr("\n  swarmctl workflow reset order-1 --to last\n"));
  EXPECT_THAT(Swarmctl({"trian"}).errors, HasSubstr("did you mean 'train'?"));
  const auto complete = [](const std::string& line) {
    const char* script =
        R"sh(source <("$0" completion bash); COMP_WORDS=("$0" $1); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _swarmctl; echo "${COMPREPLY[*]}")sh";
    return RunProgram({"/bin/bash", "-c", script, ProgramPath("swarmctl"), line}).output;
  };
  EXPECT_EQ(complete("wor"), "worker workflow\n");
  EXPECT_EQ(complete("wf res"), "reset result\n");
  EXPECT_EQ(complete("workflow show id --f"), "--follow\n");
  EXPECT_EQ(complete("train local --ou"), "--output\n");
}

}  // namespace
}  // namespace swarmflow::test
