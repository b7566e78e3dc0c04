#pragma once

#include "history/mutations.h"
#include "history/reads.h"
#include "history/schedules.h"
#include "history/tasks.h"

namespace swarmflow::history {

struct ServiceOptions {
  RandomSource random = SystemRandom;
  // How long a caller waits before it is told to ask again.
  Duration long_poll = std::chrono::seconds(10);
  // How many workflows without tasks stay in memory. Empty means all.
  std::optional<std::size_t> idle_workflows = 1000;
};

// The history service: its parts, put together on one store.
class Service final : private Outbox::Post {
 public:
  Service(Loop& loop, Store& store, const ServiceOptions& options);

  // Takes up what is stored, offering its tasks to `dispatcher`, and then calls `done`. Calls may come
  // only after that.
  void Recover(Dispatcher& dispatcher, Callback<> done);

  // Passes a client's call to the part that has a handler for it.
  template <class Request, class Response>
  void Handle(const Request& request, Reply<Response> reply) {
    if constexpr (requires { mutations_.Handle(request, std::move(reply)); }) {
      mutations_.Handle(request, std::move(reply));
    } else if constexpr (requires { reads_.Handle(request, std::move(reply)); }) {
      reads_.Handle(request, std::move(reply));
    } else {
      schedules_.Handle(request, std::move(reply));
    }
  }

  TaskSource& GetTaskSource() { return tasks_; }

  // Deletes the namespace's runs that closed before a time, and then calls `done`.
  void Expire(const std::string& space, TimePoint before, Callback<> done);

 private:
  void Deliver(const pb::Message& message, Reply<pb::RunReference> reply) override;
  void Acknowledge(const pb::Message& message, Result<pb::RunReference> receipt, Callback<> staged) override;

  Store& store_;
  Committer committer_;
  Requests requests_;
  Outbox outbox_;
  Workflows workflows_;
  Tasks tasks_;
  Mutations mutations_;
  Reads reads_;
  Schedules schedules_;
};

}  // namespace swarmflow::history
