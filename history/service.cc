#include "history/service.h"

namespace swarmflow::history {
namespace {

// Deleting shares its commits with other work, which it must not hold up for long.
constexpr std::uint32_t kRunsExpiredAtOnce = 100;

}  // namespace

Service::Service(Loop& loop, Store& store, Dispatcher& dispatcher, MessageRouter courier,
                 const ServiceOptions& options)
    : store_(store),
      courier_(std::move(courier)),
      committer_(loop, store),
      requests_(store, committer_),
      outbox_(loop, committer_, *this),
      workflows_(loop, store, committer_, requests_, outbox_, dispatcher, options.random, options.cache),
      backlog_(loop, store, committer_, workflows_),
      tasks_(loop, committer_, workflows_),
      mutations_(loop, store, committer_, requests_, workflows_, options.long_poll),
      reads_(loop, store, committer_, workflows_, options.long_poll),
      schedules_(loop, store, committer_, requests_, outbox_, options.random),
      bulk_operations_(loop, store, committer_, requests_, outbox_, options.find_unserved) {}

void Service::Recover(Callback<> done) {
  // The store calls back in this order, so no receipt finds its sender missing, and no new message
  // overtakes a stored one.
  store_.LoadSchedules([this](std::vector<pb::Schedule> stored) {
    for (pb::Schedule& schedule : stored) schedules_.Resume(std::move(schedule));
  });
  store_.LoadOpenBulkOperations([this](std::vector<pb::BulkOperation> stored) {
    for (pb::BulkOperation& operation : stored) bulk_operations_.Resume(std::move(operation));
  });
  store_.LoadMessages([this](std::vector<pb::Message> stored) {
    for (pb::Message& message : stored) outbox_.Resume(std::move(message));
  });
  workflows_.Recover(std::move(done));
}

void Service::Expire(const std::string& space, TimePoint before, Callback<> done) {
  store_.FindClosed(
      space, before, kRunsExpiredAtOnce,
      [this, space, before, done = std::move(done)](const std::vector<RunFilter>& runs) mutable {
        for (const RunFilter& run : runs) workflows_.Discard(run);
        if (runs.size() == kRunsExpiredAtOnce)
          done = [this, space, before, then = std::move(done)] mutable {
            Expire(space, before, std::move(then));
          };
        committer_.AfterCommit(std::move(done));
      });
}

void Service::Deliver(const pb::Message& message, Reply<pb::RunReference> reply) {
  if (schedules_.StillWants(message)) {
    courier_(message, std::move(reply));
  } else {
    reply(Refuse(Code::kNotFound, "the schedule has been deleted"));
  }
}

void Service::Acknowledge(const pb::Message& message, Result<pb::RunReference> receipt, Callback<> staged) {
  if (!message.sender_run_id().empty()) {
    mutations_.Acknowledge(message, std::move(receipt), std::move(staged));
    return;
  }
  if (message.has_bulk()) {
    bulk_operations_.Acknowledge(message, receipt);
  } else {
    schedules_.Acknowledge(message, receipt);
  }
  staged();
}

}  // namespace swarmflow::history
