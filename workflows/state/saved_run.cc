#include "workflows/state/saved_run.h"

#include <absl/strings/escaping.h>

#include "training_sdk/config_json.h"

namespace swarmflow::training {
namespace {

v1::TrainingState FirstState(const Request& request, const WorkflowInfo& workflow) {
  try {
    ValidateConfig(request.config);
    if (request.config.checkpoint.dir.empty()) throw ConfigError("checkpoint.dir is not set");
  } catch (const ConfigError& error) {
    throw ApplicationError({.type = "InvalidConfig", .message = error.what(), .non_retryable = true});
  }
  v1::TrainingState state;
  v1::SettingsState& settings = *state.mutable_settings();
  settings.set_notify(request.notify);
  settings.set_task_queue(request.task_queue);
  v1::RunIdentity& run = *settings.mutable_run();
  run.set_training_id(workflow.run_id);
  run.set_workflow_id(workflow.workflow_id);
  run.set_config(ConfigToJson(request.config).dump());
  run.set_reread_data(request.reread_data);
  run.set_adopt_checkpoints(request.adopt_checkpoints);
  if (!request.from.empty()) run.mutable_origin()->set_folder(request.from);
  if (!request.loop_state.is_null()) state.mutable_iteration()->set_loop_state(request.loop_state.dump());
  return state;
}

}  // namespace

v1::TrainingState FromRequest(const Request& request, const WorkflowInfo& workflow) {
  if (request.state.is_null()) return FirstState(request, workflow);
  v1::TrainingState state;
  std::string bytes;
  if (!request.state.contains("protobuf") ||
      !absl::Base64Unescape(request.state["protobuf"].get<std::string>(), &bytes) ||
      !state.ParseFromString(bytes))
    throw ApplicationError(
        {.type = "InvalidState", .message = "the input's state is not one that a run has saved"});
  return state;
}

Request ToRequest(const v1::TrainingState& state) {
  return {.config = ParseConfig(nlohmann::json::parse(state.settings().run().config())),
          .state = {{"protobuf", absl::Base64Escape(state.SerializeAsString())}}};
}

}  // namespace swarmflow::training
