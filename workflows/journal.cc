#include "workflows/journal.h"

#include "common/repeated.h"
#include "common/text.h"
#include "common/time.h"

namespace swarmflow::training {
namespace {

// These keep the state within one payload.
constexpr int kMaxUnloggedSteps = 4500;
constexpr int kMaxUnloggedEvents = 128;
constexpr int kRecentEvents = 64;
constexpr std::size_t kMaxEventText = 1000;

}  // namespace

void Journal::AddStep(std::int64_t step, std::string line) {
  v1::JournalState::StepLine& added = *state_.add_unlogged_steps();
  added.set_step(step);
  added.set_line(std::move(line) + '\n');
  KeepLast(*state_.mutable_unlogged_steps(), kMaxUnloggedSteps);
}

void Journal::ForgetStepsAfter(std::int64_t step) {
  EraseIf(*state_.mutable_unlogged_steps(), [&](const auto& line) { return line.step() > step; });
}

void Journal::AddEvent(TimePoint now, std::int64_t step, std::string_view kind, const std::string& text,
                       const nlohmann::json& more) {
  state_.set_event_count(state_.event_count() + 1);
  nlohmann::ordered_json event{{"number", state_.event_count()},
                               {"time", FormatTime(now)},
                               {"event", kind},
                               {"at_step", step},
                               {"text", Abbreviate(text, kMaxEventText)}};
  for (const auto& [key, value] : more.items()) event[key] = value;
  state_.add_unlogged_events(event.dump() + '\n');
  state_.add_recent_events(event.dump() + '\n');
  KeepLast(*state_.mutable_unlogged_events(), kMaxUnloggedEvents);
  KeepLast(*state_.mutable_recent_events(), kRecentEvents);
}

std::string Journal::Recent() const {
  return std::ranges::fold_left(state_.recent_events(), std::string(), std::plus());
}

std::string Journal::Unlogged() const {
  std::string lines = state_.log();
  for (const v1::JournalState::StepLine& step : state_.unlogged_steps()) lines += step.line();
  return lines;
}

bool Journal::Crowded() const { return state_.unlogged_events_size() >= kRecentEvents / 2; }

void Journal::FillIn(v1::TidyInput& tidy, std::int64_t step) {
  if (std::string& log = *state_.mutable_log(); log.empty()) {
    for (const std::string& event : state_.unlogged_events()) log += event;
    state_.clear_unlogged_events();
    const auto saved = [&](const v1::JournalState::StepLine& line) { return line.step() <= step; };
    for (const auto& line : state_.unlogged_steps() | std::views::filter(saved)) log += line.line();
    EraseIf(*state_.mutable_unlogged_steps(), saved);
    if (!log.empty()) state_.set_log_part(state_.log_part() + 1);
  }
  tidy.set_log_part(state_.log_part());
  tidy.set_log(state_.log());
}

}  // namespace swarmflow::training
