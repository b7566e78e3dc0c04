// Engine::AcceptWorker: what becomes of a worker's stream.
#include "history/machine/validate.h"
#include "server/engine.h"

namespace swarmflow::server {

// Reads a stream's Hello, and joins the stream to this server's matching service or to another server's. That
// service closes the link when it goes away, and the port is not called afterwards.
class WorkerPort : public std::enable_shared_from_this<WorkerPort> {
 public:
  WorkerPort(std::weak_ptr<Engine*> engine, std::shared_ptr<matching::Link> link, bool may_relay)
      : engine_(std::move(engine)), link_(std::move(link)), may_relay_(may_relay) {}
  ~WorkerPort() {
    if (relay_) relay_->Close({Code::kUnavailable, "the worker's connection closed"});
  }

  void OnMessage(pb::FromWorker message) {
    const auto engine = engine_.lock();
    if (relay_) {
      relay_->Send(std::move(message));
    } else if (!engine) {
      link_->Close({Code::kUnavailable, "the server was interrupted"});
    } else if (!std::exchange(greeted_, true)) {
      OnHello(**engine, std::move(*message.mutable_hello()));
    } else if (MatchingHost* host = (*engine)->router_.Matching()) {
      host->Service().Receive(*link_, std::move(message));
    }
  }

  void OnEnd(const Error& reason) {
    ended_ = true;
    if (relay_) relay_->Close(reason);
    const auto engine = engine_.lock();
    if (MatchingHost* host = engine ? (*engine)->router_.Matching() : nullptr)
      host->Service().Disconnect(*link_);
  }

 private:
  void OnHello(Engine& engine, pb::Hello hello) {
    constexpr std::size_t kMaxRegistrationBytes = kMiB;
    const pb::Registration& worker = hello.registration();
    const Result<> valid =
        FirstError({worker.session() != 0 ? Result<>()
                                          : Refuse(Code::kInvalidArgument,
                                                   "a stream must begin with a Hello that names a session"),
                    history::ValidateName("the worker's name", worker.name()),
                    history::ValidateName("the task queue", worker.task_queue()),
                    history::ValidateNameIfSet("the build id", worker.build_id()),
                    history::ValidateSize("the registration", worker.ByteSizeLong(), kMaxRegistrationBytes)});
    if (!valid) {
      link_->Close(valid.error());
      return;
    }
    const std::string space = worker.namespace_();
    // The callback is a Reply, so that the worker is told if the engine goes away meanwhile.
    Reply<void> then(
        [self = shared_from_this(), &engine, hello = std::move(hello)](const Result<>& known) mutable {
          if (!known) self->link_->Close(known.error());
          if (known && !self->ended_) self->Join(engine.router_, std::move(hello));
        });
    engine.FindNamespace(space, [then = std::move(then)](Result<> known) mutable { then(std::move(known)); });
  }

  void Join(Router& router, pb::Hello hello) {
    const pb::Registration& worker = hello.registration();
    if (MatchingHost* host = router.Matching();
        host != nullptr && host->GetShardLease().Holds(worker.namespace_(), worker.task_queue())) {
      host->Service().Connect(link_, std::move(hello));
      return;
    }
    const Member* owner = router.OtherOwner(
        kMatching, ShardOf(worker.namespace_(), worker.task_queue(), router.View().shard_count));
    if (owner == nullptr || !may_relay_) {
      link_->Close(router.ShardUnavailable(kMatching));
      return;
    }
    relay_ = router.GetNetwork().RelayWork(
        owner->address,
        {.on_message = [link = link_](pb::ToWorker message) { link->Send(std::move(message)); },
         .on_end = [link = link_](const Error& reason) { link->Close(reason); }});
    pb::FromWorker first;
    *first.mutable_hello() = std::move(hello);
    relay_->Send(std::move(first));
  }

  const std::weak_ptr<Engine*> engine_;
  const std::shared_ptr<matching::Link> link_;
  const bool may_relay_;
  std::shared_ptr<Link<pb::FromWorker>> relay_;
  bool greeted_ = false;
  bool ended_ = false;
};

Receiver<pb::FromWorker> Engine::AcceptWorker(std::shared_ptr<matching::Link> link, bool may_relay) {
  const auto port = std::make_shared<WorkerPort>(self_, std::move(link), may_relay);
  return {.on_message = [port](pb::FromWorker message) { port->OnMessage(std::move(message)); },
          .on_end = [port](const Error& reason) { port->OnEnd(reason); }};
}

}  // namespace swarmflow::server
