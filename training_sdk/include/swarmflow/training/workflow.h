// The training workflow, as its callers see it.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <stdexcept>
#include <string>

#include "swarmflow/registry.h"
#include "swarmflow/training/config.h"
#include "swarmflow/training/progress.h"

namespace swarmflow::training {

inline constexpr std::string_view kDefaultTaskQueue = "training";

struct Request {
  // With absolute paths, and with checkpoint.dir set.
  Config config;
  // The id of a workflow to send kEvaluated to, if any.
  std::string notify;
  // A checkpoint's folder, to go on from its step, weights and optimizer state.
  std::string from;
  // With `from`, and the data keys as they were: reads data.path as it is now. Otherwise the run goes on with
  // the very data that the checkpoint was trained on.
  bool reread_data = false;
  // If `from` lies in checkpoint.dir: the checkpoints up to it count as this run's, to be pruned or to be its
  // best. That of `from` always stays.
  bool adopt_checkpoints = false;
  // The stage workers' task queue. Empty means the workflow's own.
  std::string task_queue;
  // For a loop of your own: the first value of what Swarm::Keep gives.
  nlohmann::json loop_state;
  // Leave it null. A run that continues as new carries its own state here.
  nlohmann::json state;
};

// The run fails only if it cannot begin; later trouble that it cannot mend pauses it. Canceling it saves a
// checkpoint first, if the run has workers and a store to do so.
inline constexpr Workflow<Progress(Request)> kTrain{"Train"};

enum class Control : std::uint8_t {
  kPause,       // Saves a checkpoint, and waits.
  kResume,      // Ends a pause, whatever caused it.
  kCheckpoint,  // Saves a checkpoint after the current step.
};
// In JSON: "pause", "resume" or "checkpoint".
inline constexpr Signal<Control> kControl{"control"};

// Each gives how many updates the weights hold when it takes effect. docs/steering.md has the rules.
// Changes keys of the configuration, with values written as for `--set`.
inline constexpr Update<std::int64_t(std::map<std::string, std::string>)> kSet{"set"};
// Goes back to the weights of an earlier step. The first refuses, and states the cost, if that is high.
inline constexpr Update<std::int64_t(std::int64_t)> kRollBack{"rollback"};
inline constexpr Update<std::int64_t(std::int64_t)> kRollBackAtAnyCost{"rollback-at-any-cost"};
// Returns to the furthest step, as long as the step that a rollback is going to has not been saved.
inline constexpr Update<std::int64_t()> kUndoRollBack{"undo-rollback"};
// Resumes a paused run, with other samples for its next step.
inline constexpr Update<std::int64_t()> kSkipStep{"skip-step"};

inline constexpr Query<Progress()> kProgress{"progress"};
// What going back to a step would cost, in words.
inline constexpr Query<std::string(std::int64_t)> kRollBackCost{"rollback-cost"};
// Sent after each validation. A step may be reported again after a recovery.
inline constexpr Signal<Progress> kEvaluated{"evaluated"};

enum class ExportFormat : std::uint8_t {
  kSafetensors,  // One file, with the weights that were trained.
  kHuggingface,  // A folder that `transformers` loads, with any adapters merged in. For gpt2 and llama.
  kPeft,         // A folder with the adapters of a LoRA run, which PEFT loads.
};

struct ExportRequest {
  std::string checkpoint_dir;
  std::string to;
  std::optional<std::int64_t> step;  // Empty means the newest that is whole.
  bool best = false;                 // In place of a step: the one with the lowest validation loss.
  ExportFormat format = ExportFormat::kSafetensors;
  std::string tokenizer;  // A tokenizer.json to put in the folder, in place of the run's.
};

struct Exported {
  std::int64_t step = 0;
  std::string sha256;
  // By how many steps the weights may trail `step`. That is 0, unless they are islands' shared ones before
  // the run's end.
  std::int64_t trailing_steps = 0;
};

// ExportWeights, done by any worker of the run's task queue. Paths must be absolute.
inline constexpr Activity<Exported(ExportRequest)> kExport{"Export"};

// Adds kTrain's code, which swarmflow-worker has too. Its activities are only there.
void RegisterWorkflow(Registry& registry);

// Names the key, what is wrong with it, and the nearest valid choice.
class ConfigError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

// A Config is as docs/training.md has it, and reading one may throw ConfigError.
// NOLINTBEGIN(readability-identifier-naming)
void to_json(nlohmann::json& json, const Config& config);
void from_json(const nlohmann::json& json, Config& config);
void to_json(nlohmann::json& json, const Request& request);
void from_json(const nlohmann::json& json, Request& request);
void to_json(nlohmann::json& json, Control control);
void from_json(const nlohmann::json& json, Control& control);
void to_json(nlohmann::json& json, ExportFormat format);
void from_json(const nlohmann::json& json, ExportFormat& format);
void to_json(nlohmann::json& json, const ExportRequest& request);
void from_json(const nlohmann::json& json, ExportRequest& request);
void to_json(nlohmann::json& json, const Exported& exported);
void from_json(const nlohmann::json& json, Exported& exported);
// NOLINTEND(readability-identifier-naming)

}  // namespace swarmflow::training
