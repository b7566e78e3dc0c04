// `swarmctl train local`. A run that falls back to step 0 ends in the same weights too, so these count steps.
#include "activities/data/tokenizers/tokenizer.h"
#include "activities/storage/run_folder.h"
#include "tests/support/training_support.h"

namespace swarmflow::test {
namespace {

using Json = nlohmann::json;
using Words = std::vector<std::string>;

std::vector<pid_t> Descendants(pid_t pid) {
  std::vector<pid_t> all = ChildrenOf(pid);
  for (const pid_t child : std::vector(all)) all.append_range(Descendants(child));
  return all;
}

TEST(LocalProcesses, CtrlCLeavesNoProcessAndTheSameCommandResumes) {
  const TempFolder folder;
  training::Config config = TinyConfig(folder.Path(), 60);
  config.checkpoint.dir.clear();
  const std::vector<std::string> command = {"train", "local", SaveConfig(folder.Path(), config), "--dir",
                                            folder / "run"};
  for (const auto& [signal, fault_point] :
       {std::pair(SIGINT, "update-15"), std::pair(SIGKILL, "update-35")}) {
    WriteFile(folder / fault_point, "");
    ProcessOptions options{.command = command,
                           .errors = folder / "err",
                           .environment = {"SWARMFLOW_FAULT_DIR=" + folder.Path().string()}};
    options.command.insert(options.command.begin(), ProgramPath("swarmctl"));
    Process local(options);
    std::vector<pid_t> all;
    WaitUntil([&] { return std::ranges::contains(all = Descendants(local.Id()), 'T', ProcessState); });
    EXPECT_THAT(Swarmctl(command).errors, HasSubstr("another `swarmctl train local` is using"));
    local.Signal(signal);
    EXPECT_NE(local.Wait(), 0);
    if (signal == SIGINT) EXPECT_TRUE(std::ranges::all_of(all, Gone));
    WaitUntil([&] { return std::ranges::all_of(all, Gone); });
    EXPECT_EQ(SwarmctlJson({"train", "describe", "--dir", folder / "run"})["status"], "running");
  }

  std::vector<std::string> changed = command;
  changed.insert(changed.end(), {"--set", "optimizer.lr=0.5"});
  EXPECT_THAT(Swarmctl(changed).errors, HasSubstr("optimizer.lr is 0.01 there and 0.5 here"));
  WriteFile(config.data.path, SampleText() + "more");
  EXPECT_THAT(Swarmctl(command).errors, HasSubstr("has changed since the run began: it had 20000 bytes"));
  WriteFile(config.data.path, SampleText());

  const Json end = SwarmctlJson(command);
  EXPECT_THAT(end["steps_recomputed"].get<int>(), AllOf(testing::Gt(0), testing::Lt(30)));
  EXPECT_TRUE(ExportedBytes(folder / "run") == UndisturbedWeights(config));
  EXPECT_EQ(SwarmctlJson({"train", "local", "--dir", folder / "run"}), end);
}

class Local : public ::testing::Test {
 protected:
  Local() { config.checkpoint = {}; }

  static Words Command(Words words) {
    words.insert(words.begin(), {"train", "local", "--ui", "off", "--workers", "1"});
    return words;
  }
  static Json Train(Words words) { return SwarmctlJson(Command(std::move(words))); }
  static std::string Refusal(Words words) {
    const ProgramOutput result = Swarmctl(Command(std::move(words)));
    EXPECT_EQ(result.status, 1);
    return result.errors;
  }
  Json TrainIn(const fs::path& dir) { return Train({SaveConfig(folder.Path(), config), "--dir", dir}); }

  // Returns once it has made a step.
  std::unique_ptr<Process> Begin(Words words) {
    ProcessOptions options{
        .command = Command(std::move(words)), .output = folder / "out", .errors = folder / UniqueName()};
    options.command.insert(options.command.begin(), ProgramPath("swarmctl"));
    errors = options.errors;
    auto process = std::make_unique<Process>(options);
    WaitUntil([&] { return ReadFile(errors).contains("  loss "); });
    return process;
  }

  static std::vector<std::int64_t> StepsIn(const fs::path& dir) {
    std::vector<std::int64_t> steps;
    for (const Json& row : SwarmctlJson({"train", "metrics", "--dir", dir})) steps.push_back(row["step"]);
    return steps;
  }
  static std::vector<std::int64_t> Range(std::int64_t first, std::int64_t last) {
    return std::views::iota(first, last + 1) | std::ranges::to<std::vector>();
  }

