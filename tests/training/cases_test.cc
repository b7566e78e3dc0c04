// The files in tests/cases, through swarmctl.
#include <absl/strings/str_split.h>

#include "tests/support/training_support.h"

namespace swarmflow::test {
namespace {

fs::path Case(const std::string& path) { return SourcePath("tests/cases/" + path); }

std::string RefusalOf(std::vector<std::string> arguments) {
  const ProgramOutput result = Swarmctl(std::move(arguments));
  EXPECT_EQ(result.status, 1);
  return result.errors;
}

TEST(Cases, RecordsAsPeopleHaveThemAreRead) {
  for (const auto& [file, documents] : {std::pair("jsonl-nan-elsewhere/data.jsonl", 3),
                                        {"jsonl-null-text/data.jsonl", 2},
                                        {"jsonl-other-name/part_00", 2}})
    EXPECT_EQ(SwarmctlJson({"data", "inspect", Case(file)})["documents"], documents) << file;
  EXPECT_THAT(RefusalOf({"data", "inspect", Case("jsonl-null-text/chat.jsonl")}),
              HasSubstr("line 1: this is a chat, and the tokenizer byte has no chat template"));
}

TEST(Cases, WhatIsNoDataIsNamedAndCanBeLeftOut) {
  const fs::path corpus = Case("binary-in-folder/corpus");
  EXPECT_THAT(RefusalOf({"train", "check", "--data", corpus}),
              HasSubstr("cover.jpg is a picture; leave it out with data.exclude"));
  EXPECT_EQ(SwarmctlJson({"data", "inspect", corpus, "--exclude", "*.JPG"})["documents"], 1);
  EXPECT_THAT(RefusalOf({"data", "inspect", Case("lfs-pointer/corpus")}),
              HasSubstr("b.txt is only a Git LFS pointer"));
  EXPECT_THAT(RefusalOf({"train", "check", "--data", Case("lfs-pointer/corpus/a.txt"), "--model",
                         Case("lfs-pointer/model")}),
              HasSubstr("model.safetensors is only a Git LFS pointer"));
  EXPECT_THAT(RefusalOf({"data", "inspect", Case("bin-32-bit/train.bin")}), HasSubstr("more than 16 bits"));
}

TEST(Cases, EveryPatternGivesTheIdsOfTheReference) {
  for (const char* name : {"regex-intersection", "regex-nested-class", "split-removed-invert"}) {
    const TempFolder folder;
    SwarmctlJson({"data", "prepare", Case(name) / "text.txt", "--tokenizer", Case(name) / "tokenizer.json",
                  "--to", folder / "ids.bin"});
    std::string expected;
    for (const std::string_view word : absl::StrSplit(ReadFile(Case(name) / "expected.txt"),
                                                      absl::ByAsciiWhitespace(), absl::SkipEmpty())) {
      const int id = std::stoi(std::string(word));
      expected += {static_cast<char>(id & 255), static_cast<char>(id >> 8)};
    }
    EXPECT_EQ(ReadFile(folder / "ids.bin"), expected) << name;
  }
}

TEST(Cases, AModelsOwnEndOfTextEndsItsDocumentsAndIsExported) {
  const TempFolder folder;
  const fs::path model = Case("hf-eos-lost/model");
  const fs::path data = Case("hf-eos-lost/docs.jsonl");
  SwarmctlJson({"data", "prepare", data, "--model", model, "--to", folder / "ids.bin"});
  EXPECT_TRUE(ReadFile(folder / "ids.bin").ends_with("\x08\x01"));
  SwarmctlJson({"train", "local", "--data", data, "--model", model, "--dir", folder / "run", "--set",
                "steps=1", "--workers", "1", "--ui", "off"});
  SwarmctlJson(
      {"train", "export", "--dir", folder / "run", "--format", "huggingface", "--to", folder / "out"});
  EXPECT_EQ(nlohmann::json::parse(ReadFile(folder / "out/config.json"))["eos_token_id"], 264);
  for (const char* name : {"generation_config.json", "tokenizer_config.json", "tokenizer.json"})
    EXPECT_EQ(ReadFile(folder / "out" / name), ReadFile(model / name));
}

}  // namespace
}  // namespace swarmflow::test
