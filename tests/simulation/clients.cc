#include "tests/simulation/clients.h"

namespace swarmflow::simulation {
namespace {

constexpr int kLedgerCallCount = 24;

}  // namespace

Clients::Clients(World& world, Wires& wires, Checker& checker, bool has_builds)
    : Caller(world, wires, checker), operator_(world, wires, checker, has_builds) {}

void Clients::Start() {
  for (const char* id : kLedgerIds) {
    StartWorkflow(id, kLedger.name, Encode(Entries()), [this] {
      if (++ledgers_started_ == kLedgerIds.size()) BeginWork();
    });
  }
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
  operator_.Start();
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
  if (!Idle() || !operator_.Idle() || !checker_.JobsDone()) {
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
