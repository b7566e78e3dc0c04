// The JSON of what callers send the training workflow and get from it.
#include "swarmflow/training/workflow.h"
#include "training_sdk/config_json.h"
#include "training_sdk/json_fields.h"

namespace swarmflow::training {
namespace {

constexpr std::array kFormatNames = {"safetensors", "huggingface", "peft"};
constexpr std::array kControlNames = {"pause", "resume", "checkpoint"};

void VisitRequest(auto& request, auto field) {
  field("config", request.config);
  field("notify", request.notify);
  field("from", request.from);
  field("reread_data", request.reread_data);
  field("adopt_checkpoints", request.adopt_checkpoints);
  field("task_queue", request.task_queue);
  field("loop_state", request.loop_state);
  field("state", request.state);
}

void VisitExportRequest(auto& request, auto field) {
  field("checkpoint_dir", request.checkpoint_dir);
  field("to", request.to);
  field("step", request.step);
  field("best", request.best);
  field("format", request.format);
  field("tokenizer", request.tokenizer);
}

void VisitExported(auto& exported, auto field) {
  field("step", exported.step);
  field("sha256", exported.sha256);
  field("trailing_steps", exported.trailing_steps);
}

}  // namespace

void to_json(nlohmann::json& json, const Config& config) { json = ConfigToJson(config); }
void from_json(const nlohmann::json& json, Config& config) { MergeConfig(config, json); }

void to_json(nlohmann::json& json, const Request& request) {
  VisitRequest(request, FieldWriter{json});
  if (request.state.is_null()) json.erase("state");
}
void from_json(const nlohmann::json& json, Request& request) {
  nlohmann::json known;
  VisitRequest(request, FieldWriter{known});
  for (const auto& item : json.items()) {
    if (!known.contains(item.key())) throw ConfigError("a request has no field " + item.key());
  }
  VisitRequest(request, FieldReader{json});
}

void to_json(nlohmann::json& json, Control control) { json = kControlNames.at(std::to_underlying(control)); }
void from_json(const nlohmann::json& json, Control& control) {
  const auto* found = std::ranges::find(kControlNames, json.get<std::string>());
  if (found == kControlNames.end()) throw DecodeError(R"(a control is "pause", "resume" or "checkpoint")");
  control = static_cast<Control>(found - kControlNames.begin());
}

void to_json(nlohmann::json& json, ExportFormat format) {
  json = kFormatNames.at(std::to_underlying(format));
}
void from_json(const nlohmann::json& json, ExportFormat& format) {
  const auto* found = std::ranges::find(kFormatNames, json.get<std::string>());
  if (found == kFormatNames.end()) throw DecodeError(R"(a format is "safetensors", "huggingface" or "peft")");
  format = static_cast<ExportFormat>(found - kFormatNames.begin());
}

void to_json(nlohmann::json& json, const ExportRequest& request) {
  VisitExportRequest(request, FieldWriter{json});
}
void from_json(const nlohmann::json& json, ExportRequest& request) {
  VisitExportRequest(request, FieldReader{json});
}

void to_json(nlohmann::json& json, const Exported& exported) { VisitExported(exported, FieldWriter{json}); }
void from_json(const nlohmann::json& json, Exported& exported) { VisitExported(exported, FieldReader{json}); }

}  // namespace swarmflow::training
