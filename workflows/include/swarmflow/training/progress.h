#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

namespace swarmflow::training {

// What a run tells of itself. The workflow keeps it in its memo, where it can be read without a worker.
struct Progress {
  struct Stage {
    std::vector<std::string> layers;
    std::vector<std::string> workers;
  };

  std::string id;
  std::string status = "running";
  std::int64_t step = 0;
  std::int64_t steps = 0;
  std::optional<double> loss;
  std::optional<double> validation_loss;
  std::optional<double> tokens_per_second;
  std::int64_t steps_recomputed = 0;
  std::optional<std::int64_t> checkpoint_step;
  std::optional<std::string> weights_sha256;
  std::vector<Stage> stages;

  std::optional<double> gradient_norm;
  std::optional<double> reconstruction_error;
  std::optional<double> seconds_left;
  std::int64_t recoveries = 0;
  std::int64_t pauses = 0;
  std::optional<std::string> last_recovery;
  bool reproducible = true;  // False once two kinds of arithmetic, or a faulty worker, have had a part.
  std::optional<std::string> message;  // Why it waits, is paused or has ended early.
};

// A field without a value is null. Reading leaves a missing field at its default.
void to_json(nlohmann::json& json, const Progress& progress);    // NOLINT(readability-identifier-naming)
void from_json(const nlohmann::json& json, Progress& progress);  // NOLINT(readability-identifier-naming)

}  // namespace swarmflow::training
