#include "bench/training.h"

#include <sched.h>

#include <random>

#include "activities/client/config_file.h"
#include "activities/data/run_data.h"
#include "bench/ceiling.h"
#include "bench/swarm_run.h"

namespace swarmflow::bench {
namespace {

// Keeps this thread, and the processes that it starts, to as many cores as the peers use.
class TwoCores {
 public:
  TwoCores() {
    sched_getaffinity(0, sizeof all_, &all_);
    cpu_set_t two = all_;
    for (int cpu = CPU_SETSIZE - 1; CPU_COUNT(&two) > 2; --cpu) CPU_CLR(cpu, &two);
    sched_setaffinity(0, sizeof two, &two);
  }
  ~TwoCores() { sched_setaffinity(0, sizeof all_, &all_); }

 private:
  cpu_set_t all_{};
};

// Each ends with a checkpoint, which is timed. The first two steps are not.
training::Config ReversibleNamed(const std::string& name) {
  training::Config config{.steps = 52};
  if (name.starts_with("swarm-jax")) {
    config = {.model = {.layers = 6,
                        .width = 512,
                        .heads = 8,
                        .head_size = 128,
                        .context = 128,
                        .norm = training::Norm::kNone},
              .batch = {.microbatches = 4, .microbatch_size = 16},
              .optimizer = {.lr = 2e-4},
              .steps = 8};
  }
  if (name.ends_with("stored")) config.model.backward = training::BackwardMode::kStored;
  return config;
}

// Each of these is timed by its median step after the first two, as its peers are.
training::Config TransformerNamed(const std::string& name) {
  if (name == "gpt2-small") return {.model = {.type = "gpt2"}, .steps = 32};
  training::Config config{
      .model = {.type = "gpt2", .layers = 12, .width = 768, .heads = 12, .context = 256, .vocab = 50'257},
      .batch = {.microbatches = name == "gpt2-pipeline" ? 8 : 4, .microbatch_size = 1},
      .optimizer = {.lr = 1e-4},
      .steps = 3};
  if (name.starts_with("smollm2"))
    config.model = {.type = "llama",
                    .layers = 30,
                    .width = 576,
                    .heads = 9,
                    .context = 512,
                    .vocab = 49'152,
                    .tie_embeddings = true,
                    .kv_heads = 3,
                    .mlp_width = 1536};
  return config;
}

// Chats of common words, with questions of 5 to 44 of them and answers of 10 to 209.
training::Config LoraOnChats(const fs::path& file) {
  std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed): every run must have the same chats.
  const auto message = [&](const char* role, std::uint64_t length) {
    constexpr std::array kWords = {"the ",   "river ",  "runs ", "under ", "a ",
                                   "stone ", "bridge ", "and ",  "then ",  "north "};
    std::string text;
    for (; length > 0; --length) text += kWords.at(random() % kWords.size());
    return nlohmann::json{{"role", role}, {"content", text + "again."}};
  };
  std::string lines;
  for (int chat = 0; chat < 400; ++chat)
    lines +=
        nlohmann::json{
            {"messages", {message("user", 5 + (random() % 40)), message("assistant", 10 + (random() % 200))}}}
            .dump() +
        '\n';
  WriteFile(file, lines);
  return training::LoadConfig(
      {.data = file,
       .settings = {"lora.rank=16", "model.context=512", "data.packing=true", "data.validation_fraction=0",
                    "batch.microbatches=4", "batch.microbatch_size=1", "steps=3"},
       .model = "hf://HuggingFaceTB/SmolLM2-135M-Instruct"});
}

// Follows the run to its end, and gives the peak of its processes' memory.
double PeakPssMib(SwarmRun& run, std::int64_t steps) {
  double most = 0;
  const auto note_memory = [&, due = 0.0](const training::Progress& progress, double now) mutable {
    // Looking is not free. The peak may come with the checkpoint.
    if (now < due && progress.step < steps) return;
    due = now + 1;
    double total = TreePssMib(run.Cluster().Server().Id());
    for (const auto& [name, worker] : run.Cluster().Workers()) total += TreePssMib(worker->Id());
    most = std::max(most, total);
  };
  run.Follow(0, note_memory, Duration(200));
  return most;
}

Figures MeasureReversibleRun(const fs::path& folder, const training::Config& config) {
  SwarmRun run(folder, config, 2, /*separate_workflow=*/true);
  const double memory = PeakPssMib(run, config.steps);
  return {
      {"n", config.steps}, {"tokens_per_second", run.Last().tokens_per_second.value()}, {"pss_mib", memory}};
}

Figures MeasureTransformerRun(const fs::path& folder, const training::Config& config, int workers,
                              double tokens_per_step) {
  SwarmRun run(folder, config, workers, /*separate_workflow=*/false);
  const double memory = PeakPssMib(run, config.steps);
  const std::vector<training::LoggedStep> steps = run.Steps();
  std::vector<std::int64_t> times_ms;
  for (std::size_t i = 2; i < steps.size(); ++i) times_ms.push_back(steps[i].time_ms - steps[i - 1].time_ms);
  std::ranges::sort(times_ms);
  const auto median_ms = static_cast<double>(times_ms.at(times_ms.size() / 2));
  return {
      {"n", config.steps}, {"tokens_per_second", 1000 * tokens_per_step / median_ms}, {"pss_mib", memory}};
}

void AddCeiling(Figures& figures, double operations_per_token) {
  const double ceiling = MeasureProductCeiling();
  figures["ceiling_gflops"] = ceiling / 1e9;
  figures["share_of_ceiling"] =
      figures.at("tokens_per_second").get<double>() * operations_per_token / ceiling;
}

fs::path SaveForPeers(const fs::path& folder, training::Config config) {
  if (config.data.path.empty()) WriteLetters(config.data.path = folder / "text");
  WriteFile(folder / "config.json", nlohmann::json(config).dump());
  return folder / "config.json";
}

}  // namespace

Figures MeasureReversible(const fs::path& folder, const std::string& name, const fs::path& peers,
                          bool slow_disk_too) {
  const TwoCores pinned;
  const training::Config config = ReversibleNamed(name);
  Figures figures = MeasureReversibleRun(folder, config);
  AddCeiling(figures, OperationsPerToken(config, 1));
  AddPeer(figures, peers, config.model.Inverts() ? "pytorch-revnet" : "pytorch-1f1b",
          SaveForPeers(folder, config), {"tokens_per_second"});
  if (slow_disk_too)
    AddSlowDisk(figures, "tokens_per_second", [&] { return MeasureReversibleRun(folder, config); });
  return figures;
}

Figures MeasureTransformer(const fs::path& folder, const std::string& name, const fs::path& peers) {
  const TwoCores pinned;
  const training::Config config =
      name == "smollm2-lora" ? LoraOnChats(folder / "chats.jsonl") : TransformerNamed(name);
  auto tokens_per_step = static_cast<double>(config.TokensPerStep());
  double target_share = 1;
  if (config.lora.On()) {
    training::Config prepared = config;
    prepared.checkpoint.dir = folder / "prepared";
    v1::RunIdentity run;
    training::RunData(prepared).Prepare(run);
    const auto tokens = static_cast<double>(run.tokens().count());
    tokens_per_step =
        tokens / static_cast<double>(run.tokens().rows()) * static_cast<double>(config.batch.microbatches);
    target_share = static_cast<double>(run.tokens().targets()) / tokens;
  }
  Figures figures = MeasureTransformerRun(folder, config, name == "gpt2-pipeline" ? 2 : 1, tokens_per_step);
  AddCeiling(figures, OperationsPerToken(config, target_share));
  double fastest = 0;
  for (const char* mode : {"-threads", "-ddp"}) {
    const std::string peer = std::string(config.lora.On() ? "trl" : "transformers") + mode;
    AddPeer(figures, peers, peer, SaveForPeers(folder, config), {"tokens_per_second"});
    figures.erase(peer + ".tokens_per_second.ratio");
    fastest = std::max(fastest, figures.value(peer + ".tokens_per_second", 0.0));
  }
  if (fastest > 0)
    figures["fastest-peer.tokens_per_second.ratio"] = figures.at("tokens_per_second").get<double>() / fastest;
  return figures;
}

}  // namespace swarmflow::bench
