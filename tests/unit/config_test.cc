#include "activities/client/config_file.h"
#include "tests/support/support.h"
#include "training_sdk/config_json.h"

namespace swarmflow::test {
namespace {

using training::Config;

std::string ConfigRefusal(const char* json) {
  return MessageOf<training::ConfigError>([&] {
    Config config{.data = {.path = "text"}};
    training::MergeConfig(config, nlohmann::json::parse(json));
    training::ValidateConfig(config);
  });
}

TEST(ConfigKeys, AWrongKeyOrValueIsNamedWithTheNearestChoice) {
  EXPECT_EQ(ConfigRefusal(R"({"model": {"layres": 2}})"),
            "there is no key model.layres; did you mean model.layers?");
  EXPECT_THAT(ConfigRefusal(R"({"optimiser": {"lr": 1}})"), HasSubstr("did you mean optimizer.lr?"));
  EXPECT_THAT(ConfigRefusal(R"({"lr": 1})"), HasSubstr("did you mean optimizer.lr?"));
  EXPECT_THAT(ConfigRefusal(R"({"wire": {"gradients": "unit8"}})"), HasSubstr("did you mean uint8?"));
  EXPECT_THAT(ConfigRefusal(R"({"model": 3})"), HasSubstr("model is a section"));
  EXPECT_THAT(ConfigRefusal(R"({"steps": 2.5})"), HasSubstr("steps is 2.5, and must be a whole number"));
  EXPECT_THAT(ConfigRefusal(R"({"steps": 1, "STEPS": 2})"), HasSubstr("steps is given twice"));
  EXPECT_THAT(ConfigRefusal(R"({"seed": 18446744073709551615})"), HasSubstr("seed is"));
  EXPECT_THAT(ConfigRefusal(R"({"optimizer": {"betas": [0.9, 1]}})"), HasSubstr("optimizer.betas"));
  EXPECT_THAT(ConfigRefusal(R"({"model": {"width": 7}})"), HasSubstr("must be even"));
  EXPECT_THAT(ConfigRefusal(R"({"model": {"type": "gpt-2"}})"), HasSubstr("did you mean gpt2?"));
  EXPECT_THAT(ConfigRefusal(R"({"model": {"dropout": 0.1}})"), HasSubstr("unless model.type is gpt2"));
  EXPECT_THAT(ConfigRefusal(R"({"model": {"type": "gpt2", "heads": 3}})"),
              HasSubstr("a multiple of model.heads"));
  EXPECT_THAT(ConfigRefusal(R"({"model": {"bias": 1}})"), HasSubstr("true or false"));
  EXPECT_THAT(ConfigRefusal(R"({"model": {"options": {"a": 1}}})"), HasSubstr("only a custom model"));
  EXPECT_THAT(ConfigRefusal(R"({"data": {"path": ""}})"), HasSubstr("data.path is not set"));
}

TEST(ConfigKeys, EveryKeySurvivesARoundTripAndDifferencesAreNamed) {
  Config config{.data = {.path = "text"}};
  training::SetConfigKey(config, "Wire.Activations", "UINT8");
  training::SetConfigKey(config, "optimizer.betas", "[0.5, 0.6]");
  training::SetConfigKey(config, "steps", "1e3");
  const Config copy = training::ParseConfig(training::ConfigToJson(config));
  EXPECT_THAT(training::ConfigDifferences({.data = {.path = "text"}}, copy),
              ElementsAre("optimizer.betas is [0.9,0.99] there and [0.5,0.6] here",
                          R"(wire.activations is "float32" there and "uint8" here)",
                          "steps is 300 there and 1000 here"));
}

TEST(ConfigFile, PathsStartFromTheFilesFolderAndInSettingsFromTheWorkingDirectory) {
  const TempFolder folder;
  MakeDirectories(folder / "configs");
  WriteFile(folder / "configs/run.json", R"({"data": {"path": "../text.txt"}, "steps": 5} // comment)");
  const Config config = training::LoadConfig(
      {.file = folder / "configs/run.json", .settings = {"checkpoint.dir=123/", "steps=6"}});
  EXPECT_EQ(config.data.path, folder / "text.txt");
  EXPECT_EQ(config.checkpoint.dir, fs::current_path() / "123");
  EXPECT_EQ(config.steps, 6);
}

}  // namespace
}  // namespace swarmflow::test
