#include "tests/support/emulator.h"
#include "tests/training/open_run.h"

namespace swarmflow::test {
namespace {

class Processors : public OpenRun {
 protected:
  Processors() {
    config.model = {
        .type = "llama", .layers = 1, .width = 16, .heads = 2, .context = 12, .vocab = 32, .dropout = 0.1};
    config.data.tokenizer = "char";
    config.batch = {.microbatches = 3, .microbatch_size = 1};
    config.placement.balance = training::Balance::kEven;  // Or an emulated replica would get no microbatch.
  }

  void StartEmulated(const std::string& processor) {
    // The emulator does not pass on the call that asks which account holds a socket.
    const fs::path log = folder / (processor + ".log");
    emulated[processor] = std::make_unique<Process>(
        ProcessOptions{.command = {"/usr/bin/env", kEmulator, "-cpu", processor,
                                   ProgramPath("swarmflow-worker"), "--address", cluster.ServerAddress(),
                                   "--name", processor, "--roles", "stages", "--allow-unauthenticated"},
                       .output = log,
                       .errors = log});
  }

  // Until they alone are the model's replicas, and have made some steps.
  void TrainOn(const std::vector<std::string>& workers) {
    const training::Progress placed = Await([&](const training::Progress& progress) {
      return progress.stages.size() == 1 && std::ranges::is_permutation(progress.stages[0].workers, workers);
    });
    AwaitStep(placed.step + 3);
  }

  std::map<std::string, std::unique_ptr<Process>> emulated;
};

TEST_F(Processors, ARunGoesToEmulatedOnesOfBothMakersAndBackWithTheSameBits) {
  if (!HasEmulator()) GTEST_SKIP() << kNoEmulator;
  if (std::getenv("SWARMFLOW_TEST_WORKER") != nullptr)
    GTEST_SKIP() << "another backend is another kind of arithmetic";
  cluster.StartWorker("workflows", {"--roles", "workflows"});
  Begin(1, /*replicas=*/3);
  TrainOn({"w1"});
  EXPECT_THAT(Now().missing_replicas,
              testing::ElementsAre(HasSubstr("start another"), HasSubstr("start another")));

  // They take a while to start, in which the run would make many steps.
  Train({"pause", kRun});
  StartEmulated(kAmdProcessor);
  StartEmulated(kIntelProcessor);
  WaitUntil([&] { return client.Workers().size() == 4; });
  Train({"resume", kRun});
  TrainOn({"w1", kAmdProcessor, kIntelProcessor});
  EXPECT_THAT(Now().missing_replicas, testing::IsEmpty());
  Kill("w1");
  TrainOn({kAmdProcessor, kIntelProcessor});

  AddWorker();
  TrainOn({"w2", kAmdProcessor, kIntelProcessor});
  emulated.clear();
  TrainOn({"w2"});
  EXPECT_EQ(StopAndExpectSameWeights().steps_recomputed, 0);
}

}  // namespace

}  // namespace swarmflow::test
