#include "tests/simulation/clients.h"

namespace swarmflow::simulation {
namespace {

constexpr int kJobCount = 10;
constexpr int kLedgerCallCount = 24;
constexpr int kCallSpanMillis = 7000;

template <class Request>
Request RequestTo(const std::string& workflow_id) {
  Request request;
  request.set_namespace_("default");
  request.set_workflow_id(workflow_id);
  return request;
}

// Whether a long poll ran out.
template <class Response>
bool SaysAskAgain(const Response& response) {
  if constexpr (std::is_same_v<Response, pb::UpdateWorkflowResponse>) return !response.has_outcome();
  if constexpr (std::is_same_v<Response, pb::AwaitWorkflowResponse>) return !response.has_closing_event();
  return false;
}

bool WorthRepeating(const Error& error) {
  return IsTransient(error) || error.message.starts_with("no worker answered the query");
}

}  // namespace

Clients::Clients(World& world, Wires& wires, Checker& checker)
    : world_(world),
      wires_(wires),
      checker_(checker),
      process_(world, "clients"),
      task_timeout_(world.OneIn(3) ? Duration(1200) : std::chrono::hours(1)) {}

void Clients::Later(Duration delay, Callback<> work) {
  ++busy_;
  process_.After(delay, [this, work = std::move(work)] mutable {
    --busy_;
    if (!stopped_) work();
  });
}

template <class Response, class Request>
void Clients::Ask(const Request& request, std::function<void(const Response&)> then) {
  const auto serve = [request](server::Engine& engine, Reply<pb::RelayedAnswer> back) {
    engine.Handle(request, Reply<Response>([back = std::move(back)](const Result<Response>& result) mutable {
                    back(result.transform([](const Response& response) {
                      pb::RelayedAnswer answer;
                      answer.set_response(response.SerializeAsString());
                      return answer;
                    }));
                  }));
  };
  auto on_answer = [this, request, then = std::move(then)](const Result<pb::RelayedAnswer>& answer) {
    --busy_;
    world_.Trace(answer ? answer->response() : answer.error().message);
    if (Response response;
        answer && response.ParseFromString(answer->response()) && !SaysAskAgain(response)) {
      then(response);
    } else if (answer || WorthRepeating(answer.error())) {
      Later(world_.Millis(10, 300), [this, request, then] { Ask<Response>(request, then); });
    } else {
      world_.Violate(std::format("a {} for {} was refused: {}", request.GetTypeName(), request.workflow_id(),
                                 answer.error().message));
    }
  };
  ++busy_;
  wires_.Call(process_, wires_.AnyServer(), serve, Reply<pb::RelayedAnswer>(std::move(on_answer)));
}

template <class Response, class Request>
void Clients::Mutate(const Request& request, const std::function<void(const Response&)>& then) {
  Ask<Response>(request, [this, request, then](const Response& first) {
    then(first);
    if (!world_.OneIn(4)) return;
    Later(world_.Millis(0, 2000), [this, request, first] {
      Ask<Response>(request, [this, request, first](const Response& second) {
        world_.Expect(first.SerializeAsString() == second.SerializeAsString(),
                      "a repeated {} for {} got another answer", request.GetTypeName(),
                      request.workflow_id());
      });
    });
  });
}

void Clients::Start() {
  for (const char* id : kLedgerIds) {
    StartWorkflow(id, kLedger.name, Encode(Entries()), [this] {
      if (++ledgers_started_ == kLedgerIds.size()) BeginWork();
    });
  }
}

void Clients::StartWorkflow(const std::string& id, std::string_view type, const Payload& input,
                            std::function<void()> then) {
  auto request = RequestTo<pb::StartWorkflowRequest>(id);
  request.set_request_id("start-" + id);
  pb::WorkflowSpec& spec = *request.mutable_spec();
  spec.set_workflow_type(type);
  spec.set_task_queue(world_.Pick(kQueues));
  spec.mutable_input()->set_data(input.data);
  spec.set_task_timeout_ms(task_timeout_.count());
  Mutate<pb::RunReference>(request, [this, id, then = std::move(then)](const pb::RunReference& run) {
    checker_.OnAcknowledged(history::CallKey({"default", id}, "start-" + id));
    world_.Expect(run.started(), "{} was started by another call", id);
    then();
  });
}

void Clients::BeginWork() {
  for (int job = 0; job < kJobCount; ++job) {
    // Most come at once, so that tasks wait and runs are parked.
    Later(world_.Millis(0, world_.OneIn(3) ? kCallSpanMillis : 50), [this, job] {
      const JobPlan plan{.steps = 3, .generations = 1, .timeout_ms = task_timeout_.count()};
      StartWorkflow(std::format("job-{}", job), kJob.name, Encode(plan), [] {});
    });
  }
  for (int call = 0; call < kLedgerCallCount; ++call) {
    Later(world_.Millis(0, kCallSpanMillis), [this, call] {
      const std::string ledger = world_.Pick(kLedgerIds);
      switch (world_.Between(0, 2)) {
        case 0: SendSignal(ledger, std::format("signal-{}", call)); break;
        case 1: SendUpdate(ledger, std::format("update-{}", call)); break;
        default: SendQuery(ledger);
      }
    });
  }
  CloseLedgersAfterJobs();
}

void Clients::SendSignal(const std::string& ledger, const std::string& entry) {
  auto request = RequestTo<pb::SignalWorkflowRequest>(ledger);
  request.set_request_id(entry);
  request.mutable_signal()->set_name(kAdd.name);
  request.mutable_signal()->mutable_input()->set_data(Encode(entry).data);
  Mutate<pb::RunReference>(request, [this, ledger, entry](const pb::RunReference&) {
    checker_.OnAcknowledged(history::CallKey({"default", ledger}, entry));
    checker_.OnEntry(ledger, entry, std::nullopt);
    if (world_.OneIn(2)) SendQuery(ledger);
  });
}

void Clients::SendUpdate(const std::string& ledger, const std::string& entry) {
  const bool bad = world_.OneIn(6);
  auto request = RequestTo<pb::UpdateWorkflowRequest>(ledger);
  pb::Update& update = *request.mutable_update();
  update.set_id(entry);
  update.set_name(kAppend.name);
  update.mutable_input()->set_data(Encode(bad ? std::string(kBadEntry) : entry).data);
  Mutate<pb::UpdateWorkflowResponse>(request, [this, ledger, entry, bad](const auto& response) {
    world_.Expect(response.accepted() != bad && response.outcome().has_failure() == bad,
                  "{} was answered with {}", entry, response.ShortDebugString());
    if (!response.outcome().has_result()) return;
    checker_.OnAcknowledged(history::UpdateKey({"default", ledger}, entry));
    checker_.OnEntry(ledger, entry, FromJson<std::size_t>(response.outcome().result()));
  });
}

void Clients::SendQuery(const std::string& ledger) {
  auto request = RequestTo<pb::QueryWorkflowRequest>(ledger);
  request.mutable_query()->set_name(kEntries.name);
  Ask<pb::Payload>(request, [this, ledger, known = checker_.Acknowledged(ledger)](const pb::Payload& answer) {
    checker_.OnQuery(ledger, known, FromJson<Entries>(answer));
  });
}

void Clients::CloseLedgersAfterJobs() {
  if (busy_ > 0 || !checker_.JobsDone()) {
    Later(Duration(250), [this] { CloseLedgersAfterJobs(); });
    return;
  }
  closing_ = true;
  for (const std::string ledger : kLedgerIds) {
    SendSignal(ledger, std::string(kLastEntry));
    Ask<pb::AwaitWorkflowResponse>(RequestTo<pb::AwaitWorkflowRequest>(ledger),
                                   [this, ledger](const pb::AwaitWorkflowResponse& response) {
                                     const pb::Event& closing = response.closing_event();
                                     if (closing.has_workflow_completed())
                                       checker_.OnLedgerClosed(
                                           ledger, FromJson<Entries>(closing.workflow_completed().result()));
                                   });
  }
}

}  // namespace swarmflow::simulation
