// The way that a GPU takes through the backend, with LibTorch's CPU kernels in place of its CUDA ones.
#include <ATen/ATen.h>
#include <absl/strings/str_split.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/alignment.h>
#include <c10/core/impl/alloc_cpu.h>
#include <torch/library.h>

#include "activities/backends/libtorch/operations/kernel_set.h"
#include "activities/backends/libtorch/torch_backend.h"
#include "activities/backends/libtorch/torch_layer_state.h"
#include "activities/worker/check/arithmetic_check.h"
#include "tests/support/support.h"
#include "training_sdk/layer_costs.h"

namespace swarmflow::test {
namespace {

using training::KernelSet;

std::atomic<int> packed_flash_calls = 0;
std::atomic<int> plain_flash_calls = 0;

// Causal attention over [time, heads, size].
at::Tensor AttendOne(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value, double dropout,
                     std::int64_t reach) {
  const at::Tensor allowed = at::ones({query.size(0), key.size(0)}, at::kBool).tril().triu(-reach);
  const auto by_head = [&](const at::Tensor& each) {
    return each.repeat_interleave(query.size(1) / each.size(1), 1).transpose(0, 1);
  };
  const auto [q, k, v] = std::array{by_head(query), by_head(key), by_head(value)};
  return at::scaled_dot_product_attention(q, k, v, allowed, dropout).transpose(0, 1);
}

// aten::_flash_attention_forward has no kernel for the CPU. This one takes its arguments as FlashAttention
// does.
void FlashAttention(const c10::OperatorHandle& /*operation*/, torch::jit::Stack* stack) {
  const torch::jit::Stack arguments = std::exchange(*stack, {});
  const auto [query, key, value] =
      std::array{arguments[0].toTensor(), arguments[1].toTensor(), arguments[2].toTensor()};
  EXPECT_TRUE(arguments[8].toBool());
  std::array<std::vector<at::Tensor>, 3> parts;
  const bool packed = !arguments[3].isNone();
  ++(packed ? packed_flash_calls : plain_flash_calls);
  for (const auto& [part, whole] : std::views::zip(parts, std::array{query, key, value})) {
    EXPECT_TRUE(whole.scalar_type() == at::kBFloat16 && whole.stride(-1) == 1 &&
                whole.dim() == (packed ? 3 : 4));
    if (!packed) {
      part = whole.unbind();
      continue;
    }
    EXPECT_EQ(arguments[3].toTensor().scalar_type(), at::kInt);
    const at::Tensor lengths = arguments[3].toTensor().diff().to(at::kLong);
    EXPECT_LE(lengths.max().item<std::int64_t>(), arguments[5].toInt());
    EXPECT_LT(lengths.eq(1).sum().item<std::int64_t>(), 5) << "padding should not count as examples";
    part =
        whole.split_with_sizes({lengths.data_ptr<std::int64_t>(), static_cast<std::size_t>(lengths.numel())});
  }
  std::vector<at::Tensor> outputs;
  for (const auto& [q, k, v] : std::views::zip(parts[0], parts[1], parts[2]))
    outputs.push_back(AttendOne(q, k, v, arguments[7].toDouble(),
                                arguments[11].isNone() ? k.size(0) : arguments[11].toInt()));
  *stack = {packed ? at::cat(outputs) : at::stack(outputs), at::empty(0), at::empty(0), at::empty(0),
            at::empty(0)};
}

class GpuPath : public testing::Test {
 protected:
  GpuPath() {
    library_.impl("_flash_attention_forward", torch::CppFunction::makeFromBoxedFunction<FlashAttention>());
  }
  ~GpuPath() override { SetKernels(at::kCPU, KernelSet::kOwn); }

  // Gives the failures of the cases of swarmflow-check-host.
  static std::string Check(KernelSet kernels, const std::string& arithmetic, const fs::path& file) {
    SetKernels(at::kCPU, kernels);
    const training::TorchBackend backend({.arithmetic = arithmetic});
    std::ostringstream output;
    training::CheckCases(backend, file, output);
    backend.UseCores(1);
    std::string failures;
    for (const std::string_view line : absl::StrSplit(output.str(), '\n', absl::SkipEmpty())) {
      if (line.contains("failures") && !line.contains(R"("failures":[])"))
        failures += std::string(line) + '\n';
    }
    EXPECT_THAT(output.str(), HasSubstr("failures"));
    return failures;
  }
  static fs::path Cases() { return SourcePath("python/src/swarmflow/host/cases.json"); }

