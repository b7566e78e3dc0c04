// Fine-tuning a tiny Llama on chats. tests/oracles compares the numbers with transformers'.
#include "activities/client/config_file.h"
#include "activities/storage/run_folder.h"
#include "tests/fuzz/parsers.h"
#include "tests/support/training_support.h"

namespace swarmflow::test {
namespace {

using Json = nlohmann::json;
using Words = std::vector<std::string>;

constexpr const char* kChatTemplate =
    "{% for m in messages %}{{ m.role }}:\n{{ m.content }}<|endoftext|>{% endfor %}{% if "
    "add_generation_prompt %}assistant:\n{% endif %}";

Json TrainLocally(Words words) {
  words.insert(words.begin(), {"train", "local", "--ui", "off", "--workers", "1"});
  return SwarmctlJson(std::move(words));
}

// A Hugging Face folder of a Llama that has been trained on plain text.
const fs::path& BaseModel() {
  static const TempFolder folder;
  static const fs::path model = [] {
    MakeDirectories(folder / "words");
    WriteFile(folder / "words/tokenizer.json", SampleBpe());
    WriteFile(folder / "words/tokenizer_config.json", Json{{"tokenizer_class", "PreTrainedTokenizerFast"},
                                                           {"eos_token", "<|endoftext|>"},
                                                           {"chat_template", kChatTemplate}}
                                                          .dump());
    training::Config config = TinyConfig(folder.Path(), 30);
    config.data.tokenizer = folder / "words";
    config.model = {.type = "llama",
                    .layers = 3,
                    .width = 32,
                    .context = 64,
                    .vocab = 262,
                    .tie_embeddings = true,
                    .kv_heads = 2};
    config.checkpoint.dir.clear();
    TrainLocally({SaveConfig(folder.Path(), config), "--dir", folder / "run"});
    SwarmctlJson(
        {"train", "export", "--dir", folder / "run", "--format", "huggingface", "--to", folder / "model"});
    return folder / "model";
  }();
  return model;
}

class FineTuning : public ::testing::Test {
 protected:
  FineTuning() {
    std::string lines;
    for (int i = 0; i < 110; ++i) {
      const Json user{{"role", "user"}, {"content", SampleText(1 + (i * 7 % 30))}};
      lines += Json{{"messages", {user, {{"role", "assistant"}, {"content", "the end"}}}}}.dump() + '\n';
    }
    WriteFile(chats, lines);
  }

