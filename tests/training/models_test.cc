#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include "tests/training/open_run.h"

namespace swarmflow::test {
namespace {

class TiedGpt2 : public OpenRun {
 protected:
  TiedGpt2() {
    config.model = {.type = "gpt2",
                    .layers = 3,
                    .width = 16,
                    .heads = 2,
                    .widening = 2,
                    .context = 12,
                    .vocab = 32,
                    .dropout = 0.1};
    config.data.tokenizer = "char";
    config.eval.every_steps = 30;
  }
};

TEST_F(TiedGpt2, KeepsItsBitsAcrossWorkerCountsAndKillsAndLogsEachStepOnce) {
  Begin(3);
  const std::int64_t step = ((Now().step / 40) + 4) * 40 + 15;
  cluster.Arm(std::format("exchange-{}", step));
  EXPECT_EQ(cluster.AwaitStoppedWorker(), "w3");  // It has the head, and is sending the tied gradient.
  Kill("w3");
  Await([](const training::Progress& progress) { return progress.steps_recomputed > 0; });
  EXPECT_THAT(AwaitWorking(cluster, kRun, 2).stages.front().layers, Not(Contains("head")));

  // One copy on two workers, and one whole on a third.
  Train({"set", kRun, "placement.replicas=2"});
  AddWorker();
  AwaitWorking(cluster, kRun, 3);
  Kill("w1");
  AwaitWorking(cluster, kRun, 2);
  const std::int64_t reached = Now().step;
  EXPECT_GE(Train({"metrics", kRun}).size(), reached);

  const training::Progress end = StopAndExpectSameWeights();
  const std::vector<std::string> rows =
      absl::StrSplit(absl::StripAsciiWhitespace(Swarmctl(Addressed({"metrics", kRun})).output), '\n');
  ASSERT_EQ(rows.size(), end.step + 1);
  EXPECT_EQ(rows[0], "step,time,loss,gradient_norm,learning_rate,validation_loss");
  for (std::int64_t row = 1; row < end.step; ++row) {
    ASSERT_TRUE(rows[row].starts_with(std::format("{},", row))) << rows[row];
    ASSERT_EQ(rows[row].ends_with(','), row % 30 != 0) << rows[row];
  }
}

TEST(OwnData, IsTokenizedTrainedOnAndItsBestCheckpointKeptAndGeneratedFrom) {
  const TempFolder folder;
  training::Config config = TinyConfig(folder.Path(), 60);
  MakeDirectories(folder / "corpus");
  WriteFile(folder / "corpus/a.jsonl", nlohmann::json{{"body", SampleText() + "é"}}.dump());
  // Unlike the training text, so that its loss soon rises.
  WriteFile(folder / "held.txt", std::string(500, 'y'));
  config.data = {.path = folder / "corpus",
                 .validation_path = folder / "held.txt",
                 .field = "body",
                 .tokenizer = "char"};
  config.model.type = "gpt2";
  config.eval.every_steps = 7;
  config.checkpoint = {.every_steps = 20, .keep = 1, .keep_best = true};
  const std::string dir = folder / "run";
  const nlohmann::json end =
      SwarmctlJson({"train", "local", SaveConfig(folder.Path(), config), "--dir", dir, "--ui", "off"});

  nlohmann::json validated = SwarmctlJson({"train", "metrics", "--dir", dir});
  std::erase_if(validated.get_ref<nlohmann::json::array_t&>(),
                [](const auto& row) { return row["validation_loss"].is_null(); });
  const nlohmann::json best =
      std::ranges::min(validated.get_ref<nlohmann::json::array_t&>(), {},
                       [](const nlohmann::json& row) { return row["validation_loss"].get<double>(); });
  EXPECT_LT(best["step"], 60);
  EXPECT_EQ(end["best_step"], best["step"]);
  EXPECT_EQ(training::RunFolder(folder / "run/checkpoints").Checkpoints().size(), 2);
  EXPECT_EQ(SwarmctlJson({"train", "export", "--dir", dir, "--best", "--format", "huggingface", "--to",
                          folder / "out"})["step"],
            best["step"]);
  EXPECT_THAT(
      Swarmctl({"train", "export", "--dir", dir, "--format", "huggingface", "--to", folder / "corpus"})
          .errors,
      HasSubstr("is not an earlier export"));

  const auto generate = [&](std::vector<std::string> flags) -> std::string {
    flags.insert(flags.begin(), {"train", "generate", "--dir", dir, "--prompt", "é the", "--length", "40"});
    return SwarmctlJson(flags)["text"];
  };
  const std::string likeliest = generate({"--temperature", "0"});
  EXPECT_EQ(likeliest.size(), 40);
  EXPECT_EQ(generate({"--top-k", "1", "--temperature", "5"}), likeliest);
  EXPECT_NE(generate({"--top-k", "3", "--temperature", "5"}), likeliest);
  EXPECT_THAT(Swarmctl({"train", "generate", "--dir", dir, "--prompt", "Z"}).errors,
              HasSubstr(R"(no token for "Z")"));
}

TEST(OwnModel, TrainsOnItsOwnWorkersToTheSameBitsAndOthersRefuseIt) {
  const TempFolder folder;
  training::Config config = TinyConfig(folder.Path(), 40);
  config.model = {.type = "custom:parallel",
                  .layers = 2,
                  .width = 16,
                  .context = 12,
                  .dropout = 0.1,
                  .tie_embeddings = true,
                  .options = {{"mlp_scale", 2}}};
  const std::string parallel = ProgramPath("parallel-worker");
  const auto train = [&](const char* workers) {
    return SwarmctlJson({"train", "local", SaveConfig(folder.Path(), config), "--dir", folder / workers,
                         "--workers", workers, "--worker", parallel, "--set", "checkpoint.dir="});
  };
  const nlohmann::json alone = train("1");
  EXPECT_LT(alone["validation_loss"], 3);  // It starts at 5.5.
  EXPECT_EQ(train("3")["weights_sha256"], alone["weights_sha256"]);
  EXPECT_EQ(SwarmctlJson({"train", "export", "--dir", folder / "3", "--to",
                          folder / "w.safetensors"})["weights_sha256"],
            alone["weights_sha256"]);
  EXPECT_EQ(SwarmctlJson({"train", "generate", "--dir", folder / "3", "--worker", parallel, "--prompt", "the",
                          "--length", "5"})["step"],
            40);

  const fs::path file = SaveConfig(folder.Path(), config);
  const std::string weights = ReadFile(folder / "w.safetensors");
  EXPECT_EQ(SwarmctlJson({"train", "check", file, "--worker", parallel})["parameters"],
            (weights.size() - 8 - *reinterpret_cast<const std::uint64_t*>(weights.data())) / sizeof(float));
  EXPECT_THAT(Swarmctl({"train", "check", file}).errors, HasSubstr("give --worker PROGRAM"));

  StartWorkers(SharedCluster(), 1);
  StartTraining(SharedCluster(), "parallel", config);
  EXPECT_THAT(AwaitStatus(SharedCluster(), "parallel", "failed").message.value(),
              HasSubstr("this worker has reversible,gpt2,llama;"));
}

TEST(OwnModel, AWorkerWithOtherCodeForItIsLeftOutAndToldWhy) {
  TestCluster cluster;
  training::Config config = TinyConfig(cluster.Path(), 1'000'000);
  config.model = {.type = "custom:parallel", .layers = 2, .width = 16, .context = 12};
  const auto start = [&](const fs::path& program, const std::string& name) {
    return std::make_unique<Process>(
        ProcessOptions{.command = {program, "--address", cluster.ServerAddress(), "--name", name},
                       .errors = cluster.LogOf(name)});
  };
  const auto await = [&](const std::function<bool(const training::Progress&)>& condition) {
    WaitUntil([&] { return condition(ProgressOf(cluster, "run")); });
    return ProgressOf(cluster, "run");
  };
  const auto first = start(ProgramPath("parallel-worker"), "first");
  StartTraining(cluster, "run", config);
  await([](const training::Progress& run) { return run.step > 0; });

  const auto other = start(ProgramPath("../tests/other_parallel_worker"), "other");
  const auto same = start(ProgramPath("parallel-worker"), "same");
  const training::Progress shared = await(
      [](const training::Progress& run) { return WorkersIn(run).size() == 2 && !run.excluded.empty(); });
  EXPECT_THAT(WorkersIn(shared), ElementsAre("first", "same"));
  EXPECT_THAT(shared.excluded.at(0).reason, HasSubstr("it computes layers.0 with other operations"));
  WaitUntil([&] {
    return ReadFile(cluster.LogOf("other")).contains("its code for custom:parallel is not the run's");
  });
}

TEST(DataCommands, PrepareWritesWhatInspectCountsAndOverwritesNothingElse) {
  const TempFolder folder;
  WriteFile(folder / "a.txt", "abcab é");
  const auto prepare = [&](const char* to) {
    return Swarmctl({"data", "prepare", folder / "a.txt", "--tokenizer", "Char", "--to", folder / to});
  };
  EXPECT_EQ(prepare("a.npy").status, 0);
  EXPECT_EQ(prepare("a.npy").status, 0);
  const nlohmann::json found = SwarmctlJson({"data", "inspect", folder / "a.npy"});
  EXPECT_EQ(found["first_ids"], nlohmann::json({1, 2, 3, 1, 2, 0, 4}));
  EXPECT_EQ(found["first_text"], "abcab é");
  EXPECT_EQ(found["least_vocab"], 5);
  EXPECT_THAT(Swarmctl({"data", "inspect", folder / "a.npy", "--vocab", "4"}).errors,
              HasSubstr("id 4 at token 6 (byte 134)"));
  WriteFile(folder / "mine.bin", "mine");
  EXPECT_THAT(prepare("mine.bin").errors, HasSubstr("delete it, or choose another name"));
  EXPECT_EQ(ReadFile(folder / "mine.bin"), "mine");
}

}  // namespace
}  // namespace swarmflow::test