 private:
  torch::Library library_{torch::Library::IMPL, "aten", c10::DispatchKey::AutogradCPU, __FILE__, __LINE__};
};

TEST_F(GpuPath, PassesTheHostsCheckWithFlashAttentionAndWithout) {
  // LibTorch's products in bfloat16 are very slow on most CPUs, so the microbatches are smaller here.
  nlohmann::json cases = nlohmann::json::parse(ReadFile(Cases()));
  cases["shared"]["batch"]["microbatch_size"] = 2;
  cases["shared"]["model"]["context"] = 120;
  const TempFolder folder;
  WriteFile(folder / "cases", cases.dump());
  std::ostringstream recorded;
  training::RecordCases(training::TorchBackend(), folder / "cases", recorded);
  WriteFile(folder / "cases", recorded.str());

  EXPECT_EQ(Check(KernelSet::kLibTorch, "libtorch", folder / "cases"), "");
  EXPECT_EQ(packed_flash_calls + plain_flash_calls, 0);
  EXPECT_EQ(Check(KernelSet::kLibTorchWithFlashAttention, "libtorch", folder / "cases"), "");
  EXPECT_GT(std::min<int>(packed_flash_calls, plain_flash_calls), 0);
}

TEST_F(GpuPath, TheCheckNoticesOtherNumbersAndOtherBits) {
  nlohmann::json cases = nlohmann::json::parse(ReadFile(Cases()));
  nlohmann::json only = cases["cases"]["llama on packed rows"];
  cases["cases"] = {{"only", only}};
  cases["cases"]["only"]["bfloat16"]["digest"] = "0";
  const TempFolder folder;
  WriteFile(folder / "cases", cases.dump());
  EXPECT_EQ(Check(KernelSet::kOwn, "other", folder / "cases"), "");
  EXPECT_THAT(Check(KernelSet::kOwn, cases["arithmetic"], folder / "cases"),
              HasSubstr("not those of its kind"));
  cases["cases"]["only"]["config"]["model"]["sliding_window"] = 20;
  WriteFile(folder / "cases", cases.dump());
  EXPECT_THAT(Check(KernelSet::kOwn, "other", folder / "cases"), HasSubstr("differ from the CPU's"));
}

// Counts the bytes of the tensors that are made while it lives, and have not been freed.
class CountingAllocator final : public c10::Allocator {
 public:
  CountingAllocator() { c10::SetCPUAllocator(this); }
  ~CountingAllocator() override { c10::SetCPUAllocator(usual_); }

  c10::DataPtr allocate(std::size_t bytes) override {
    auto* block = static_cast<std::byte*>(c10::alloc_cpu(c10::gAlignment + bytes));
    std::memcpy(block, &bytes, sizeof bytes);
    held += bytes;
    return {block + c10::gAlignment, block + c10::gAlignment, &Free, at::kCPU};
  }
  // oneDNN, which LibTorch calls for bfloat16 on processors with AVX-512, frees by the address alone.
  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return &Free; }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  static inline std::atomic<std::size_t> held = 0;

 private:
  static void Free(void* values) {
    std::byte* block = static_cast<std::byte*>(values) - c10::gAlignment;
    std::size_t bytes = 0;
    std::memcpy(&bytes, block, sizeof bytes);
    held -= bytes;
    c10::free_cpu(block);
  }

  c10::Allocator* usual_ = c10::GetCPUAllocator();
};

// What a further microbatch keeps in two blocks, over what their manifests say.
double KeptOverPlanned(const training::Config& config, training::Hardware hardware) {
  const training::TorchBackend backend;
  const auto stage =
      backend.MakeStage(config, 1, {backend.MakeLayerState(config, 1), backend.MakeLayerState(config, 2)});
  const training::TokenBatch batch{.rows = config.batch.microbatch_size};
  const training::Packed input = {
      std::string(sizeof(float) * batch.rows * config.model.context * config.model.width, '\0')};
  stage->Forward(0, batch, input, {});  // It rounds the weights for both.
  const CountingAllocator counting;
  const std::size_t before = CountingAllocator::held;
  stage->Forward(1, batch, input, {});
  return static_cast<double>(CountingAllocator::held - before) /
         static_cast<double>(2 * ActivationBytes(config, backend.Describe(config).layers[1], hardware));
}

TEST_F(GpuPath, TheManifestHasTheActivationsThatBlocksKeepOnEitherPath) {
  for (const auto precision : {training::Precision::kFloat32, training::Precision::kBfloat16}) {
    for (const std::string name : {"reversible", "gpt2", "llama", "lora"}) {
      training::Config config{
          .model = {.type = name, .width = 256, .context = 32, .backward = training::BackwardMode::kStored},
          .batch = {.microbatch_size = 2},
          .precision = precision};
      if (name == "llama" || name == "lora")
        config.model = {.type = "llama", .width = 256, .context = 32, .kv_heads = 2};
      if (name == "lora") config.lora = {.rank = 8, .dropout = 0.1, .base_precision = precision};
      SCOPED_TRACE(name + (precision == training::Precision::kFloat32 ? "" : " in bfloat16"));
      SetKernels(at::kCPU, KernelSet::kOwn);
      EXPECT_NEAR(KeptOverPlanned(config, training::Hardware::kCpu), 1, 0.15);
      SetKernels(at::kCPU, KernelSet::kLibTorch);
      EXPECT_NEAR(KeptOverPlanned(config, training::Hardware::kAccelerator), 1, 0.15);
    }
  }
}

}  // namespace
}  // namespace swarmflow::test
