#include "server/cluster/cluster_view.h"

namespace swarmflow::server {
namespace {

// Rendezvous hashing: a shard goes to the member with the highest score. All releases must agree
// on the score.
std::uint64_t Score(const std::string& name, int shard) {
  std::uint64_t score = ShardOf("", name, std::numeric_limits<int>::max()) + shard * 0x9e3779b97f4a7c15;
  for (int round = 0; round < 2; ++round) score = (score ^ (score >> 31)) * 0xbf58476d1ce4e5b9;
  return score;
}

std::pair<bool, std::uint64_t> Rank(const Member& member, int shard) {
  return {!member.on_probation, Score(member.name, shard)};
}

}  // namespace

const Member* ClusterView::OwnerOf(Role role, int shard) const {
  const auto owner = std::ranges::find_if(members, [&](const Member& member) {
    return std::ranges::binary_search(member.shard_leases[role].shards, shard);
  });
  return owner == members.end() ? nullptr : &*owner;
}

int ClusterView::Unowned(Role role) const {
  std::size_t owned = 0;
  for (const Member& member : members) owned += member.shard_leases[role].shards.size();
  return shard_count - static_cast<int>(owned);
}

std::vector<int> ClusterView::ShareOf(const std::string& name, Role role) const {
  std::vector<int> share;
  for (int shard = 0; shard < shard_count; ++shard) {
    const Member* best = nullptr;
    for (const Member& member : members) {
      if (member.offers[role] && (best == nullptr || Rank(member, shard) > Rank(*best, shard)))
        best = &member;
    }
    const Member* owner = OwnerOf(role, shard);
    if (best != nullptr && best->name == name && (owner == nullptr || owner == best)) share.push_back(shard);
  }
  return share;
}

}  // namespace swarmflow::server
