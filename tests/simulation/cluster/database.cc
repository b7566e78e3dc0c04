#include "tests/simulation/cluster/database.h"

namespace swarmflow::simulation {

void Database::Join(const server::Member& member) {
  if (members_.contains(member.name)) NoteLoss(members_[member.name]);
  short_lives_.erase({member.name, member.started_at});
  const Duration probation =
      short_lives_.size() < 2 ? Duration() : 2 * std::ranges::max(short_lives_ | std::views::values);
  members_[member.name] = {member, world_.Now() + kShardLease, member.started_at + probation};
  if (member.started_at + probation > world_.Now()) world_.Count(kProbation);
}

void Database::HangUp(const std::string& name) {
  if (members_.contains(name)) members_[name].until = std::min(members_[name].until, world_.Now());
}

void Database::NoteLoss(const Lease& lost) {
  const Duration lived = std::min(lost.until, world_.Now()) - lost.member.started_at;
  if (lived < 6 * kShardLease) short_lives_[{lost.member.name, lost.member.started_at}] = lived;
}

bool Database::Renew(const std::string& name) {
  const auto found = members_.find(name);
  if (found == members_.end()) return false;
  found->second.until = world_.Now() + kShardLease;
  return true;
}

server::ClusterView Database::View() const {
  server::ClusterView view{.shard_count = shard_count_};
  for (const auto& [name, lease] : members_)
    view.members.emplace_back(lease.member).on_probation = lease.probation_until > world_.Now();
  return view;
}

server::ClusterView Database::Look() {
  std::erase_if(members_, [&](const auto& entry) {
    if (entry.second.until >= world_.Now()) return false;
    world_.Count(kLeaseLost);
    NoteLoss(entry.second);
    return true;
  });
  return View();
}

std::optional<ShardLease> Database::Take(const std::string& name, server::Role role,
                                         const std::vector<int>& shards) {
  const auto found = members_.find(name);
  if (found == members_.end()) return std::nullopt;
  ShardLease& lease = found->second.member.shard_leases[role] = {};
  if (shards.empty()) return lease;
  const server::ClusterView view = View();
  lease = {.epoch = ++last_epoch_, .shard_count = shard_count_};
  for (const int shard : shards) {
    if (view.OwnerOf(role, shard) == nullptr) lease.shards.push_back(shard);
  }
  return lease;
}

bool Database::Admits(const ShardLease& lease) const {
  return sabotage_ == Sabotage::kNoFence || std::ranges::any_of(members_, [&](const auto& entry) {
           return std::ranges::contains(entry.second.member.shard_leases, lease.epoch, &ShardLease::epoch);
         });
}

// Whether the change was decided from what is stored.
bool Database::Follows(const std::string& run_id, const history::RunChange& change) const {
  const auto stored = history.runs.find(run_id);
  if (stored == history.runs.end()) {
    const history::MemoryTables::StoredRun* newest = history.Find({change.key});
    return change.row && (newest == nullptr || newest->row.generation < change.row->generation);
  }
  pb::EventBatch first;
  return change.chunks.empty() || (first.ParseFromString(change.chunks.front().events) &&
                                   first.events(0).id() == std::ssize(stored->second.events) + 1);
}

void Database::NoteLoad(const ShardLease& lease, const history::WorkflowKey& key) {
  loaded_by_[key] = std::max(loaded_by_[key], lease.epoch);
}

bool Database::Commit(const ShardLease& lease, const history::Batch& batch) {
  if (!Admits(lease)) {
    world_.Count(batch.WritesNothing() ? kConfirmationFenced : kWriteFenced);
    return false;
  }
  for (const auto& [run_id, change] : batch.runs) {
    world_.Expect(lease.Holds(change.key.space, change.key.id), "{} was written by another shard's owner",
                  change.key.id);
    world_.Expect(loaded_by_[change.key] <= lease.epoch && Follows(run_id, change),
                  "the history of {} has forked", change.key.id);
    if (change.backlog && !change.backlog->empty()) world_.Count(kRunParked);
    for (const history::RunChange::Chunk& chunk : change.chunks) world_.Trace(chunk.events);
  }
  // The tables would abort on a fork.
  if (world_.Violated()) return false;
  history.Write(batch);
  return true;
}

}  // namespace swarmflow::simulation
