// Which examples are held out, which share a row, and which a step takes.
#include <absl/strings/str_replace.h>

#include "activities/data/corpus.h"
#include "activities/data/run_data.h"
#include "tests/support/training_support.h"

namespace swarmflow::test {
namespace {

class Examples : public ::testing::Test {
 protected:
  // Document i is i % 20 + 2 bytes of the value 100 + i, in a file of its own, and a line break.
  Examples() {
    for (int i = 0; i < kDocuments; ++i) {
      const fs::path file = folder / "data" / (i < 80 ? "a" : "b") / std::format("{:03}", i);
      MakeDirectories(file.parent_path());
      WriteFile(file, std::string((i % 20) + 2, static_cast<char>(100 + i)));
    }
    config.data = {.path = folder / "data", .validation_fraction = 0.2};
    config.model = {.type = "llama", .context = 40};
    config.batch = {.microbatches = 3, .microbatch_size = 2};
  }

  // How often each document's byte is a target.
  static void Count(const training::TokenBatch& batch, std::map<std::int64_t, int>& counts) {
    const std::int64_t time = batch.Time(0);
    for (std::int64_t i = 0; i < std::ssize(batch.weights); ++i) {
      if (batch.weights[i] > 0) ++counts[batch.tokens[i + (i / time)] - 100];
    }
  }

  static constexpr int kDocuments = 100;
  TempFolder folder;
  training::Config config = TinyConfig(folder.Path(), 1);
};

TEST_F(Examples, EachCountsOnceInEveryEpochOrIsHeldOutWhole) {
  for (const bool packing : {false, true}) {
    config.data.packing = packing;
    const v1::RunIdentity run = PreparedRun(config);
    const training::DataSplit split(config, run);
    training::Corpus corpus(config, run);
    std::map<std::int64_t, int> held_out;
    for (std::int64_t batch = 0; batch < split.batches; ++batch)
      Count(corpus.ValidationBatch(batch), held_out);
    EXPECT_NEAR(static_cast<double>(split.held_out), 0.25 * static_cast<double>(split.training), 30);
    EXPECT_LT(held_out.begin()->first, 80);

    for (int epoch = 0; epoch < 3; ++epoch) {
      std::map<std::int64_t, int> counts;
      for (std::int64_t step = epoch * split.steps_per_epoch; step < (epoch + 1) * split.steps_per_epoch;
           ++step) {
        double weight = 0;
        for (int microbatch = 0; microbatch < 3; ++microbatch) {
          const training::TokenBatch batch = corpus.TrainingBatch(step, microbatch);
          Count(batch, counts);
          weight += std::ranges::fold_left(batch.weights, 0.0, std::plus());
        }
        ASSERT_NEAR(weight, 3, 1e-5);
      }
      for (int i = 0; i < kDocuments; ++i) ASSERT_EQ(counts[i], held_out.contains(i) ? 0 : (i % 20) + 2) << i;
    }
    EXPECT_NE(corpus.TrainingBatch(0, 0).tokens, corpus.TrainingBatch(split.steps_per_epoch, 0).tokens);
    if (packing) EXPECT_LE(split.samples, (split.training / 41) + 2);
  }
}

TEST_F(Examples, TheSeedChoosesTheDocumentsThatARowOfTokensHoldsOut) {
  std::set<std::string> choices;
  for (config.seed = 1; config.seed <= 3; ++config.seed) {
    const v1::RunIdentity run = PreparedRun(config);
    const auto bytes_in = [](const v1::TokenFile& file) {
      return ReadFile(file.path()).substr(file.offset());
    };
    const std::string held_out = bytes_in(run.validation());
    EXPECT_LT(static_cast<unsigned char>(held_out.front()), 180);
    EXPECT_EQ(bytes_in(run.tokens()).find_first_of(absl::StrReplaceAll(held_out, {{"\n", ""}})),
              std::string::npos);
    choices.insert(held_out);
  }
  EXPECT_EQ(choices.size(), 3);
}

TEST_F(Examples, TheSameAreHeldOutWhateverTheContextDrops) {
  std::string lines;
  for (int i = 0; i < 60; ++i)
    lines += nlohmann::json{{"prompt", std::string(i % 3 == 0 ? 50 : 2, '.')},
                            {"completion", std::string(1, static_cast<char>('A' + i))}}
                 .dump() +
             '\n';
  WriteFile(config.data.path = folder / "pairs.jsonl", lines);
  const auto short_ones_held_out = [&](std::int64_t context) {
    config.model.context = context;
    const v1::RunIdentity run = PreparedRun(config);
    std::set<std::int64_t> answers;
    config.batch.microbatch_size = 60;
    const training::TokenBatch batch = training::Corpus(config, run).ValidationBatch(0);
    for (std::int64_t row = 0; row < batch.rows; ++row)
      answers.insert(batch.tokens[(row * (batch.Time(0) + 1)) + 2]);
    answers.erase('.');
    return answers;
  };
  const std::set<std::int64_t> before = short_ones_held_out(40);
  EXPECT_GT(before.size(), 4);
  EXPECT_EQ(short_ones_held_out(64), before);
}

TEST_F(Examples, ARunThatSampledAFileInPlaceGoesOnInEpochsIfThatIsUnchanged) {
  config = TinyConfig(folder.Path(), 1);
  const std::string origin = WriteCheckpoint(config, PreparedRun(config), 0);
  fs::remove_all(training::RunInputs(config.checkpoint.dir));
  config.epochs = 1;
  v1::RunIdentity run;
  training::RunData(config, {origin}).Prepare(run);
  EXPECT_GT(run.tokens().rows(), 0);
  WriteFile(config.data.path, SampleText() + "more");
  EXPECT_THAT(MessageOf([&] { training::RunData(config, {origin}).Measure(run); }),
              HasSubstr("has changed since"));
}

TEST(Permutation, TakesEachIndexToAnother) {
  for (const std::uint64_t count : {1, 2, 5, 16, 17, 1000}) {
    std::set<std::uint64_t> places;
    for (std::uint64_t index = 0; index < count; ++index)
      places.insert(training::KeyedRandom(1, "test").Permute(index, count));
    EXPECT_EQ(places.size(), count);
    EXPECT_EQ(*places.rbegin(), count - 1);
  }
}

}  // namespace
}  // namespace swarmflow::test
