#include "activities/data/step_log.h"

#include <crc32c/crc32c.h>

#include <nlohmann/json.hpp>

#include "common/text.h"
#include "swarmflow/v1/tensorboard.pb.h"

namespace swarmflow::training {
namespace {

void AppendWithChecksum(std::string& file, std::string_view bytes) {
  const std::uint32_t masked = std::rotr(crc32c::Crc32c(bytes.data(), bytes.size()), 15) + 0xa282ead8;
  file += bytes;
  file.append(reinterpret_cast<const char*>(&masked), sizeof masked);
}

// A record is a length and the bytes, each with its checksum.
void AppendRecord(std::string& file, const v1::BoardEvent& event) {
  const std::string bytes = event.SerializeAsString();
  const std::uint64_t length = bytes.size();
  AppendWithChecksum(file, {reinterpret_cast<const char*>(&length), sizeof length});
  AppendWithChecksum(file, bytes);
}

void WriteEventFile(const RunFolder& folder, std::int64_t part, const std::vector<LoggedStep>& steps) {
  // TensorBoard reads the files in the order of their names.
  const fs::path path =
      folder.Path() / "tensorboard" / std::format("events.out.tfevents.{:010}.swarmflow", part);
  if (steps.empty()) {
    StoreOf(path).Delete(path);
    return;
  }
  std::string file;
  v1::BoardEvent first;
  first.set_wall_time(static_cast<double>(steps.front().time_ms) / 1000);
  first.set_file_version("brain.Event:2");
  AppendRecord(file, first);
  for (const LoggedStep& step : steps) {
    v1::BoardEvent event;
    event.set_wall_time(static_cast<double>(step.time_ms) / 1000);
    event.set_step(step.step);
    for (const auto& [tag, value] : {std::pair("train/loss", step.loss),
                                     {"train/gradient_norm", step.gradient_norm},
                                     {"train/learning_rate", step.learning_rate},
                                     {"validation/loss", step.validation_loss}}) {
      if (!value) continue;
      v1::BoardEvent::Scalar& scalar = *event.mutable_summary()->add_scalars();
      scalar.set_tag(tag);
      scalar.set_value(static_cast<float>(*value));
    }
    AppendRecord(file, event);
  }
  WriteStored(path, file);
}

}  // namespace

void AddLoggedSteps(std::vector<LoggedStep>& steps, std::string_view lines) {
  for (const std::string& line : Split(lines, '\n')) {
    if (!line.starts_with(R"({"step":)")) continue;
    const nlohmann::json json = nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
    const auto number = [&](const char* key) {
      return json.contains(key) && json[key].is_number() ? std::optional(json[key].get<double>())
                                                         : std::nullopt;
    };
    const auto whole = [&](const char* key) {
      return static_cast<std::int64_t>(std::clamp(number(key).value_or(0), 0.0, 1e18));
    };
    const LoggedStep step{
        whole("step"),   number("loss"), number("gradient_norm"), number("lr"), number("validation_loss"),
        whole("time_ms")};
    if (!step.loss && !step.validation_loss) continue;
    while (!steps.empty() && steps.back().Order() >= step.Order()) steps.pop_back();
    steps.push_back(step);
  }
}

std::vector<LoggedStep> ReadLoggedSteps(const RunFolder& folder) {
  std::vector<LoggedStep> steps;
  for (const std::int64_t part : folder.LogParts()) AddLoggedSteps(steps, folder.ReadLog(part));
  return steps;
}

void WriteBoardEvents(const RunFolder& folder, std::int64_t part, std::string_view lines) {
  std::vector<LoggedStep> steps;
  AddLoggedSteps(steps, lines);
  if (steps.empty()) return;
  const std::int64_t first = steps.front().Order();
  for (const std::int64_t earlier : folder.LogParts() | std::views::reverse) {
    if (earlier >= part) continue;
    std::vector<LoggedStep> kept;
    AddLoggedSteps(kept, folder.ReadLog(earlier));
    if (std::erase_if(kept, [&](const LoggedStep& step) { return step.Order() >= first; }) > 0)
      WriteEventFile(folder, earlier, kept);
    if (!kept.empty()) break;  // When it was written, those before it lost whatever it replaces.
  }
  WriteEventFile(folder, part, steps);
}

}  // namespace swarmflow::training
