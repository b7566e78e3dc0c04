#include <fstream>
#include <latch>
#include <random>

#include "activities/data/corpus.h"
#include "activities/data/run_data.h"
#include "activities/formats/export.h"
#include "activities/formats/step_log.h"
#include "activities/formats/tensorboard.h"
#include "activities/storage/block_cache.h"
#include "activities/storage/digest.h"
#include "activities/storage/errors.h"
#include "activities/storage/overlap.h"
#include "activities/storage/roots.h"
#include "activities/storage/run_folder.h"
#include "activities/worker/machine.h"
#include "tests/support/training_support.h"

namespace swarmflow::test {
namespace {

using training::InputError;

TEST(Overlap, KeepsAWindowOfRequestsUnderWayAndGivesTheirResultsInOrder) {
  std::latch together(3);
  std::atomic<int> begun = 0;
  std::vector<int> taken;
  const auto request = [&](int item) {
    ++begun;
    if (item < 3) together.arrive_and_wait();
    if (item == 5) throw std::runtime_error("refused");
    return item * item;
  };
  const auto take = [&](int item, int square) {
    EXPECT_LE(begun, item + 3);
    taken.push_back(square);
  };

  EXPECT_EQ(MessageOf([&] { training::Overlap(std::views::iota(0, 100), 3, request, take); }), "refused");
  EXPECT_THAT(taken, ElementsAre(0, 1, 4, 9, 16));
  EXPECT_EQ(begun, 8);
}

TEST(Digest, IsSha256) {
  EXPECT_EQ(training::Sha256::Of("abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

TEST(Safetensors, ACutOrChangedFileIsRefusedOrReadWithinItsBounds) {
  const TempFolder folder;
  const std::string values(24, 'v');
  const std::string whole = training::SafetensorsHeader({{"w", {2, 3}}}) + values;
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
  training::Corpus corpus(config, PreparedRun(config));
  for (int step = 0; step < 300; ++step)
    ASSERT_THAT(corpus.TrainingBatch(step, 0).tokens, Not(Contains('#')));
  EXPECT_EQ(corpus.ValidationBatch(0).tokens, std::vector<std::int64_t>(13, '#'));

  const std::vector<std::int64_t> sample = corpus.TrainingBatch(5, 1).tokens;
  EXPECT_EQ(training::Corpus(config, PreparedRun(config)).TrainingBatch(5, 1).tokens, sample);
  EXPECT_NE(corpus.TrainingBatch(5, 2).tokens, sample);
  EXPECT_NE(corpus.TrainingBatch(6, 1).tokens, sample);
  config.seed = 1 + (std::int64_t{1} << 32);
  EXPECT_NE(training::Corpus(config, PreparedRun(config)).TrainingBatch(5, 1).tokens, sample);
}

TEST(CorpusFile, AFileThatIsCutWhileMappedIsRefusedAndOneThatIsTouchedIsNot) {
  const TempFolder folder;
  const training::Config config = TinyConfig(folder.Path(), 1);
  training::Corpus corpus(config, PreparedRun(config));
  fs::last_write_time(config.data.path, fs::file_time_type::clock::now() + 1h);
  EXPECT_EQ(corpus.TrainingBatch(0, 0).rows, 4);
  fs::resize_file(config.data.path, 10);
  EXPECT_THAT(MessageOf<InputError>([&] { corpus.TrainingBatch(0, 0); }),
              AllOf(HasSubstr("had 20000 bytes"), HasSubstr("has 10")));
}

TEST(CorpusFile, SamplesComeFromBeyondFourGibibytesOfALargeOne) {
  const TempFolder folder;
  training::Config config = TinyConfig(folder.Path(), 1);
  config.data.validation_fraction = 0.01;
  fs::resize_file(config.data.path, std::int64_t{4200} << 20);  // It is sparse.
  v1::RunIdentity measured;
  training::RunData(config).Measure(measured);
  const training::DataSplit split(config, measured);
  std::fstream(config.data.path).seekp(split.WindowStart(0)) << "far, far away";
  EXPECT_THAT(training::Corpus(config, PreparedRun(config)).ValidationBatch(0).tokens | std::views::take(13) |
                  std::ranges::to<std::string>(),
              "far, far away");
}

TEST(CorpusFile, OneChangedByteOfALargeOneIsNoticedEvenIfItsTimeIsKept) {
  const TempFolder folder;
  const training::Config config = TinyConfig(folder.Path(), 1);
  fs::resize_file(config.data.path, 300 << 20);
  const auto time = fs::last_write_time(config.data.path);
  const v1::RunIdentity run = PreparedRun(config);
  training::Corpus corpus(config, run);
  std::fstream(config.data.path).seekp(100'000) << 'x';  // Between two of the sampled blocks.
  fs::last_write_time(config.data.path, time);
  EXPECT_THAT(MessageOf<InputError>([&] { corpus.TrainingBatch(0, 0); }), HasSubstr("has changed"));
  EXPECT_THROW(training::Corpus(config, run), InputError);
  std::fstream(config.data.path).seekp(100'000) << '\0';
  EXPECT_EQ(corpus.TrainingBatch(0, 0).rows, 4);
}

TEST(CorpusFile, TheRunsCopyIsNoMoreReadableThanTheOriginal) {
  const TempFolder folder;
  const training::Config config = TinyConfig(folder.Path(), 1);
  fs::permissions(config.data.path, fs::perms::owner_read);
  PreparedRun(config);
  EXPECT_EQ(fs::status(training::RunInputs(config.checkpoint.dir) / training::kTrainingCopy).permissions() &
                ~fs::perms::owner_all,
            fs::perms::none);
}

TEST(Checkpoints, OneOfANewerReleaseIsNotTakenForDamaged) {
  const TempFolder folder;
  const fs::path checkpoint = WriteCheckpoint(TinyConfig(folder.Path(), 9), {}, 5);
  nlohmann::json manifest = nlohmann::json::parse(ReadFile(checkpoint / "manifest.json"));
  manifest["config"]["lora"]["rank"] = 16;
  WriteFile(checkpoint / "manifest.json", manifest.dump());
  EXPECT_THAT(MessageOf<InputError>([&] { training::Checkpoint{checkpoint}; }),
              HasSubstr("use the newer release"));
  fs::remove(checkpoint / "manifest.json");
  EXPECT_THROW(training::Checkpoint{checkpoint}, training::MissingCheckpoint);
}

TEST(Checkpoints, OneOnTheWayToARollbacksStepIsNotTheNewestWhileTheLaterOnesAreThere) {
  const TempFolder folder;
  const training::Config config = TinyConfig(folder.Path(), 99);
  const fs::path later = WriteCheckpoint(config, {}, 50);
  const fs::path again = later.parent_path() / "step-00000005-p2";
  fs::rename(WriteCheckpoint(config, {}, 5), again);
  nlohmann::json manifest = nlohmann::json::parse(ReadFile(again / "manifest.json"));
  manifest["provisional"] = true;
  WriteFile(again / "manifest.json", manifest.dump());
  EXPECT_EQ(training::NewestWholeCheckpoint(config.checkpoint.dir), later);
  fs::remove_all(later);
  EXPECT_EQ(training::NewestWholeCheckpoint(config.checkpoint.dir), again);
}

TEST(EventFiles, StayFewHoweverManyPartsTheLogHas) {
  const TempFolder folder;
  const training::RunFolder run(folder.Path());
  const auto log = [&](std::int64_t part, const std::string& line) {
    run.WriteLog(part, line);
    training::WriteBoardEvents(run, part, line);
  };
  const auto stored = [&] {
    std::string bytes;
    for (const fs::directory_entry& file : fs::directory_iterator(folder / "tensorboard"))
      bytes += ReadFile(file);
    std::int64_t count = 0;
    for (std::size_t at = 0; (at = bytes.find("train/loss", at + 1)) != std::string::npos;) ++count;
    return count;
  };
  for (int part = 1; part <= 300; ++part) log(part, std::format(R"({{"step":{},"loss":1}})", part));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder / "tensorboard"), {}), 1 + 2 + 12);
  EXPECT_EQ(stored(), 300);
  log(301, R"({"step":100,"rolled_back":true})");
  EXPECT_EQ(stored(), 100);
  for (int part = 302; part <= 310; ++part) log(part, std::format(R"({{"step":{},"loss":1}})", part - 201));
  EXPECT_EQ(stored(), 109);
  EXPECT_EQ(training::ReadLoggedSteps(run).size(), 109);
}

TEST(ControlGroups, TheLowestLimitAboveTheProcessCounts) {
  const TempFolder root;
  const auto put = [&](const char* file, const char* text) { training::WriteStored(root / file, text); };
  put("proc/self/cgroup", "0::/slurm/job_7/step_0\n");
  put("sys/fs/cgroup/slurm/memory.max", "9000000\n");
  put("sys/fs/cgroup/slurm/job_7/memory.max", "5000000\n");
  put("sys/fs/cgroup/slurm/job_7/cpu.max", "100000 100000\n");
  put("sys/fs/cgroup/slurm/job_7/step_0/memory.max", "max\n");
  EXPECT_EQ(training::UsableMemory(root.Path()), 5'000'000);
  EXPECT_EQ(training::UsableCores(root.Path()), 1);
  put("proc/self/cgroup", "5:cpu,cpuacct:/job\n4:memory:/job\n");
  put("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "7000000\n");
  EXPECT_EQ(training::UsableMemory(root.Path()), 7'000'000);
}

TEST(Blocks, AreFetchedOnceWithinTheCapacityAndAgainAfterAFailure) {
  using training::BlockCache;
  int fetches = 0;
  bool failing = false;
  BlockCache cache([&](std::int64_t offset) {
    ++fetches;
    std::promise<std::string> block;
    if (failing) {
      block.set_exception(std::make_exception_ptr(std::runtime_error("down")));
    } else {
      block.set_value(
          std::string(BlockCache::kBlock, static_cast<char>('a' + (offset / BlockCache::kBlock % 7))));
    }
    return block.get_future().share();
  });
  const std::int64_t far = 7 * BlockCache::kBlock << 20;
  EXPECT_EQ(cache.Read(std::vector{far + BlockCache::kBlock - 2, far}, 3), "aabaaa");
  EXPECT_EQ(fetches, 2);
  failing = true;
  EXPECT_THROW(cache.Read(std::vector<std::int64_t>{0}, 1), std::runtime_error);
  failing = false;
  EXPECT_EQ(cache.Read(std::vector<std::int64_t>{0}, BlockCache::kCapacity).substr(0, 1), "a");
  fetches = 0;
  cache.Read(std::vector{far}, 1);
  EXPECT_EQ(fetches, 1);
}

TEST(AllowedRoots, APrefixOfABucketAllowsWhatIsUnderIt) {
  const training::Roots roots({"s3://bucket/team/"});
  roots.CheckPath("data.path", "s3://bucket/team/text");
  for (const char* outside :
       {"s3://bucket/team2/text", "s3://bucket2/team/text", "s3://bucket/team/../text", "/bucket/team/text"})
    EXPECT_THROW(roots.CheckPath("data.path", outside), InputError) << outside;
  EXPECT_THROW(training::Roots({"/"}).CheckPath("data.path", "s3://bucket/text"), InputError);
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
