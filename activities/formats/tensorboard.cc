#include "activities/formats/tensorboard.h"

#include <crc32c/crc32c.h>

#include "activities/formats/step_log.h"
#include "swarmflow/v1/tensorboard.pb.h"

namespace swarmflow::training {
namespace {

constexpr std::int64_t kJoinedFiles = 16;

// TensorBoard reads the files in the order of their names.
fs::path EventFile(const RunFolder& folder, std::int64_t part) {
  return folder.Path() / "tensorboard" / std::format("events.out.tfevents.{:010}.swarmflow", part);
}

// How many parts share the file that ends with part `last`.
std::int64_t PartsInFile(std::int64_t last) {
  std::int64_t count = 1;
  while (last % (count * kJoinedFiles) == 0) count *= kJoinedFiles;
  return count;
}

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
  const fs::path path = EventFile(folder, part);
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

void WriteBoardEvents(const RunFolder& folder, std::int64_t part, std::string_view lines) {
  std::vector<LoggedStep> steps;
  std::int64_t replaced = AddLoggedSteps(steps, lines);
  const std::vector<std::int64_t> logged = folder.LogParts();
  for (std::int64_t last = part - 1; last > 0; last -= PartsInFile(last)) {
    const std::int64_t first = last - PartsInFile(last) + 1;
    std::vector<LoggedStep> kept;
    std::int64_t replaced_here = INT64_MAX;
    for (const std::int64_t earlier : logged) {
      if (earlier >= first && earlier <= last)
        replaced_here = std::min(replaced_here, AddLoggedSteps(kept, folder.ReadLog(earlier)));
    }
    const bool shrinks =
        std::erase_if(kept, [&](const LoggedStep& step) { return step.Order() >= replaced; }) > 0;
    if (shrinks || (last == part - 1 && first < last)) {
      WriteEventFile(folder, first, kept);
      for (const std::string& name : StoreOf(folder.Path()).List(folder.Path() / "tensorboard")) {
        const fs::path file = folder.Path() / "tensorboard" / name;
        if (name.ends_with(".swarmflow") && file > EventFile(folder, first) &&
            file <= EventFile(folder, last))
          StoreOf(file).Delete(file);
      }
    }
    // When these were written, the files before them lost whatever they replace.
    if (!kept.empty() || replaced == INT64_MAX) break;
    replaced = std::min(replaced, replaced_here);
  }
  WriteEventFile(folder, part, steps);
}

}  // namespace swarmflow::training
