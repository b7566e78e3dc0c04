#pragma once

#include <nlohmann/json.hpp>

#include "swarmflow/definitions.h"
#include "swarmflow/v1/training_state.pb.h"

namespace swarmflow::training {

// A run's losses and events, as lines of JSON, until they are in its log. All of it is bounded: what the
// store does not take for a long time is dropped, oldest first.
class Journal {
 public:
  explicit Journal(v1::JournalState& state) : state_(state) {}

  void AddStep(std::int64_t step, std::string line);
  void ForgetStepsAfter(std::int64_t step);
  void AddEvent(TimePoint now, std::int64_t step, std::string_view kind, const std::string& text,
                const nlohmann::json& more = nlohmann::json::object());

  // The last events, as JSON Lines.
  [[nodiscard]] std::string Recent() const;
  // The steps that may not be in the log yet, likewise.
  [[nodiscard]] std::string Unlogged() const;
  // Whether events should be logged without waiting for a checkpoint.
  [[nodiscard]] bool Crowded() const;

  // Gives `tidy` the next part of the log, with steps up to `step`. It is the same part until Written.
  void FillIn(v1::TidyInput& tidy, std::int64_t step);
  void Written() { state_.clear_log(); }

 private:
  v1::JournalState& state_;
};

template <class Repeated>
void KeepLast(Repeated& items, std::int64_t count) {
  if (items.size() > count) items.erase(items.begin(), items.end() - count);
}

}  // namespace swarmflow::training
