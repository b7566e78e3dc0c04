#pragma once

#include "history/cache/backlog.h"
#include "history/handlers/bulk_operations.h"
#include "history/handlers/mutations.h"
#include "history/handlers/reads.h"
#include "history/handlers/schedules.h"
#include "history/handlers/tasks.h"

namespace swarmflow::history {

struct ServiceOptions {
  RandomSource random = SystemRandom;
  // How long a caller waits before it is told to ask again.
  Duration long_poll = std::chrono::seconds(10);
  // Empty keeps every workflow in memory.
  std::optional<CacheLimits> cache = CacheLimits();
  UnservedFinder find_unserved;  // The router sets it.
};

// The history service: its parts, put together on one store.
class Service final : public TaskSource, private Outbox::Sender {
 public:
  // Carries a message to Handle on whichever history service owns the receiving workflow.
  using MessageRouter = std::function<void(const pb::Message&, Reply<pb::RunReference>)>;

  Service(Loop& loop, Store& store, Dispatcher& dispatcher, MessageRouter courier,
          const ServiceOptions& options);

  // Loads the stored schedules, bulk operations, messages and runs, and then calls `done`. Calls may come
  // only after that.
  void Recover(Callback<> done);

  // Passes a client's call to the part that has a handler for it.
  template <class Request, class Response>
  void Handle(const Request& request, Reply<Response> reply) {
    if constexpr (requires { mutations_.Handle(request, std::move(reply)); }) {
      mutations_.Handle(request, std::move(reply));
    } else if constexpr (requires { reads_.Handle(request, std::move(reply)); }) {
      reads_.Handle(request, std::move(reply));
    } else if constexpr (requires { request.operation_id(); }) {
      bulk_operations_.Handle(request, std::move(reply));
    } else {
      schedules_.Handle(request, std::move(reply));
    }
  }

  void Ask(pb::TaskRequest request, Callback<pb::TaskReply> done) override {
    tasks_.Ask(std::move(request), std::move(done));
  }
  void SetPolled(const QueueKey& queue, bool polled) override { backlog_.SetPolled(queue, polled); }
  Workflows& Cache() { return workflows_; }

  // Deletes the namespace's runs that closed before a time, and then calls `done`.
  void Expire(const std::string& space, TimePoint before, Callback<> done);

 private:
  void Deliver(const pb::Message& message, Reply<pb::RunReference> reply) override;
  void Acknowledge(const pb::Message& message, Result<pb::RunReference> receipt, Callback<> staged) override;

  Store& store_;
  MessageRouter courier_;
  Committer committer_;
  Requests requests_;
  Outbox outbox_;
  Workflows workflows_;
  Backlog backlog_;
  Tasks tasks_;
  Mutations mutations_;
  Reads reads_;
  Schedules schedules_;
  BulkOperations bulk_operations_;
};

}  // namespace swarmflow::history
