#include "workflows/reporting/metrics_log.h"

#include "common/repeated.h"
#include "common/text.h"
#include "common/time.h"

namespace swarmflow::training {
namespace {

// These keep the state within one payload.
constexpr int kMaxUnloggedSteps = 4000;
constexpr int kMaxUnloggedEvents = 128;
constexpr int kRecentEvents = 64;
constexpr std::size_t kMaxEventText = 1000;

}  // namespace

void MetricsLog::AddLine(std::int64_t step, const std::string& line) {
  v1::MetricsLogState::StepLine& added = *state_.add_unlogged_steps();
  added.set_step(step);
  added.set_line(line + '\n');
}

bool MetricsLog::AddStep(TimePoint now, std::int64_t step, double loss, double gradient_norm,
                         double learning_rate) {
  if (step <= state_.last_step()) return false;
  state_.set_last_step(step);
  AddLine(step, std::format(R"({{"step":{},"loss":{},"gradient_norm":{:.7g},"lr":{},"time_ms":{}}})", step,
                            loss, gradient_norm, learning_rate, ToMillis(now)));
  return true;
}

bool MetricsLog::AddValidation(TimePoint now, std::int64_t step, double loss) {
  // Coming after a later step's line, it would replace that.
  if (step < state_.last_step() || (state_.has_last_validated_step() && step <= state_.last_validated_step()))
    return false;
  state_.set_last_validated_step(step);
  AddLine(step, nlohmann::json{{"step", step}, {"validation_loss", loss}, {"time_ms", ToMillis(now)}}.dump());
  return true;
}

void MetricsLog::EndAt(std::int64_t step) {
  if (step < state_.last_step()) AddLine(step, std::format(R"({{"step":{},"rolled_back":true}})", step));
  state_.set_last_step(std::min(step, state_.last_step()));
  if (step < state_.last_validated_step()) state_.set_last_validated_step(step);
}

void MetricsLog::AddEvent(TimePoint now, std::int64_t step, std::string_view kind, const std::string& text,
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

std::string MetricsLog::Recent() const {
  return std::ranges::fold_left(state_.recent_events(), std::string(), std::plus());
}

std::string MetricsLog::Unlogged() const {
  std::string lines = state_.log();
  for (const v1::MetricsLogState::StepLine& step : state_.unlogged_steps()) lines += step.line();
  return lines;
}

bool MetricsLog::Crowded() const {
  return state_.unlogged_events_size() >= kRecentEvents / 2 ||
         state_.unlogged_steps_size() >= kMaxUnloggedSteps / 4;
}

bool MetricsLog::Full() const { return state_.unlogged_steps_size() >= kMaxUnloggedSteps; }

void MetricsLog::FillIn(v1::FlushInput& flush) {
  if (std::string& log = *state_.mutable_log(); log.empty()) {
    for (const std::string& event : state_.unlogged_events()) log += event;
    for (const v1::MetricsLogState::StepLine& step : state_.unlogged_steps()) log += step.line();
    state_.clear_unlogged_events();
    state_.clear_unlogged_steps();
    if (!log.empty()) state_.set_log_part(state_.log_part() + 1);
  }
  flush.set_log_part(state_.log_part());
  flush.set_log(state_.log());
}

}  // namespace swarmflow::training
