#include "worker_sdk/replay.h"

#include <algorithm>

#include "worker_sdk/convert.h"

namespace swarmflow::internal {
namespace {

// What must stay the same about a command. Inputs, timeouts and lengths may change with the code.
std::string Signature(const pb::Event& command) {
  std::string type = EventType(command);
  if (command.has_activity_scheduled()) {
    return std::format("{} #{} ({})", type, command.activity_scheduled().seq(),
                       command.activity_scheduled().activity_type());
  }
  if (command.has_activity_cancel_requested())
    return std::format("{} #{}", type, command.activity_cancel_requested().seq());
  if (command.has_timer_started()) return std::format("{} #{}", type, command.timer_started().seq());
  if (command.has_timer_canceled()) return std::format("{} #{}", type, command.timer_canceled().seq());
  if (command.has_memo_updated()) return std::format("{} ({})", type, command.memo_updated().key());
  return type;
}

}  // namespace

bool Replayer::Feed(const pb::Event& event) {
  last_event_id_ = event.id();
  if (WakesWorkflow(event)) {
    unseen_.push_back(event);
  } else if (event.has_workflow_task_completed()) {
    const std::int64_t through = event.workflow_task_completed().through_event_id();
    if (!live_through_) {
      RunThrough(through);
    } else if (std::exchange(live_through_, std::nullopt) != through) {
      return false;
    }
    recorded_left_ = event.workflow_task_completed().command_count();
  } else if (IsCommand(event)) {
    if (issued_.empty() || issued_.front() != Signature(event)) Diverge(event.id(), Signature(event));
    issued_.pop_front();
    --recorded_left_;
  }
  if (!live_through_ && recorded_left_ == 0 && !issued_.empty())
    Diverge(event.id() + 1, "no further command");
  return true;
}

std::vector<pb::Event> Replayer::RunLive() {
  live_through_ = last_event_id_;
  return RunThrough(last_event_id_);
}

std::vector<pb::Event> Replayer::RunThrough(std::int64_t event_id) {
  const auto end = std::ranges::upper_bound(unseen_, event_id, {}, &pb::Event::id);
  std::vector<pb::Event> commands = runtime_.Advance({unseen_.begin(), end});
  unseen_.erase(unseen_.begin(), end);
  for (const pb::Event& command : commands) issued_.push_back(Signature(command));
  return commands;
}

void Replayer::Diverge(std::int64_t event_id, std::string_view recorded) const {
  throw FailureError(
      {.type = "Nondeterminism",
       .message = std::format("run {} diverged at event {}: history has {}, but the workflow issued {}; "
                              "deploy the code that started this run, or move clock, random and I/O "
                              "calls into activities",
                              run_id_, event_id, recorded, issued_.empty() ? "nothing" : issued_.front())});
}

}  // namespace swarmflow::internal
