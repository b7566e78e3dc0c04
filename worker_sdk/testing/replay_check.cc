#include "common/contracts/limits.h"
#include "common/files.h"
#include "common/json.h"
#include "common/time.h"
#include "swarmflow/testing.h"
#include "worker_sdk/client/codec.h"
#include "worker_sdk/client/event_json.h"
#include "worker_sdk/runtime/replay.h"

namespace swarmflow {
namespace {

// JSON and base64 make a history larger than it is stored.
constexpr std::size_t kMaxHistoryFileBytes = 8 * kMaxHistoryBytes;

}  // namespace

void Replay(const Registry& code, const std::vector<HistoryEvent>& history, const ReplayOptions& options) {
  if (history.empty() || history.front().type != "WorkflowStarted")
    throw ReplayError("a history must begin with WorkflowStarted");
  internal::Replayer replayer(code.Registered().workflows, options.compare_inputs);
  for (const HistoryEvent& event : history) {
    if (event.id != replayer.LastEventId() + 1)
      throw ReplayError(std::format("the history has no event {}", replayer.LastEventId() + 1));
    try {
      pb::Event proto = internal::ToProto(event);
      internal::DecodePayloads(options.codec.get(), proto);
      std::ignore = replayer.Feed(proto);
    } catch (const FailureError& error) {
      throw ReplayError(error.what());
    } catch (const std::exception& error) {
      throw ReplayError(std::format("at event {}: {}", event.id, error.what()));
    }
  }
  try {
    std::ignore = replayer.MigratedInput();
  } catch (const std::exception& error) {
    throw ReplayError(std::format("the run's migration fails: {}", error.what()));
  }
}

std::vector<HistoryEvent> ReadHistory(const std::filesystem::path& file) {
  const std::string text = ReadFile(file, kMaxHistoryFileBytes);
  try {
    const nlohmann::json events = ReadTypedJson(text);
    if (!events.is_array()) throw std::invalid_argument("it is not a list of events");
    std::vector<HistoryEvent> history;
    for (const nlohmann::json& event : events) {
      const std::optional<TimePoint> time = ParseTime(event.at("time").get<std::string>());
      if (!time) throw std::invalid_argument(event["time"].dump() + " is not a time");
      history.push_back({event.at("id"), *time, event.at("type"), event.at("attributes")});
    }
    return history;
  } catch (const std::exception& error) {
    throw std::runtime_error(
        std::format("{} is not a history ({}); write one with `swarmctl workflow show ID --output json`",
                    file.string(), error.what()));
  }
}

}  // namespace swarmflow
