#include <random>

#include "activities/client/config_file.h"
#include "activities/data/corpus.h"
#include "activities/data/run_data.h"
#include "activities/formats/step_log.h"
#include "activities/storage/errors.h"
#include "tests/fuzz/parsers.h"
#include "tests/support/training_support.h"

namespace swarmflow::test {
namespace {

using namespace std::string_literals;
using training::Tokenizer;
using Ids = std::vector<training::TokenId>;

TEST(Parsers, RefuseChangedBytesOrGiveSomethingSound) {
  for (const Parser& parser : Parsers()) {
    std::set<bool> outcomes;
    for (const std::string& sample : parser.samples) EXPECT_TRUE(parser.check(sample)) << parser.name;
    for (unsigned seed = 1; seed <= 300; ++seed) {
      std::mt19937 random(seed);
      std::string bytes = parser.samples[random() % parser.samples.size()];
      // Headers are where changes matter most.
      const std::size_t at = random() % std::min<std::size_t>(bytes.size(), seed % 2 == 0 ? 128 : SIZE_MAX);
      const char letter = seed % 3 == 0 ? static_cast<char>(random()) : "09-, \n"[random() % 6];
      bytes.replace(at, random() % 3, random() % 3, letter);
      EXPECT_NO_THROW(outcomes.insert(parser.check(bytes))) << parser.name << ", seed " << seed;
    }
    EXPECT_EQ(outcomes.size(), 2) << parser.name;
  }
}

class Data : public ::testing::Test {
 protected:
  fs::path File(const fs::path& name, std::string_view bytes) {
    MakeDirectories((folder / name).parent_path());
    WriteFile(folder / name, bytes);
    return folder / name;
  }

  static Ids IdsIn(const fs::path& path, const std::string& tokenizer = "byte", std::int64_t vocab = 1000) {
    const std::vector<training::Source> sources = training::FindSources(path, training::DataFormat::kAuto);
    const training::Reading reading{sources, "text"};
    Ids all;
    reading.Tokens(*training::MakeTokenizer(tokenizer, {reading}), vocab,
                   [&](auto ids) { all.append_range(ids); });
    return all;
  }
  static std::string TextIn(const fs::path& path) { return Tokenizer::OfBytes()->Decode(IdsIn(path)); }

  std::string Refusal(const fs::path& name, std::string_view bytes, const std::string& tokenizer = "byte") {
    return MessageOf<training::InputError>([&] { IdsIn(File(name, bytes), tokenizer); });
  }

