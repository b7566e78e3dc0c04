#include <fstream>
#include <random>

#include "activities/storage/corpus.h"
#include "activities/storage/digest.h"
#include "activities/storage/errors.h"
#include "activities/storage/roots.h"
#include "activities/storage/run_folder.h"
#include "tests/support/training_support.h"

namespace swarmflow::test {
namespace {

using training::InputError;

TEST(Digest, IsSha256) {
  EXPECT_EQ(training::Sha256::Of("abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

TEST(Safetensors, ACutOrChangedFileIsRefusedOrReadWithinItsBounds) {
  const TempFolder folder;
  const std::string values(24, 'v');
  std::string whole;
  training::WriteSafetensors({{"w", {2, 3}, values}}, [&](std::string_view bytes) { whole += bytes; });
  const auto read = [&](const std::string& bytes) {
    std::ofstream(folder / "file") << bytes;
    return std::string(training::SafetensorsFile(folder / "file").Floats("w", {2, 3}));
  };
  EXPECT_EQ(read(whole), values);
  for (std::size_t size = 0; size < whole.size(); ++size)
    EXPECT_THROW(read(whole.substr(0, size)), InputError) << size;

  for (unsigned seed = 1; seed <= 500; ++seed) {
    std::mt19937 random(seed);
    std::string changed = whole;
    changed[random() % changed.size()] = static_cast<char>(random());
    try {
      EXPECT_EQ(read(changed).size(), values.size()) << "seed " << seed;
    } catch (const InputError& error) {
      EXPECT_THAT(error.what(), HasSubstr((folder / "file").string())) << "seed " << seed;
    }
  }
}

TEST(CorpusFile, SamplesDependOnSeedAndStepAndNeverReachTheHeldOutEnd) {
  const TempFolder folder;
  training::Config config = TinyConfig(folder.Path(), 1);
  WriteFile(config.data.path, SampleText(180) + std::string(20, '#'));
  training::Corpus corpus(config);
  for (int step = 0; step < 300; ++step)
    ASSERT_THAT(corpus.TrainingBatch(step, 0).tokens, Not(Contains('#')));
  EXPECT_EQ(corpus.ValidationBatch(0).tokens, std::vector<std::int64_t>(13, '#'));

  const std::vector<std::int64_t> sample = corpus.TrainingBatch(5, 1).tokens;
  EXPECT_EQ(training::Corpus(config).TrainingBatch(5, 1).tokens, sample);
  EXPECT_NE(corpus.TrainingBatch(5, 2).tokens, sample);
  EXPECT_NE(corpus.TrainingBatch(6, 1).tokens, sample);
  config.seed = 1 + (std::int64_t{1} << 32);
  EXPECT_NE(training::Corpus(config).TrainingBatch(5, 1).tokens, sample);
}

TEST(CorpusFile, AFileThatIsCutWhileMappedIsRefusedAndOneThatIsTouchedIsNot) {
  const TempFolder folder;
  const training::Config config = TinyConfig(folder.Path(), 1);
  training::Corpus corpus(config);
  fs::last_write_time(config.data.path, fs::file_time_type::clock::now() + 1h);
  EXPECT_EQ(corpus.TrainingBatch(0, 0).rows, 4);
  fs::resize_file(config.data.path, 10);
  EXPECT_THAT(MessageOf<InputError>([&] { corpus.TrainingBatch(0, 0); }),
              AllOf(HasSubstr("had 20000 bytes"), HasSubstr("has 10")));
}

TEST(AllowedRoots, ALinkOrASimilarNameDoesNotLeadOut) {
  const TempFolder folder;
  MakeDirectories(folder / "root");
  fs::create_directory_symlink(folder.Path(), folder / "root/link");
  const training::Roots roots({folder / "root"});
  const auto check = [&](const fs::path& dir) {
    roots.Check({.data = {.path = folder / "root/text"}, .checkpoint = {.dir = folder / dir}});
  };
  check("root/new/deep");
  for (const char* outside : {"root2", "root/link/x", "root/../x", "root/missing/../link"}) {
    EXPECT_THROW(check(outside), InputError) << outside;
  }
}

TEST(RunFolders, OnlyCheckpointNamesCanBeDeleted) {
  const TempFolder folder;
  const training::RunFolder run(folder.Path());
  for (const char* name : {"", "..", "log", "step-00000001-p1/..", "step-1-p1"})
    EXPECT_THROW(run.Delete(name), InputError) << name;
  MakeDirectories(folder / "step-00000001-p1");
  run.Delete("step-00000001-p1");
  EXPECT_TRUE(fs::is_empty(folder.Path()));
}

}  // namespace
}  // namespace swarmflow::test
