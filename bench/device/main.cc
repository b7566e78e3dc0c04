// Checks the arithmetic on one device: golden numbers, equal bits, and speed.
//
//   swarmflow-check-device DEVICE GOLDEN_FILE [WIDTH LAYERS HEADS CONTEXT MICROBATCH_SIZE THREADS]
//
// It exits with 77 if the device is not there. It measures speed only if it is given the sizes.

#include <chrono>
#include <cmath>
#include <cstring>
#include <fstream>
#include <iostream>
#include <sstream>

#include "activities/backends/libtorch/allocator.h"
#include "activities/backends/libtorch/device.h"
#include "activities/backends/libtorch/torch_backend.h"
#include "bench/device/solo.h"

namespace swarmflow::bench {
namespace {

using training::BackwardMode;
using training::Config;
using training::Precision;

constexpr int kNoSuchDevice = 77;

template <class T>
std::vector<T> Values(std::string_view bytes) {
  std::vector<T> values(bytes.size() / sizeof(T));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

// Reads our own golden file, and no other, without a JSON library.
class GoldenFile {
 public:
  explicit GoldenFile(const std::string& path) {
    std::ostringstream all;
    if (!(all << std::ifstream(path, std::ios::binary).rdbuf()))
      throw std::runtime_error("cannot read " + path);
    bytes_ = all.str();
  }

  std::string_view operator[](const std::string& name) const {
    const std::size_t entry = bytes_.find('"' + name + "\":");
    std::istringstream offsets(bytes_.substr(bytes_.find('[', bytes_.find("data_offsets", entry)) + 1, 40));
    std::size_t begin = 0;
    std::size_t end = 0;
    char comma = 0;
    if (entry == std::string::npos || !(offsets >> begin >> comma >> end))
      throw std::runtime_error("there is no golden " + name);
    return std::string_view(bytes_).substr(8 + Values<std::uint64_t>(bytes_.substr(0, 8)).front() + begin,
                                           end - begin);
  }

 private:
  std::string bytes_;
};

std::string NameOf(const Config& config) {
  return std::string(config.precision == Precision::kFloat32 ? "float32, " : "bfloat16, ") +
         (config.model.backward == BackwardMode::kInvert ? "invert" : "stored");
}

bool Report(const std::string& check, const Config& config, bool passed) {
  std::cout << (passed ? "ok      " : "FAILED  ") << check << " (" << NameOf(config) << ")\n" << std::flush;
  return passed;
}

// Within the tolerances of tests/golden/README.md.
bool CheckGolden(const std::string& device, const GoldenFile& golden, BackwardMode mode) {
  const Config config{.model = {.layers = 2,
                                .width = 16,
                                .heads = 2,
                                .head_size = 4,
                                .context = 8,
                                .norm = training::Norm::kNone,
                                .backward = mode},
                      .batch = {.microbatches = 1, .microbatch_size = 2},
                      .optimizer = {.lr = 2e-4, .clip_scope = training::ClipScope::kLayer}};
  Solo solo(config, device, {2});
  for (const auto& layer : solo.layers)
    layer->Restore(/*with_moments=*/false,
                   [&](const std::string& name, const auto& /*sizes*/) { return golden["weights/" + name]; });
  training::TokenBatch windows{2, Values<std::int64_t>(golden["tokens"])};
  const std::vector targets = Values<std::int64_t>(golden["targets"]);
  windows.tokens.insert(windows.tokens.begin() + 8, targets.at(7));
  windows.tokens.push_back(targets.at(15));

  bool passed = std::abs(solo.Step({windows}) - Values<float>(golden["loss"]).at(0)) <= 5e-6;
  solo.Step({windows});
  solo.Step({windows});
  for (int layer = 0; const std::string& state : solo.Save()) {
    for (const training::TensorView& view : training::ViewsOf(solo.layers[layer++]->Shapes(), state)) {
      if (view.name.starts_with("adam")) continue;
      passed &=
          std::ranges::equal(Values<float>(view.bytes), Values<float>(golden["stepped3/" + view.name]),
                             [](float found, float expected) { return std::abs(found - expected) <= 3e-6; });
    }
  }
  return Report("golden numbers", config, passed);
}

bool CheckBits(const std::string& device, const Config& config) {
  constexpr int kHalf = 10;
  const auto train = [](Solo& solo) {
    for (int step = 0; step < kHalf; ++step) solo.Step();
    return solo.Save();
  };
  Solo first(config, device);
  const std::vector<std::string> half = train(first);
  const std::vector<std::string> end = train(first);
  Solo again(config, device);
  Solo restored(config, device, {1, 3});
  restored.Restore(half, kHalf);
  const bool repeats = Report("equal bits on repeating", config, train(again) == half && half != end);
  return Report("equal bits after a restore into three stages", config, train(restored) == end) && repeats;
}

void MeasureSpeed(const std::string& device, const Config& config) {
  Solo solo(config, device);
  std::vector<double> seconds;
  for (int step = 0; step < 13; ++step) {
    const auto began = std::chrono::steady_clock::now();
    solo.Step();
    seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count());
  }
  std::sort(seconds.begin() + 2, seconds.end());
  std::cout << "swarmflow  " << NameOf(config) << ": "
            << std::llround(static_cast<double>(config.TokensPerStep()) / seconds[7]) << " tokens/s\n"
            << std::flush;
}

int CheckDevice(const std::vector<std::string>& arguments) {
  if (arguments.size() != 2 && arguments.size() != 8)
    throw std::runtime_error("run scripts/check-device.sh [DEVICE]");
  training::Device device;
  try {
    device = training::OpenDevices({arguments[0]}).front();
  } catch (const std::invalid_argument& error) {
    std::cerr << "skipped: " << error.what() << '\n';
    return kNoSuchDevice;
  }
  std::cout << device.name << ": " << device.arithmetic << '\n';
  const auto size = [&](int index) { return std::stoi(arguments.at(index + 2)); };
  training::TorchBackend(device).UseCores(arguments.size() > 2 ? size(5) : 1);

  bool passed = true;
  for (const BackwardMode mode : {BackwardMode::kInvert, BackwardMode::kStored}) {
    passed &= CheckGolden(device.name, GoldenFile(arguments[1]), mode);
    for (const Precision precision : {Precision::kFloat32, Precision::kBfloat16}) {
      Config config{.model = {.layers = 2, .width = 32, .heads = 2, .context = 160, .backward = mode},
                    .batch = {.microbatches = 3, .microbatch_size = 1},
                    .wire = {training::WireFormat::kUint16, training::WireFormat::kFloat32,
                             training::WireFormat::kBfloat16},
                    .precision = precision};
      passed &= CheckBits(device.name, config);
      if (arguments.size() == 2) continue;
      config = {.model = {.layers = size(1),
                          .width = size(0),
                          .heads = size(2),
                          .head_size = size(0) / 2 / size(2),
                          .context = size(3),
                          .backward = mode},
                .batch = {.microbatch_size = size(4)},
                .precision = precision};
      MeasureSpeed(device.name, config);
    }
  }
  return passed ? 0 : 1;
}

}  // namespace
}  // namespace swarmflow::bench

int main(int argc, char** argv) {
  try {
    swarmflow::training::PrepareProcess();
    return swarmflow::bench::CheckDevice({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
