// The deterministic replacements for time, randomness and side effects that a workflow gets from its context.
#include "common/log.h"
#include "common/random.h"
#include "common/text.h"
#include "worker_sdk/client/convert.h"
#include "worker_sdk/runtime/runtime.h"

namespace swarmflow {
namespace {

// Histories depend on all that follows here, so none of it may ever change.
constexpr std::int64_t kSuggestedEvents = 10'000;
constexpr std::int64_t kSuggestedBytes = std::int64_t{16} << 20;
constexpr std::int64_t kUrgentEvents = 150'000;
constexpr std::int64_t kUrgentBytes = std::int64_t{96} << 20;

std::uint64_t SplitMix64(std::uint64_t& state) {
  std::uint64_t bits = state += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

}  // namespace

bool internal::MarksPatch(const std::vector<pb::Event>* recorded, const std::string& id) {
  return recorded == nullptr || std::ranges::any_of(*recorded, [&](const pb::Event& event) {
           return event.has_patch_marked() && event.patch_marked().id() == id;
         });
}

pb::Event internal::PatchCommand(const std::string& id, bool deprecated) {
  pb::Event command;
  command.mutable_patch_marked()->set_id(id);
  command.mutable_patch_marked()->set_deprecated(deprecated);
  return command;
}

using internal::MarksPatch;
using internal::PatchCommand;

TimePoint WorkflowContext::Now() const { return runtime_.now_; }
std::int64_t WorkflowContext::HistoryLength() const { return runtime_.task_.history_length; }
std::int64_t WorkflowContext::HistoryBytes() const { return runtime_.task_.history_bytes; }
bool WorkflowContext::ShouldContinueAsNew() const {
  // Count growth since the first task. A run may begin with many signals that it has to read, and continuing
  // as new would only pass them on.
  const auto [first_length, first_bytes] = runtime_.first_task_size_;
  if (HistoryLength() == first_length) return false;
  return HistoryLength() >= std::min(first_length + kSuggestedEvents, kUrgentEvents) ||
         HistoryBytes() >= std::min(first_bytes + kSuggestedBytes, kUrgentBytes);
}

std::uint64_t WorkflowContext::RandomBelow(std::uint64_t bound) {
  runtime_.CheckMayChange();
  if (bound == 0) throw std::invalid_argument("no number is below 0");
  while (true) {
    // The lowest values would make some results likelier than others.
    if (const std::uint64_t bits = SplitMix64(runtime_.random_state_); bits >= -bound % bound)
      return bits % bound;
  }
}

double WorkflowContext::RandomFraction() {
  return static_cast<double>(RandomBelow(std::uint64_t{1} << 53)) * 0x1p-53;
}

std::string WorkflowContext::NewId() {
  runtime_.CheckMayChange();
  return MakeUuid(Now(), [this] { return SplitMix64(runtime_.random_state_); });
}

Payload WorkflowContext::RecordSideEffect(const std::function<Payload()>& function) {
  runtime_.CheckMayChange();
  pb::Event command;
  pb::Payload& value = *command.mutable_side_effect_recorded()->mutable_value();
  try {
    if (const std::vector<pb::Event>* recorded = runtime_.task_.recorded) {
      const auto found = std::find_if(recorded->begin() + runtime_.next_recorded_, recorded->end(),
                                      std::mem_fn(&pb::Event::has_side_effect_recorded));
      if (found == recorded->end())
        throw std::logic_error("history has none here; guard a new one with Patched");
      runtime_.next_recorded_ = found - recorded->begin() + 1;
      value = found->side_effect_recorded().value();
    } else {
      Payload fresh;
      runtime_.ReadOnly([&] { fresh = function(); });
      if (auto too_large = internal::CheckSize("its value", fresh))
        throw std::length_error(too_large->message);
      value = internal::ToProto(std::move(fresh));
    }
  } catch (...) {
    // The workflow must not go on even if it catches this exception, because a replay would not throw it.
    runtime_.bug_ = std::make_exception_ptr(
        std::logic_error("a side effect failed: " + internal::ToProto(std::current_exception()).message()));
    std::rethrow_exception(runtime_.bug_);
  }
  Payload result = internal::FromProto(value);
  runtime_.Issue(std::move(command));
  return result;
}

bool WorkflowContext::Patched(const std::string& id) {
  const std::string name = ValidUtf8(id);
  if (const auto known = runtime_.patches_.find(name); known != runtime_.patches_.end()) return known->second;
  runtime_.CheckMayChange();
  const bool patched = runtime_.patches_[name] = MarksPatch(runtime_.task_.recorded, name);
  if (patched) runtime_.Issue(PatchCommand(name, /*deprecated=*/false));
  return patched;
}

void WorkflowContext::DeprecatePatch(const std::string& id) {
  runtime_.CheckMayChange();
  const std::string name = ValidUtf8(id);
  // A deprecated patch is still recorded, for the workers that do not have this code yet.
  if (runtime_.patches_.emplace(name, true).second && MarksPatch(runtime_.task_.recorded, name)) {
    runtime_.Issue(PatchCommand(name, /*deprecated=*/true));
  }
}

bool WorkflowContext::Replaying() const { return runtime_.task_.recorded != nullptr || runtime_.evicting_; }

void WorkflowContext::WriteLog(LogLevel level, const std::string& message) const {
  constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                  spdlog::level::err};
  swarmflow::Log().log(kLevels.at(std::to_underlying(level)), "{} '{}': {}", Info().workflow_type,
                       Info().workflow_id, message);
}

}  // namespace swarmflow