  TempFolder folder;
  const fs::path chats = folder / "chats.jsonl";
};

TEST_F(FineTuning, AdaptersEndTheSameUnderKillsOnAnyWorkersAndAreAllThatIsSaved) {
  training::Config config = training::LoadConfig({.data = chats, .model = BaseModel()});
  config.lora = {.rank = 4, .dropout = 0.1, .base_precision = training::Precision::kBfloat16};
  config.data.packing = true;
  config.optimizer.lr = 0.01;
  config.epochs = 4;
  config.batch = {.microbatches = 3, .microbatch_size = 2};
  config.checkpoint.every_steps = 10;
  config.placement.balance = training::Balance::kEven;
  TestCluster cluster("2");
  const auto start = [&](const std::string& id) {
    config.checkpoint.dir = folder / id;
    StartTraining(cluster, id, config);
  };
  const auto kill_at = [&](const std::string& id, const std::string& point) {
    cluster.Arm(point);
    start(id);
    cluster.Workers().at(cluster.AwaitStoppedWorker())->Stop(SIGKILL);
    cluster.Revive();
    return AwaitStatus(cluster, id, "completed");
  };

  StartWorkers(cluster, 1);
  start("calm");
  const training::Progress calm = AwaitStatus(cluster, "calm", "completed");
  const std::vector<training::LoggedStep> steps = training::StepsOf(cluster.MakeClient(), "calm");
  EXPECT_EQ(steps.front().step, 0);
  EXPECT_LT(calm.validation_loss.value(), steps.front().validation_loss.value() - 0.5);
  EXPECT_THAT(ExportedBytes(folder / "calm"), AllOf(HasSubstr("layers.2.mlp.down.lora_b"),
                                                    Not(HasSubstr(".weight")), Not(HasSubstr("embed"))));

  StartWorkers(cluster, 3);
  config.model.backward = training::BackwardMode::kRecompute;
  const training::Progress split = kill_at("split", "backward-17");
  EXPECT_EQ(split.weights_sha256, calm.weights_sha256);
  EXPECT_THAT(split.steps_recomputed, AllOf(testing::Ge(7), testing::Le(17)));

  config.placement.replicas = 2;
  const training::Progress replicated = kill_at("replicated", "update-25");
  EXPECT_EQ(replicated.weights_sha256, calm.weights_sha256);
  EXPECT_EQ(replicated.recoveries, 1);
  EXPECT_EQ(replicated.steps_recomputed, 0);
}

TEST_F(FineTuning, ARunTakesMoreEpochsWithoutAJumpInItsRateAndItsResultCanBeUsed) {
  const fs::path run = folder / "run";
  const Words given = {"--model", BaseModel(),         "--data", chats,
                       "--set",   "optimizer.lr=0.01", "--set",  "optimizer.schedule=cosine"};
  const auto with = [&](Words words) {
    words.append_range(given);
    return words;
  };
  const Json planned = SwarmctlJson(with({"train", "check"}));
  EXPECT_EQ(planned["passes"], 3);
  const int steps = TrainLocally(with({"--dir", run}))["step"];
  EXPECT_EQ(steps, planned["steps"]);
  fs::rename(chats, folder / "moved.jsonl");
  EXPECT_EQ(TrainLocally({"--dir", run, "--set", "epochs=9"})["step"], 3 * steps);

  const Json rows = SwarmctlJson({"train", "metrics", "--dir", run, "--dir", run});
  ASSERT_EQ(rows.size(), 2 * ((3 * steps) + 1));
  EXPECT_EQ(rows[0]["run"], run.string());
  const auto rate = [&](int step) { return rows[step]["learning_rate"].get<double>(); };
  for (int step = steps + 1; step <= 3 * steps; ++step) ASSERT_LT(rate(step), 1.26 * rate(step - 1)) << step;
  EXPECT_GT(rate(2 * steps), 50 * rate(steps));

  const Json before =
      SwarmctlJson({"train", "eval", "--model", BaseModel(), "--data", folder / "moved.jsonl"});
  const Json after = SwarmctlJson({"train", "eval", "--dir", run, "--data", folder / "moved.jsonl"});
  EXPECT_THAT(Swarmctl({"train", "eval", "--dir", run, "--data", folder / "moved.jsonl", "--set",
                        "data.tokenizer=char"})
                  .errors,
              HasSubstr("trained with another tokenizer"));
  EXPECT_EQ(after["tokens"], 110 * 6);
  EXPECT_EQ(before["tokens"], after["tokens"]);
  EXPECT_LT(after["loss"], before["loss"].get<double>() / 10);
  EXPECT_EQ(SwarmctlJson({"train", "generate", "--dir", run, "--chat", "--prompt", "a", "--temperature", "5",
                          "--top-p", "0.001"})["text"],
            "the end");
}

TEST_F(FineTuning, AdaptersGoOnInAnotherFolderThatNeedsNoOther) {
  const Words given = {"--model", BaseModel(),
                       "--data",  chats,
                       "--set",   "lora.rank=2",
                       "--set",   "lora.targets=q_proj, v_proj",
                       "--set",   "optimizer.schedule=constant"};
  const auto train = [&](const char* name, Words words) {
    words.insert(words.end(), {"--dir", folder / name});
    return TrainLocally(std::move(words));
  };
  Words shorter = given;
  shorter.insert(shorter.end(), {"--set", "steps=5"});
  train("first", shorter);
  const Json more = train("second", {"--from", folder / "first", "--set", "epochs=3"});
  EXPECT_EQ(more["weights_sha256"], train("whole", given)["weights_sha256"]);
  EXPECT_EQ(SwarmctlJson({"train", "metrics", "--dir", folder / "second"}).front()["step"], 6);
  EXPECT_THAT(Swarmctl({"train", "local", "--from", folder / "first", "--dir", folder / "other", "--set",
                        "steps=9", "--set", "lora.rank=4"})
                  .errors,
              HasSubstr("lora.rank is 2 there and 4 here"));

  WriteFile(chats, ReadFile(chats) + R"({"messages": [{"role": "user", "content": "no answer"}]})");
  EXPECT_THAT(Swarmctl({"train", "local", "--dir", folder / "first", "--ui", "off"}).errors,
              HasSubstr("has been written since"));
  const Json other = train("third", {"--from", folder / "first", "--data", chats, "--set", "epochs=1",
                                     "--set", "optimizer.schedule=linear"});
  EXPECT_EQ(other["warnings"],
            Json({"examples that have no answer within model.context, and are left out: 1"}));
  // The schedule begins anew, with its warm-up.
  EXPECT_EQ(SwarmctlJson({"train", "metrics", "--dir", folder / "third"})[4]["learning_rate"], 2e-4);

  fs::remove_all(folder / "first");
  const Words merge = {"train",    "export",      "--dir", folder / "second",
                       "--format", "huggingface", "--to",  folder / "out"};
  SwarmctlJson(merge);
  const fs::path base = training::ConvertedWeights(folder / "second/checkpoints");
  std::string bytes = ReadFile(base);
  bytes[bytes.size() - 4] ^= 1;
  WriteFile(base, bytes);
  EXPECT_THAT(Swarmctl(merge).errors, HasSubstr("has changed since the run began"));
}

}  // namespace
}  // namespace swarmflow::test