  TempFolder folder;
  training::Config config = TinyConfig(folder.Path(), 20);
  fs::path errors;
};

TEST_F(Local, ARunIsSteeredByItsFolderAndAnotherGoesOnFromItsStep) {
  config.steps = 1'000'000;
  const auto local = Begin({SaveConfig(folder.Path(), config), "--dir", folder / "run"});
  SwarmctlJson({"train", "set", "--dir", folder / "run", "checkpoint.every_steps=7", "steps=2000000"});
  EXPECT_THAT(Swarmctl({"train", "events", "--dir", folder / "run"}).output,
              HasSubstr("checkpoint.every_steps"));
  SwarmctlJson({"train", "stop", "--dir", folder / "run"});
  local->Wait();
  EXPECT_THAT(Swarmctl({"train", "pause", "--dir", folder / "run"}).errors, HasSubstr("--set steps=N"));

  const std::int64_t stopped_at = SwarmctlJson({"train", "describe", "--dir", folder / "run"})["step"];
  config.steps = stopped_at + 5;
  const Words more = {"--from",        folder / "run", "--dir",
                      folder / "more", "--set",        std::format("steps={}", config.steps)};
  const Json end = Train(more);
  EXPECT_EQ(Train(more), end);
  EXPECT_EQ(StepsIn(folder / "more"), Range(stopped_at + 1, config.steps));
  EXPECT_TRUE(ExportedBytes(folder / "more") == UndisturbedWeights(config));
  EXPECT_THAT(Refusal({"--from", folder / "more", "--dir", folder / "run"}), HasSubstr("did not start from"));
}

TEST_F(Local, FromNeedsOnlyTheFolderWhateverBecameOfTheDataAndTheTokenizer) {
  const auto characters = [](std::u32string_view text) {
    return training::Tokenizer::OfCharacters({text.begin(), text.end()})->Json();
  };
  for (const std::string& tokenizer : {std::string("byte"), (folder / "tokenizer.json").string()}) {
    const TempFolder runs;
    config.steps = 20;
    config.data.tokenizer = tokenizer;
    WriteFile(config.data.path, SampleText());
    WriteFile(folder / "tokenizer.json", characters(U"\n .abcdefghijklmnopqrstuvwxyz"));
    TrainIn(runs / "first");
    config.steps = 30;
    const std::string expected = UndisturbedWeights(config);

    fs::rename(runs / "first", runs / "moved");
    WriteFile(config.data.path, std::string(20'000, 'a'));
    WriteFile(folder / "tokenizer.json", characters(U"\t\n .abcdefghijklmnopqrstuvwxyz"));
    Train({"--from", runs / "moved", "--dir", runs / "second", "--set", "steps=25"});
    fs::remove(config.data.path);
    fs::remove_all(runs / "moved");
    Train({"--from", runs / "second", "--dir", runs / "third", "--set", "steps=30"});
    EXPECT_EQ(StepsIn(runs / "third"), Range(26, 30));
    EXPECT_TRUE(ExportedBytes(runs / "third") == expected) << tokenizer;
  }
}

TEST_F(Local, WeightsOfAnotherTokenizerOrNumberOfHeadsAreRefused) {
  config.data.tokenizer = "char";
  TrainIn(folder / "run");
  SwarmctlJson({"train", "export", "--dir", folder / "run", "--to", folder / "weights"});
  EXPECT_THAT(Refusal({"--from", folder / "run", "--dir", folder / "other", "--set", "steps=30", "--set",
                       "data.tokenizer=byte"}),
              HasSubstr("trained with another tokenizer"));

  config.model.init_weights = folder / "weights";
  const auto check = [&](const Words& settings) {
    Words words = {"train", "check", SaveConfig(folder.Path(), config)};
    for (const std::string& setting : settings) words.insert(words.end(), {"--set", setting});
    return Swarmctl(words).errors;
  };
  EXPECT_EQ(check({}), "");
  EXPECT_THAT(check({"model.heads=4", "model.head_size=2"}), HasSubstr("model.heads is 2 there and 4 here"));
  WriteFile(config.data.path, "#" + SampleText());
  const std::string own = (folder / "weights.tokenizer.json").string();
  EXPECT_THAT(check({}), HasSubstr("set data.tokenizer to " + own));
  WriteFile(config.data.path, SampleText(9000));
  EXPECT_EQ(check({"data.tokenizer=" + own}), "");
}

TEST_F(Local, AMovedOrCopiedFolderGoesOnWhereItIs) {
  config.steps = 1'000'000;
  config.checkpoint.every_steps = 0;
  Begin({SaveConfig(folder.Path(), config), "--dir", folder / "run"})->Stop(SIGINT, 1min);
  const std::int64_t saved =
      SwarmctlJson({"train", "export", "--dir", folder / "run", "--to", folder / "weights"})["step"];
  EXPECT_GT(saved, 0);
  EXPECT_THAT(Swarmctl({"train", "export", "--dir", folder / "run", "--to", config.data.path}).errors,
              HasSubstr("is not an earlier export"));
  ASSERT_EQ(RunProgram({"/bin/cp", "-a", folder / "run", folder / "copy"}).status, 0);
  fs::rename(config.data.path, folder / "away");

  const auto go_on = [&](const fs::path& dir) {
    const auto local = Begin({"--dir", dir});
    WaitUntil([&] { return SwarmctlJson({"train", "describe", "--dir", dir})["step"] > saved + 5; });
    SwarmctlJson({"train", "stop", "--dir", dir});
    local->Wait();
    const Json end = SwarmctlJson({"train", "describe", "--dir", dir});
    EXPECT_EQ(end["steps_recomputed"], 0);
    EXPECT_EQ(StepsIn(dir), Range(1, end["step"]));
    return end["step"].get<std::int64_t>();
  };
  config.steps = go_on(folder / "copy");
  EXPECT_TRUE(ExportedBytes(folder / "run") == ReadFile(folder / "weights"));
  fs::rename(folder / "run", folder / "moved");
  go_on(folder / "moved");
  EXPECT_FALSE(fs::exists(folder / "run"));
  fs::rename(folder / "away", config.data.path);
  EXPECT_TRUE(ExportedBytes(folder / "copy") == UndisturbedWeights(config));
}

TEST_F(Local, AFinishedRunTakesMoreStepsInPlace) {
  TrainIn(folder / "run");
  const Json before = SwarmctlJson({"train", "metrics", "--dir", folder / "run"});
  config.steps = 30;
  const Json end = TrainIn(folder / "run");
  EXPECT_EQ(TrainIn(folder / "run"), end);
  fs::rename(folder / "run", folder / "moved");
  Train({"--dir", folder / "moved", "--set", "steps=35"});
  EXPECT_EQ(StepsIn(folder / "moved"), Range(1, 35));
  EXPECT_EQ(SwarmctlJson({"train", "metrics", "--dir", folder / "moved"})[19], before[19]);  // With its time.
  config.steps = 35;
  EXPECT_TRUE(ExportedBytes(folder / "moved") == UndisturbedWeights(config));
  EXPECT_THAT(Refusal({"--dir", folder / "moved", "--set", "steps=40", "--set", "seed=2"}),
              HasSubstr("seed is 1 there and 2 here"));
}

TEST_F(Local, MoreStepsKeepTheBestCheckpointAndPruneTheRest) {
  config.checkpoint.every_steps = config.eval.every_steps = 5;
  config.checkpoint.keep = 1;
  config.checkpoint.keep_best = true;
  config.optimizer.lr = 1e-30;  // So no validation beats the first.
  EXPECT_EQ(TrainIn(folder / "run")["best_step"], 5);
  for (const char* steps : {"steps=30", "steps=40"})
    EXPECT_EQ(Train({"--dir", folder / "run", "--set", steps})["best_step"], 5);
  EXPECT_THAT(training::RunFolder(folder / "run/checkpoints").Checkpoints() | std::views::keys |
                  std::ranges::to<std::set>(),
              ElementsAre(5, 30, 40));
}

TEST_F(Local, AChangedRateHoldsThroughEveryExtension) {
  config.steps = 1'000'000;
  const auto process = Begin({SaveConfig(folder.Path(), config), "--dir", folder / "run"});
  SwarmctlJson({"train", "set", "--dir", folder / "run", "optimizer.lr=0.0002"});
  SwarmctlJson({"train", "stop", "--dir", folder / "run"});
  process->Wait();
  std::int64_t step = SwarmctlJson({"train", "describe", "--dir", folder / "run"})["step"];
  for (int i = 0; i < 2; ++i)
    EXPECT_EQ(Train({"--dir", folder / "run", "--set", std::format("steps={}", step += 3)})["learning_rate"],
              0.0002);
}

TEST_F(Local, TheRunsCopyOfItsDataIsOpenOnlyToThoseWhoCanReadTheData) {
  using enum fs::perms;
  config.steps = 1;
  const auto readers = [&](fs::perms of_folder) {
    fs::permissions(folder.Path(), of_folder);
    const fs::path run = folder / UniqueName();
    TrainIn(run);
    return fs::status(run / "checkpoints/run-inputs/train.npy").permissions() & (group_all | others_all);
  };
  EXPECT_EQ(readers(owner_all), none);
  EXPECT_EQ(readers(owner_all | group_exec), group_read);
}

TEST_F(Local, AFullDiskIsNamedAndTheRunGoesOnWhenThereIsRoom) {
  const std::optional<SmallDisk> disk = SmallDisk::Mount(folder / "disk", "200m");
  if (!disk) GTEST_SKIP() << "making a mount namespace takes root";
  config.steps = 1'000'000;
  config.checkpoint.every_steps = 0;  // So that it is the database that runs out of room.
  const fs::path run = folder / "disk/run";
  const auto local = Begin({SaveConfig(folder.Path(), config), "--dir", run});
  disk->Fill();
  WaitUntil([&] { return ReadFile(errors).contains("is full"); });
  Json held;
  WaitUntil([&] { return (held = SwarmctlJson({"train", "describe", "--dir", run}))["status"] == "paused"; });
  EXPECT_THAT(held["message"].get<std::string>(), HasSubstr("is full"));
  disk->MakeRoom();
  Json now;
  WaitUntil([&] {
    return ReadFile(errors).contains("answers again") &&
           (now = SwarmctlJson({"train", "describe", "--dir", run}))["status"] == "running";
  });
  WaitUntil([&, step = now["step"].get<int>()] {
    return (now = SwarmctlJson({"train", "describe", "--dir", run}))["step"] > step + 500;
  });
  EXPECT_EQ(now["steps_recomputed"], 0);
  local->Stop(SIGINT, 1min);
}

}  // namespace
}  // namespace swarmflow::test