  TempFolder folder;
  const std::string bpe = File("bpe.json", SampleBpe());
};

TEST_F(Data, EveryKindOfTokenFileGivesItsIds) {
  const std::string narrow = "\1\0\2\1"s;
  const std::string wide = "\1\0\0\0\2\1\0\0"s;
  for (const auto& [name, bytes] : {std::pair("bare.BIN", narrow),
                                    {"old.bin", LlmcFile(20240520, 1, 2, narrow)},
                                    {"new", LlmcFile(20240801, 7, 2, wide)},
                                    {"a.npy", NpyFile("<u2", "(2,)", narrow)},
                                    {"rows.npy", NpyFile("<i4", "(1, 2)", wide)}})
    EXPECT_THAT(IdsIn(File(name, bytes)), ElementsAre(1, 258)) << name;

  for (const auto& [name, highest] :
       {std::pair("1.npy", 255U), {"2.npy", 65'535U}, {"4.npy", 65'536U}, {"2.bin", 255U}}) {
    training::TokenWriter writer(folder / name, highest + 1);
    writer.Append(Ids{highest, 7});
    writer.Commit();
    EXPECT_THAT(IdsIn(folder / name, "byte", highest + 1), ElementsAre(highest, 7)) << name;
  }
}

TEST_F(Data, AFaultIsNamedWithItsPlace) {
  EXPECT_THAT(Refusal("a.bin", "\1\0\xe8\3"s),
              HasSubstr("a.bin has the id 1000 at token 1 (byte 2), and model.vocab is 1000"));
  EXPECT_THAT(Refusal("a.npy", NpyFile("<i4", "(1,)", "\xff\xff\xff\xff")), HasSubstr("negative ids"));
  EXPECT_THAT(Refusal("a.bin", std::string(1000, '\0') + "a\0\0\0"s), HasSubstr("more than 16 bits"));
  EXPECT_THAT(Refusal("a.bin", "abc"), HasSubstr("cut short at byte 3"));
  EXPECT_THAT(Refusal("a.bin", LlmcFile(20240520, 1, 3, "abcd")),
              HasSubstr("at byte 1028: it has 2 of the 3 ids"));
  EXPECT_THAT(Refusal("a.npy", NpyFile("<u2", "(1,)", "abcd")), HasSubstr("goes on after byte"));
  EXPECT_THAT(Refusal("a.npy", NpyFile("<f4", "(1,)", "abcd")), HasSubstr(R"(type "<f4")"));
  EXPECT_THAT(Refusal("a.txt", "\x1f\x8b\x08 and so on"), HasSubstr("it cannot be unpacked"));
  EXPECT_THAT(Refusal("a.bin", "\x28\xb5\x2f\xfd"), HasSubstr("is compressed; unpack it"));
  EXPECT_THAT(Refusal("a.txt", "\xff\xfeh\0i\0"s), HasSubstr("UTF-16"));
  EXPECT_THAT(Refusal("a.txt", "one\ncaf\xe9\n", "char"),
              HasSubstr("a.txt, line 2 (byte 7): this is not UTF-8"));
  EXPECT_THAT(Refusal("a.txt", SampleText(3 << 20) + "\xe6\x9d", bpe), HasSubstr(": this is not UTF-8"));
  EXPECT_THAT(Refusal("a.txt", "aa\naéb", File("chars.json", Tokenizer::OfCharacters({U'a', U'\n'})->Json())),
              HasSubstr("line 2 (byte 4): the tokenizer has no token for"));
  EXPECT_THAT(Refusal("a.jsonl", "{\"text\": \"a\"}\n\n{\"text\": \"b"),
              HasSubstr("a.jsonl, line 3: each line must be"));
  EXPECT_THAT(Refusal("a.jsonl", R"({"content": "a", "text": 1})"),
              HasSubstr("set data.field to one of [content]"));
  EXPECT_THAT(Refusal("a.txt", "a", File("piece.json", R"({"model": {"type": "Unigram"}})")),
              HasSubstr("it has no vocabulary"));
  EXPECT_THAT(MessageOf([&] { IdsIn(folder / "a.txt", bpe, 256); }),
              HasSubstr("model.vocab is 256; set it to 262"));
}

TEST_F(Data, AFolderIsReadInTheOrderOfItsNamesAndEachDocumentIsEnded) {
  File("all/b/one.JSONL", "\xef\xbb\xbf{\"text\": \"the\"}\r\n\r\n{\"text\": \"\"}\r\n{\"text\": \"x\\n\"}");
  File("all/a.txt", "\xef\xbb\xbfhe");
  File("all/.git/config", "hidden");
  File("all/c.txt", "");
  fs::create_directory_symlink(folder / "all", folder / "all/b/loop");
  EXPECT_EQ(TextIn(folder / "all"), "he\nthe\nx\n");
  EXPECT_EQ(TextIn(folder / "all/a.txt"), "he");
  EXPECT_THAT(IdsIn(folder / "all", bpe), ElementsAre(256, 261, 257, 261, 'x', '\n', 261));
  EXPECT_THAT(IdsIn(folder / "all", "char"), ElementsAre(2, 1, 0, 3, 2, 1, 0, 4, 0));
  File("all/ids.bin", "ab");
  EXPECT_THAT(MessageOf([&] { IdsIn(folder / "all"); }), HasSubstr("has both a token file"));
}

TEST_F(Data, ARunSamplesItsOwnCopyOfWhatWasTokenizedAndValidatesOnAnotherFile) {
  training::Config config = TinyConfig(folder.Path(), 1);
  config.data = {.path = File("train.txt", std::string(30, 'b')),
                 .validation_path = File("held.txt", std::string(20, 'a')),
                 .tokenizer = "char"};
  v1::RunIdentity run;
  training::RunData(config).Prepare(run);
  fs::remove(config.data.path);
  training::Corpus corpus(config, run);
  EXPECT_EQ(training::DataSplit(config, run).training, 30);
  EXPECT_THAT(corpus.TrainingBatch(0, 0).tokens, ::testing::Each(1));
  EXPECT_EQ(corpus.ValidationBatch(0).tokens, std::vector<std::int64_t>(13, 0));

  // A run that goes on from it keeps the characters' numbers, though its data has fewer.
  const std::string origin = WriteCheckpoint(config, run, 0);
  config.data = {.path = File("more.txt", std::string(200, 'b')), .tokenizer = "char"};
  config.checkpoint.dir = folder / "later";
  v1::RunIdentity later;
  training::RunData(config, {origin}).Prepare(later);
  EXPECT_THAT(training::Corpus(config, later).TrainingBatch(0, 0).tokens, ::testing::Each(1));

  config.data.path = folder.Path();
  EXPECT_THAT(MessageOf([&] { std::ignore = training::RunData(config); }),
              HasSubstr("would be read as part of it"));
}

TEST_F(Data, WhatWouldBeTrainedOnWronglyIsRefusedOrLeftOut) {
  training::Config config = TinyConfig(folder.Path(), 1);
  const auto measure = [&] {
    v1::RunIdentity run;
    training::RunData(config).Measure(run);
    return run.tokens().count();
  };
  File("all/a.txt", SampleText(100));
  config.data = {.path = folder / "all", .validation_path = File("all/held.txt", SampleText(50))};
  EXPECT_EQ(measure(), 100);

  for (const fs::path& same : {folder / "all/a.txt", folder / "all", folder / "all/../all/a.txt"}) {
    const training::Config overlapping{.data = {.path = folder / "all/a.txt", .validation_path = same}};
    EXPECT_THAT(MessageOf([&] { std::ignore = training::RunData(overlapping); }),
                HasSubstr("nothing would be held out"));
  }
  std::vector<std::uint32_t> wide(400, 1234);
  wide[50] = 128'000;
  EXPECT_THAT(MessageOf([&] { IdsIn(File("wide.bin", {reinterpret_cast<const char*>(wide.data()), 1600})); }),
              HasSubstr("more than 16 bits"));

  config.data.path = File("ids.bin", std::string(200, '\1'));
  config.model.vocab = 300;
  EXPECT_THAT(MessageOf(measure), HasSubstr("would be read as bytes"));
  config.data.tokenizer = bpe;
  EXPECT_EQ(measure(), 100);
  config.model.vocab = 70'000;
  EXPECT_THAT(MessageOf(measure), HasSubstr("taken to have 16 bits"));
  config.model.vocab = 300;
  File("ids.bin.tokenizer.json", Tokenizer::OfBytes()->Json());
  EXPECT_THAT(MessageOf(measure), HasSubstr("made with another tokenizer"));

  // As in Hugging Face's cache, where only a link has the file's name.
  fs::create_symlink(File("0a1b", R"({"text": "inside"})"), folder / "link.jsonl");
  EXPECT_EQ(TextIn(training::LoadConfig({.data = folder / "link.jsonl"}).data.path), "inside\n");
}

TEST_F(Data, ATokenizerAndAPretrainedFolderGiveDefaultsThatKeysOverride) {
  const fs::path ids = File("ids.npy", "");
  File("ids.npy.tokenizer.json", SampleBpe());
  const training::Config config = training::LoadConfig({.data = ids});
  EXPECT_EQ(config.model.vocab, 262);
  EXPECT_EQ(config.data.tokenizer, training::TokenizerBeside(ids));

  File("gpt2/config.json", R"({"model_type": "gpt2", "n_embd": 48, "n_inner": 96, "n_positions": 32})");
  const auto model_with = [&](const char* setting) {
    return training::LoadConfig(
               {.data = ids, .settings = {"model.init_weights=" + (folder / "gpt2").string(), setting}})
        .model;
  };
  const training::ModelConfig model = model_with("model.context=8");
  EXPECT_EQ(std::tuple(model.type, model.width, model.widening, model.context, model.vocab),
            std::tuple("gpt2", 48, 2, 8, 50'257));
  File("gpt2/config.json", R"({"model_type": "gemma"})");
  EXPECT_THAT(MessageOf([&] { model_with("seed=1"); }), HasSubstr(R"(model_type is "gemma")"));
}

TEST(StepLog, AStepThatIsLoggedAgainReplacesThoseFromItOn) {
  std::vector<training::LoggedStep> steps;
  training::AddLoggedSteps(steps, R"({"step":1,"loss":5}
{"step":1,"validation_loss":6}
{"step":2,"loss":4}
{"step":3,"loss":3}
{"number":1,"event":"rollback"}
{"step":2,"loss":2}
)");
  EXPECT_THAT(steps | std::views::transform([](const auto& step) { return step.loss.value_or(0); }) |
                  std::ranges::to<std::vector>(),
              ElementsAre(5, 0, 2));
}

}  // namespace
}  // namespace swarmflow::test
