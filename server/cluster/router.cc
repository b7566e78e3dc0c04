#include "server/cluster/router.h"

#include "common/contracts/calls.h"
#include "server/cluster/pipe.h"

namespace swarmflow::server {

void Router::SetView(ClusterView view) {
  view_ = std::move(view);
  if (history_) history_->SetView(view_);
  if (network_ != nullptr)
    network_->KeepOnly(view_.members | std::views::transform(&Member::address) | std::ranges::to<std::set>());
}

void Router::BeginHistory(history::Store& store, ShardLease lease, history::ServiceOptions options) {
  options.find_unserved = find_unserved_;
  const auto dial = [this](const Member& member,
                           Receiver<pb::ToHistory> receiver) -> std::shared_ptr<Link<pb::ToMatching>> {
    if (member.name != name_) return network_->Feed(member.address, std::move(receiver));
    const auto soon = [&loop = loop_](Callback<> delivery) { loop.Defer(std::move(delivery)); };
    return PipeEnd<pb::ToMatching, pb::ToHistory>::Open(
        soon, soon, std::move(receiver), [this](auto far) { return AcceptFeed(std::move(far)); });
  };
  const auto courier = [this](const pb::Message& message, Reply<pb::RunReference> reply) {
    // A failure to reach the receiver must not be taken for the receiver's refusal, so make it retryable.
    ToHistory(message,
              Reply<pb::RunReference>([reply = std::move(reply)](Result<pb::RunReference> receipt) mutable {
                if (!receipt && receipt.error().code == Code::kUnimplemented)
                  receipt.error().code = Code::kUnavailable;
                reply(std::move(receipt));
              }));
  };
  history_ = std::make_unique<HistoryHost>(loop_, store, std::move(lease), dial, courier, options);
  history_->SetView(view_);
  history_->Recover([] {});
}

void Router::BeginMatching(matching::SessionStore& store, ShardLease lease, Duration worker_lease,
                           const matching::Stored& stored) {
  matching_ = std::make_unique<MatchingHost>(loop_, store, std::move(lease), worker_lease, stored);
}

void Router::End(Role role) {
  if (role == kHistory) {
    history_.reset();
  } else {
    matching_.reset();
  }
}

const Member* Router::OtherOwner(Role role, int shard) const {
  const Member* owner = view_.OwnerOf(role, shard);
  return owner != nullptr && owner->name != name_ ? owner : nullptr;
}

bool Router::Loading(Role role) const {
  const auto self = std::ranges::find(view_.members, name_, &Member::name);
  if (self == view_.members.end() || self->shard_leases[role].shards.empty()) return false;
  return role == kHistory ? !history_ || !history_->Ready() : !matching_;
}

Error Router::ShardUnavailable(Role role) const {
  const bool offered =
      std::ranges::any_of(view_.members, [&](const Member& member) { return member.offers[role]; });
  return {Code::kUnavailable,
          offered ? std::format("a {} shard is moving between servers; try again", kRoleNames[role])
                  : std::format("no server runs {0}; start one with --services {0}", kRoleNames[role])};
}

void Router::ToMatching(const pb::QueueStatusRequest& request, Reply<pb::QueueStatus> reply, bool may_relay) {
  const auto meant = [&](const ShardLease& lease) {
    return request.epoch() != 0 ? lease.epoch == request.epoch()
                                : lease.Holds(request.namespace_(), request.task_queue());
  };
  if (matching_ && meant(matching_->GetShardLease())) {
    matching_->Service().Handle(request, std::move(reply));
    return;
  }
  const auto owner = std::ranges::find_if(view_.members, [&](const Member& member) {
    return member.name != name_ && meant(member.shard_leases[kMatching]);
  });
  Relay(may_relay && owner != view_.members.end() ? &*owner : nullptr, kMatching, request, std::move(reply));
}

void Router::RelayMessage(const Member& owner, const google::protobuf::Message& request,
                          Reply<pb::RelayedAnswer> reply) {
  pb::RelayedCall call;
  call.set_type(request.GetTypeName());
  call.set_request(request.SerializeAsString());
  network_->Relay(owner.address, std::move(call), std::move(reply));
}

template <class Request, class Response>
bool Router::TakeRelayed(const pb::RelayedCall& call, Reply<pb::RelayedAnswer>& reply) {
  Request request;
  if (call.type() != request.GetTypeName() || !request.ParseFromString(call.request())) return false;
  Reply<Response> typed([reply = std::move(reply)](const Result<Response>& response) mutable {
    reply(response.transform([](const Response& value) {
      pb::RelayedAnswer answer;
      answer.set_response(value.SerializeAsString());
      return answer;
    }));
  });
  if constexpr (std::is_same_v<Request, pb::QueueStatusRequest>) {
    ToMatching(request, std::move(typed), /*may_relay=*/false);
  } else {
    ToHistory(request, std::move(typed), /*may_relay=*/false);
  }
  return true;
}

void Router::OnRelayed(const pb::RelayedCall& call, Reply<pb::RelayedAnswer> reply) {
#define SWARMFLOW_TAKE(name, Response, right) \
  if (TakeRelayed<pb::name##Request, pb::Response>(call, reply)) return;
  SWARMFLOW_HISTORY_CALLS(SWARMFLOW_TAKE)
#undef SWARMFLOW_TAKE
  if (TakeRelayed<pb::Message, pb::RunReference>(call, reply)) return;
  if (TakeRelayed<pb::QueueStatusRequest, pb::QueueStatus>(call, reply)) return;
  reply(Refuse(Code::kUnimplemented, "server {} does not know that call", name_));
}

Receiver<pb::ToMatching> Router::AcceptFeed(std::shared_ptr<Link<pb::ToHistory>> link) {
  if (matching_) return matching_->Accept(std::move(link));
  link->Close(ShardUnavailable(kMatching));
  return {};
}

}  // namespace swarmflow::server
