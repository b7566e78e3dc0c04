#pragma once

// A run's configuration, with its defaults. docs/training.md explains each key.

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace swarmflow::training {

enum class DataFormat : std::uint8_t { kAuto, kText, kJsonl, kTokens, kCsv, kParquet };
enum class LossOn : std::uint8_t { kAnswers, kAll };
enum class Norm : std::uint8_t { kPre, kNone };
enum class BackwardMode : std::uint8_t { kInvert, kStored, kRecompute };
enum class Schedule : std::uint8_t { kConstant, kCosine, kLinear };
enum class ClipScope : std::uint8_t { kGlobal, kLayer };
enum class WireFormat : std::uint8_t { kFloat32, kFloat16, kBfloat16, kUint16, kUint8 };
enum class Balance : std::uint8_t { kMeasured, kEven };
enum class Arithmetic : std::uint8_t { kExact, kAny };
enum class OuterWire : std::uint8_t { kFloat32, kInt8, kInt4 };
enum class Precision : std::uint8_t { kFloat32, kBfloat16 };

struct DataConfig {
  std::string path;
  double validation_fraction = 0.1;
  std::string validation_path;
  DataFormat format = DataFormat::kAuto;
  std::string field = "text";
  std::string tokenizer = "byte";    // Or "char", a tokenizer.json, its folder, or a model on the hub.
  std::vector<std::string> exclude;  // Patterns of the files to leave out.
  LossOn loss_on = LossOn::kAnswers;
  std::optional<bool> packing;
};

struct EvalConfig {
  std::int64_t every_steps = 500;
  std::int64_t max_tokens = 262'144;
};

// Rotary positions. `factor` divides every frequency, or with a `context` the low ones, as Llama 3 does.
struct RopeConfig {
  double base = 10'000;
  double factor = 1;
  std::int64_t context = 0;
  double low_factor = 1;
  double high_factor = 4;
};

struct ModelConfig {
  std::string type =
      "reversible";  // Or "gpt2", "llama", or "custom:" and the name that a worker gives a model.
  std::int64_t layers = 4;
  std::int64_t width = 128;
  std::int64_t heads = 4;
  std::int64_t head_size = 0;  // Read it through HeadSize.
  std::int64_t widening = 4;
  std::int64_t context = 64;
  std::int64_t vocab = 256;
  Norm norm = Norm::kPre;
  BackwardMode backward = BackwardMode::kInvert;
  std::string init_weights;
  bool bias = true;
  double dropout = 0;
  std::optional<bool> tie_embeddings;     // Read it through Tied.
  std::map<std::string, double> options;  // For a custom model.

  // For llama. Read the first two through KeyValueHeads and MlpWidth.
  std::int64_t kv_heads = 0;
  std::int64_t mlp_width = 0;
  double norm_eps = 1e-5;
  bool qkv_bias = false;
  bool qk_norm = false;
  std::int64_t sliding_window = 0;
  RopeConfig rope;

  [[nodiscard]] bool IsLlama() const { return type == "llama"; }
  [[nodiscard]] bool IsReversible() const { return type == "reversible"; }
  [[nodiscard]] bool IsCustom() const { return type.starts_with("custom:"); }

  // These give what holds for the type, where a key is left out or does not apply.
  [[nodiscard]] std::int64_t HeadSize() const {
    return head_size > 0 ? head_size : IsReversible() ? 16 : width / heads;
  }
  [[nodiscard]] std::int64_t KeyValueHeads() const { return kv_heads > 0 ? kv_heads : heads; }
  // By default a gated MLP's three matrices have the parameters that a plain one's two would.
  [[nodiscard]] std::int64_t MlpWidth() const {
    return mlp_width > 0 ? mlp_width : IsLlama() ? widening * width * 2 / 3 : widening * width;
  }
  [[nodiscard]] bool Tied() const { return tie_embeddings.value_or(type == "gpt2"); }
  [[nodiscard]] bool Inverts() const { return IsReversible() && backward == BackwardMode::kInvert; }
};

struct LoraConfig {
  std::int64_t rank = 0;  // Above 0, the model is frozen, and adapters are trained.
  double alpha = 0;       // 0 means twice the rank.
  double dropout = 0;
  std::vector<std::string> targets;  // Such as "attn.query". Empty means every linear map of a block.
  Precision base_precision = Precision::kFloat32;  // In which the frozen matrices are held.

  [[nodiscard]] bool On() const { return rank > 0; }
  [[nodiscard]] double Scale() const { return alpha > 0 ? alpha / static_cast<double>(rank) : 2; }
  [[nodiscard]] bool Adapts(const std::string& map) const {
    return On() && (targets.empty() || std::ranges::find(targets, map) != targets.end());
  }
};

struct BatchConfig {
  std::int64_t microbatches = 8;
  std::int64_t microbatch_size = 8;
  std::int64_t lanes = 8;  // At most. They fix the order in which gradients are added.
};

struct OptimizerConfig {
  double lr = 0.002;
  std::array<double, 2> betas{0.9, 0.99};
  double eps = 1e-5;
  double weight_decay = 0;
  std::int64_t warmup_steps = 0;
  Schedule schedule = Schedule::kConstant;
  double min_lr = 0;
  double clip = 0.25;
  ClipScope clip_scope = ClipScope::kGlobal;
  std::int64_t start_step = 0;  // Where the schedule begins. A run sets it to that of its first epoch.
  // A run sets these when it gets more steps: from that step on, the rate climbs from that value to the
  // schedule's.
  std::int64_t ramp_step = 0;
  double ramp_lr = 0;
};

struct WireConfig {
  WireFormat activations = WireFormat::kFloat32;
  WireFormat reconstructed = WireFormat::kFloat32;
  WireFormat gradients = WireFormat::kFloat32;
  double loss_scale = 1;
};

struct CheckpointConfig {
  std::string dir;
  std::int64_t every_steps = 50;
  double every_minutes = 0;
  std::int64_t keep = 0;  // 0 keeps the newest three, and a few older ones.
  bool keep_best = false;

  [[nodiscard]] std::int64_t NewestKept() const { return keep > 0 ? keep : 3; }
  [[nodiscard]] std::int64_t OlderKept() const { return keep > 0 ? 0 : 5; }
};

struct PlacementConfig {
  std::int64_t replicas = 1;
  std::int64_t stall_seconds = 600;
  std::int64_t wait_seconds = 60;
  Balance balance = Balance::kMeasured;
  Arithmetic arithmetic = Arithmetic::kExact;
};

// Streaming DiLoCo. docs/islands.md has the maths.
struct IslandsConfig {
  std::int64_t count = 1;
  std::int64_t sync_every = 25;
  std::int64_t fragments = 4;
  std::int64_t delay = 2;
  double outer_lr = 0.4;
  double outer_momentum = 0.9;
  OuterWire wire = OuterWire::kInt4;

  [[nodiscard]] bool On() const { return count > 1; }
};

struct Config {
  DataConfig data;
  EvalConfig eval;
  ModelConfig model;
  BatchConfig batch;
  OptimizerConfig optimizer;
  WireConfig wire;
  CheckpointConfig checkpoint;
  PlacementConfig placement;
  std::int64_t threads = 1;
  Precision precision = Precision::kFloat32;
  std::int64_t steps = 300;
  std::int64_t seed = 1;
  std::int64_t epochs = 0;  // Above 0, the run works `steps` out from its data.
  LoraConfig lora;
  IslandsConfig islands;

  // Whether the head uses the embedding's own weight. A frozen head has a copy of it.
  [[nodiscard]] bool SharesTiedWeight() const { return model.Tied() && !lora.On(); }
  // Each island has a batch of its own.
  [[nodiscard]] std::int64_t RowsPerStep() const {
    return islands.count * batch.microbatches * batch.microbatch_size;
  }
  [[nodiscard]] std::int64_t TokensPerStep() const { return RowsPerStep() * model.context; }
};

// The rate that the configured warm-up and schedule give the step that starts from `step` updates.
double LearningRateAt(const Config& config, std::int64_t step);

}  // namespace swarmflow::training
