#include "workflows/state/saved_run.h"

#include <absl/strings/escaping.h>

#include "training_sdk/config_json.h"

namespace swarmflow::training {
namespace {

SavedRun FirstState(const nlohmann::json& input, const std::string& workflow_id, const std::string& run_id) {
  Request request;
  try {
    input.get_to(request);
    const nlohmann::json known = request;
    for (const auto& item : input.items()) {
      if (!known.contains(item.key()))
        throw ConfigError(std::format("a request has no field {}", item.key()));
    }
    ValidateConfig(request.config);
    if (request.config.checkpoint.dir.empty()) throw ConfigError("checkpoint.dir is not set");
  } catch (const std::exception& error) {
    throw ApplicationError({.type = "InvalidConfig", .message = error.what(), .non_retryable = true});
  }
  SavedRun saved{.progress = {.id = workflow_id}};
  saved.state.set_notify(request.notify);
  v1::RunIdentity& run = *saved.state.mutable_run();
  run.set_training_id(run_id);
  run.set_workflow_id(workflow_id);
  run.set_config(ConfigToJson(request.config).dump());
  run.set_reread_data(request.reread_data);
  run.set_adopt_checkpoints(request.adopt_checkpoints);
  if (!request.from.empty()) run.mutable_origin()->set_folder(request.from);
  return saved;
}

}  // namespace

SavedRun ReadInput(const nlohmann::json& input, const std::string& workflow_id, const std::string& run_id) {
  if (!input.contains("state")) return FirstState(input, workflow_id, run_id);
  SavedRun saved{.progress = input.at("progress").get<Progress>()};
  std::string bytes;
  if (!absl::Base64Unescape(input.at("state").at("protobuf").get<std::string>(), &bytes) ||
      !saved.state.ParseFromString(bytes))
    throw ApplicationError(
        {.type = "InvalidState", .message = "the input's state is not one that a run has saved"});
  return saved;
}

nlohmann::json WriteInput(const SavedRun& run) {
  return {{"state", {{"protobuf", absl::Base64Escape(run.state.SerializeAsString())}}},
          {"progress", run.progress}};
}

}  // namespace swarmflow::training
