#include "activities/client/training_client.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <google/protobuf/json/json.h>

#include <set>

#include "activities/data/run_data.h"
#include "activities/data/weights_record.h"
#include "activities/formats/huggingface/import.h"
#include "activities/storage/errors.h"
#include "activities/storage/initial_weights.h"
#include "activities/storage/run_folder.h"
#include "common/log.h"
#include "common/process.h"
#include "swarmflow/training/workflow.h"
#include "training_sdk/config_json.h"
#include "training_sdk/contract.h"
#include "training_sdk/manifest_proto.h"

namespace swarmflow::training {

Manifest AskForManifest(const Config& config, const fs::path& worker) {
  const ProgramOutput result = RunProgram({worker.empty() ? SiblingProgram("swarmflow-worker") : worker,
                                           "describe", ConfigToJson(config).dump()});
  if (result.status != 0) throw std::runtime_error(std::string(ErrorIn(result.errors)));
  v1::ModelManifest manifest;
  if (!google::protobuf::json::JsonStringToMessage(result.output, &manifest).ok())
    throw std::runtime_error(
        std::format("{} has not described a model; give a worker program", worker.string()));
  return FromProto(manifest, config.model);
}

OwnerState StateOfOwner(const Client& client, const v1::RunIdentity& owner) {
  // Each run of its chain has its id as the first. Another training under the workflow id may have come
  // since.
  for (const RunSummary& run : client.List({.workflow_id = owner.workflow_id()}, 20).runs) {
    try {
      if (client.Describe(run.workflow_id, run.run_id).first_run_id != owner.training_id()) continue;
    } catch (const RpcError& error) {
      if (error.GetCode() != RpcError::Code::kNotFound) throw;
      return OwnerState::kOpen;  // It has just continued as new.
    }
    const bool open = run.status == RunStatus::kRunning || run.status == RunStatus::kContinuedAsNew;
    return open ? OwnerState::kOpen : OwnerState::kEnded;
  }
  return OwnerState::kUnknown;
}

void CheckInputs(const Request& request) {
  const fs::path weights = request.config.model.init_weights;
  if (std::error_code ignored; request.from.empty() && weights.is_absolute() && !fs::exists(weights, ignored))
    throw InputError("there is no model at {}; name a folder, a file from `train export`, or hf://ORG/NAME",
                     weights.string());
  v1::RunIdentity run;
  const RunData data(request.config, {request.from, request.reread_data});
  if (data.InPlace()) data.Measure(run);
  data.CheckTokenizer();
  const ModelConfig& model = request.config.model;
  if (model.init_weights.empty() || model.IsCustom() || !request.from.empty()) return;
  if (NeedsConversion(request.config)) {
    ConvertWeights(request.config, [](std::string_view) {});
  } else {
    OpenInitialWeights(model.init_weights, AskForManifest(request.config).Parameters());
  }
  if (!IsHubUrl(model.init_weights) && !IsFolder(model.init_weights)) ExpectRecordedModel(model);
}

void ExpectSameConfig(const Training& existing, const Config& config, std::string_view remedy) {
  const std::vector<std::string> differences = ConfigDifferences(existing.config, config);
  if (differences.empty()) return;
  throw InputError("run '{}' exists with another configuration ({}); {}", existing.progress.id,
                   absl::StrJoin(differences, ", "), remedy);
}

bool StartNew(const Client& client, const std::string& id, const LoopWorkflow& loop, const Request& request,
              bool check_files) {
  const nlohmann::json json = ConfigToJson(request.config);
  if (check_files) {
    CheckInputs(request);
    v1::RunIdentity run;
    run.set_config(json.dump());
    if (!request.from.empty()) run.mutable_origin()->set_folder(request.from);
    RunFolder(request.config.checkpoint.dir).CheckAvailable(run, std::bind_front(StateOfOwner, client));
  }
  try {
    client.Start(Workflow<Progress(Request)>{loop.type}, request,
                 {.id = id,
                  .task_queue = loop.task_queue,
                  .memo = {{std::string(kConfigMemo), Encode(json)}},
                  .attributes = {{std::string(kTrainingAttribute), "true"}}});
    return true;
  } catch (const RpcError& error) {
    if (error.GetCode() != RpcError::Code::kAlreadyExists) throw;
  }
  return false;
}

bool StartOrAttach(const Client& client, const std::string& id, const LoopWorkflow& loop,
                   const Request& request, bool check_files) {
  if (!FindTraining(client, id) && StartNew(client, id, loop, request, check_files)) return true;
  if (const RunDescription run = client.Describe(id);
      run.workflow_type != loop.type || run.task_queue != loop.task_queue) {
    throw InputError(
        "run '{}' exists with the loop {} on the task queue '{}'; give those to go on with it, or choose "
        "another --id",
        id, run.workflow_type, run.task_queue);
  }
  ExpectSameConfig(DescribeTraining(client, id), request.config,
                   "give the same one to go on with it, or start another run. `swarmctl train set` changes a "
                   "run, and `train start --from` goes on from one");
  return false;
}

std::vector<LoggedStep> StepsOf(const Client& client, const std::string& id) {
  const Training run = DescribeTraining(client, id);
  // First, so that a step that is logged meanwhile is in one or both.
  std::string unlogged;
  try {
    if (!HasEnded(run.progress)) unlogged = client.Ask(id, kUnlogged);
  } catch (const std::exception& error) {
    Log().warn("{}; the steps since the last checkpoint are left out", error.what());
  }
  const RunFolder folder(run.config.checkpoint.dir);
  const std::optional<v1::RunIdentity> owner = folder.Owner();
  std::vector<LoggedStep> steps;
  if (owner && owner->training_id() == client.Describe(id).first_run_id) {
    steps = ReadLoggedSteps(folder);
  } else if (run.progress.checkpoint_step) {
    throw InputError("the log of run '{}' is in {}, and is not to be seen here; run this where it is", id,
                     run.config.checkpoint.dir);
  }
  AddLoggedSteps(steps, unlogged);
  return steps;
}

std::vector<nlohmann::ordered_json> EventsOf(const Client& client, const std::string& id) {
  const RunFolder folder(DescribeTraining(client, id).config.checkpoint.dir);
  const RunDescription run = client.Describe(id);
  std::string lines;
  try {
    if (const auto owner = folder.Owner(); owner && owner->training_id() == run.first_run_id) {
      for (const std::int64_t part : folder.LogParts()) lines += folder.ReadLog(part);
    }
  } catch (const std::exception& error) {
    Log().warn("{}; only the last events are shown", error.what());
  }
  if (const auto recent = run.memo.find(std::string(kEventsMemo)); recent != run.memo.end())
    lines += Decode<std::string>(recent->second);

  std::vector<nlohmann::ordered_json> events;
  std::set<std::string_view> seen;
  for (const std::string_view line : absl::StrSplit(lines, '\n')) {
    if (!line.starts_with(R"({"number":)") || !seen.insert(line).second) continue;
    if (auto event = nlohmann::ordered_json::parse(line, nullptr, false); event.is_object())
      events.push_back(std::move(event));
  }
  return events;
}

}  // namespace swarmflow::training
