#include <ATen/record_function.h>
#include <absl/strings/str_split.h>

#include "activities/storage/digest.h"
#include "tests/arithmetic/pipeline.h"
#include "tests/arithmetic/processors.h"
#include "tests/support/emulator.h"

namespace swarmflow::test {
namespace {

struct Case {
  std::string name;
  training::Precision precision;
  // The first 16 digits of the SHA-256 of all weights and moments, after the short form and after the long
  // one.
  std::string short_digest;
  std::string long_digest;
};

// A change of any of these needs a new version of the maths, in backends/cpu/kernels.cc.
std::vector<Case> Cases() {
  return {{"reversible", training::Precision::kFloat32, "b730b5cf0aa582f8", "70e3f0b573711899"},
          {"reversible", training::Precision::kBfloat16, "676d031cfec4e360", "248269fcb6714b42"},
          {"gpt2", training::Precision::kFloat32, "36926e3e53b89a94", "9f73f89e5fd911fc"},
          {"gpt2", training::Precision::kBfloat16, "d7b4fc247d8d422f", "50d42c89f19b337e"},
          {"llama", training::Precision::kFloat32, "e6eedf074d607b09", "c9de62d8c19ab8d5"},
          {"llama", training::Precision::kBfloat16, "a4d147e9e39ff506", "7b421dee60146314"},
          {"lora", training::Precision::kFloat32, "f709c86506f894fc", "f2cbf36ba50f1a5c"}};
}

// The long form is large enough for its products to be shared among threads.
training::Config ConfigOf(const Case& which, bool is_long) {
  using enum training::WireFormat;
  training::Config config{
      .model = {.type = which.name,
                .layers = 1,
                .width = is_long ? 72 : 36,
                .heads = 2,
                .context = is_long ? 61 : 19,
                .vocab = 251,
                .dropout = 0.1},
      .batch = {.microbatches = 2, .microbatch_size = is_long ? 4 : 1},
      .optimizer = {.weight_decay = 0.1, .warmup_steps = 1, .schedule = training::Schedule::kCosine},
      .precision = which.precision,
      .steps = is_long ? 200 : 3};
  if (which.name == "reversible") {
    config.model.layers = 2;
    config.model.dropout = 0;  // This model has none.
    // QEMU flushes subnormal float16 numbers along with float32 ones, as no processor does.
    config.wire = {kUint16, is_long ? kFloat16 : kUint8, kBfloat16, 64};
  } else if (which.name != "gpt2") {
    config.model.type = "llama";
    config.model.kv_heads = 1;
    config.model.qkv_bias = config.model.qk_norm = true;
    config.model.sliding_window = 40;
    config.model.rope = {.factor = 8, .context = 32};
  }
  if (which.name == "lora")
    config.lora = {.rank = 6, .alpha = 10, .dropout = 0.1, .base_precision = training::Precision::kBfloat16};
  return config;
}

// The Llama family's rows are packed examples, in which only some targets count.
std::vector<training::TokenBatch> BatchOf(const training::Config& config, std::int64_t step) {
  const std::int64_t rows = config.batch.microbatch_size;
  std::vector<training::TokenBatch> microbatches(config.batch.microbatches, {.rows = rows});
  const training::KeyedRandom random(step, "digests");
  for (std::uint64_t drawn = 0; training::TokenBatch& batch : microbatches) {
    for (std::int64_t i = 0; i < rows * (config.model.context + 1); ++i)
      batch.tokens.push_back(
          static_cast<std::int64_t>(((7 * i) + (random.At(drawn++) % 3)) % config.model.vocab));
    for (std::int64_t i = 0; i < rows * config.model.context && config.model.IsLlama(); ++i) {
      batch.positions.push_back(i % config.model.context % (13 + (step % 50)));
      batch.weights.push_back(batch.positions.back() < 3 ? 0 : 0.01F);
    }
  }
  return microbatches;
}

std::string DigestOf(const training::Config& config) {
  Pipeline pipeline(config, {});
  for (std::int64_t step = 0; step < config.steps; ++step) pipeline.Step(BatchOf(config, step));
  training::Sha256 digest;
  for (int layer = 0; layer < training::LayerCount(config.model); ++layer)
    digest.Add(pipeline.LayerAt(layer).Serialize());
  return digest.Finish().substr(0, 16);
}

void ExpectDigests(bool is_long) {
  for (const Case& each : Cases())
    EXPECT_EQ(DigestOf(ConfigOf(each, is_long)), is_long ? each.long_digest : each.short_digest) << each.name;
}

TEST(Digests, OfTheShortFormAreAsCommitted) { ExpectDigests(/*is_long=*/false); }

TEST(Digests, HoldOnEveryInstructionSetAndAnyNumberOfThreads) {
  OnEveryInstructionSet([] { ExpectDigests(/*is_long=*/false); });
  OnEveryInstructionSet([] { ExpectDigests(/*is_long=*/true); }, /*with_wide_shapes=*/false);
}

void ExpectShortFormUnder(std::vector<std::string> command) {
  command.insert(command.end(),
                 {fs::read_symlink("/proc/self/exe"), "--gtest_filter=Digests.OfTheShortForm*"});
  const ProgramOutput result = RunProgram(command);
  EXPECT_THAT(result.output, HasSubstr("[  PASSED  ] 1 test")) << result.errors;
}

TEST(Digests, HoldWhenLibTorchUsesNoVectors) {
  ExpectShortFormUnder({"/usr/bin/env", "ATEN_CPU_CAPABILITY=default"});
}

TEST(Digests, HoldOnEmulatedProcessorsOfBothMakers) {
  if (!HasEmulator()) GTEST_SKIP() << kNoEmulator;
  for (const char* processor : {kAmdProcessor, kIntelProcessor})
    ExpectShortFormUnder({"/usr/bin/env", kEmulator, "-cpu", processor});
}

// Equal digests on the processors at hand could be luck, if a model called one of LibTorch's inexact
// operations.
TEST(Digests, RestOnNoOperationOfLibTorchThatRoundsInAWayOfItsOwn) {
  static std::set<std::string> called;
  const at::CallbackHandle handle = at::addThreadLocalCallback(
      at::RecordFunctionCallback([](const at::RecordFunction& call) {
        const std::string_view name = call.name();
        const bool scales = name.starts_with("aten::add") && !call.inputs().back().toScalar().equal(1);
        called.insert(std::string(name) + (scales ? " with a factor" : ""));
        return std::unique_ptr<at::ObserverContext>();
      })
          .needsInputs(true)
          .scopes({at::RecordScope::FUNCTION}));
  for (const Case& each : Cases()) DigestOf(ConfigOf(each, /*is_long=*/false));
  at::removeCallback(handle);

  // One IEEE 754 operation for each value, comparisons, and what only moves or makes values.
  const std::vector<std::string> exact = absl::StrSplit(
      "abs all eq ne isfinite zeros_like add add_ sub mul mul_ div div_ floor_ amin amax nan_to_num arange "
      "cat chunk clone contiguous copy_ "
      "detach embedding empty empty_like "
      "empty_strided fill_ flatten full full_like index_select item narrow reshape resize_ scalar_tensor "
      "select slice split squeeze stack "
      "t to _to_copy transpose unbind unflatten unsqueeze view zero_ zeros as_strided expand expand_as "
      "_local_scalar_dense",
      ' ');
  EXPECT_THAT(called, testing::Contains("aten::mul"));
  std::erase_if(called, [&](const std::string& name) {
    return !name.starts_with("aten::") || std::ranges::contains(exact, name.substr(6));
  });
  EXPECT_THAT(called, testing::IsEmpty());
}

}  // namespace

}  // namespace swarmflow::test
