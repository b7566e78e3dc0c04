#pragma once

#include <nlohmann/json.hpp>

#include "swarmflow/definitions.h"
#include "swarmflow/v1/training_state.pb.h"

namespace swarmflow::training {

// A run's losses and events, as lines of JSON, until they are in its log. No step's line is dropped: the run
// waits while too many are waiting. Events that the store does not take for a long time are, oldest first.
class MetricsLog {
 public:
  explicit MetricsLog(v1::MetricsLogState& state) : state_(state) {}

  // Parts of the log are numbered from the one after this.
  void BeginAfterPart(std::int64_t part) { state_.set_log_part(part); }

  // Each does nothing, and says so, for a step that has its line already.
  bool AddStep(TimePoint now, std::int64_t step, double loss, double gradient_norm, double learning_rate);
  bool AddValidation(TimePoint now, std::int64_t step, double loss);
  // Gives up the steps after this one.
  void EndAt(std::int64_t step);
  void AddEvent(TimePoint now, std::int64_t step, std::string_view kind, const std::string& text,
                const nlohmann::json& more = nlohmann::json::object());

  // The last events, as JSON Lines.
  [[nodiscard]] std::string Recent() const;
  // The steps that may not be in the log yet, likewise.
  [[nodiscard]] std::string Unlogged() const;
  [[nodiscard]] bool HasUnloggedSteps() const {
    return !state_.log().empty() || !state_.unlogged_steps().empty();
  }
  // Whether it should be logged without waiting for a checkpoint, and whether it must be.
  [[nodiscard]] bool Crowded() const;
  [[nodiscard]] bool Full() const;

  // Gives `flush` the next part of the log. It is the same part until Written.
  void FillIn(v1::FlushInput& flush);
  void Written() { state_.clear_log(); }

 private:
  void AddLine(std::int64_t step, const std::string& line);

  v1::MetricsLogState& state_;
};

}  // namespace swarmflow::training
