#pragma once

#include <cstdint>
#include <map>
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
    // Only in a run with islands, and only then in its JSON.
    std::optional<std::int64_t> island;
    std::string zone;
  };

  // A worker that is there, and that the run does without.
  struct Excluded {
    std::string worker;
    std::string reason;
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
  // False once the run has used more than one kind of arithmetic, or a faulty worker.
  bool reproducible = true;
  std::optional<std::string> message;  // Why it waits, is paused or has ended early.
  bool retrying = false;               // It is paused, and will go on by itself once the cause has passed.
  std::optional<double> learning_rate;
  std::map<std::string, std::string> settings;  // What operators have changed.
  std::vector<Excluded> excluded;
  std::optional<std::int64_t> best_step;  // The checkpoint that checkpoint.keep_best keeps.
  std::optional<double> best_validation_loss;
  std::optional<std::int64_t> rolling_back_to;  // Until that step has been saved, a rollback can be undone.
  std::vector<std::string> warnings;            // Such as what of the data has been cut or left out.
  std::vector<std::string>
      missing_replicas;  // For each that placement.replicas asks for in vain, the reason.
};

// A field without a value is null. Reading leaves a missing field at its default.
void to_json(nlohmann::json& json, const Progress& progress);    // NOLINT(readability-identifier-naming)
void from_json(const nlohmann::json& json, Progress& progress);  // NOLINT(readability-identifier-naming)

}  // namespace swarmflow::training
