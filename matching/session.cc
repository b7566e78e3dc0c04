#include "matching/session.h"

#include "common/contracts/limits.h"

namespace swarmflow::matching {

Session::Session(Loop& loop, pb::Registration registration)
    : registration_(std::move(registration)), workflow_isolation_(loop), activity_isolation_(loop) {
  std::ranges::sort(*registration_.mutable_workflow_types());
  std::ranges::sort(*registration_.mutable_activity_types());
}

Session::Assignment& Session::Assign(const pb::TaskToken& token, bool uses_slot) {
  const auto [entry, added] = assignments_.try_emplace(TaskKey(token), token, ++assignments_made_, uses_slot);
  if (added && uses_slot) ++(IsWorkflowTask(token) ? workflow_tasks_ : activities_);
  // A worker that reconnects cannot say which of its tasks are pinned. History's offer does.
  if (!uses_slot && std::exchange(entry->second.uses_slot, false)) --activities_;
  return entry->second;
}

void Session::Release(const std::string& key) {
  const auto node = assignments_.extract(key);
  if (node && node.mapped().uses_slot)
    --(IsWorkflowTask(node.mapped().token) ? workflow_tasks_ : activities_);
}

pb::ToWorker& Session::Outbox(std::size_t bytes) {
  if (outbox_.empty() || last_message_bytes_ >= kBatchBytes) {
    outbox_.emplace_back();
    last_message_bytes_ = 0;
  }
  last_message_bytes_ += bytes;
  return outbox_.back();
}

void Session::Flush() {
  for (pb::ToWorker& message : std::exchange(outbox_, {})) link->Send(std::move(message));
}

void Session::SetLink(std::shared_ptr<Link> next) {
  link = std::move(next);
  ++link_number;
  welcomed = false;
  outbox_.clear();
  for (auto& [key, assignment] : assignments_) {
    assignment.delivered = false;
    assignment.starts = 0;
  }
}

}  // namespace swarmflow::matching
