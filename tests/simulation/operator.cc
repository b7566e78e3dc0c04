#include "tests/simulation/operator.h"

namespace swarmflow::simulation {
namespace {

using namespace std::chrono_literals;

constexpr int kIdlerCount = 4;

template <class Request>
Request InNamespace() {
  Request request;
  request.set_namespace_("default");
  return request;
}

template <class Response>
void Ignore(const Response& /*response*/) {}

bool HasCompleted(std::span<const pb::Event> run) { return run.back().has_workflow_completed(); }

}  // namespace

void Operator::Start() {
  for (int left = world_.Between(0, 4); left > 0; --left) Sometime(&Operator::ConfigureQueue);
  for (int left = has_builds_ ? world_.Between(0, 3) : 0; left > 0; --left) Sometime(&Operator::MoveLedger);
  for (int left = world_.Between(0, 10); left > 0; --left) Sometime(&Operator::SteerActivity);
  for (const auto action : {&Operator::SignalLedgersInBulk, &Operator::TerminateIdlersInBulk,
                            &Operator::ResetParent, &Operator::Backfill, &Operator::StartPoison}) {
    if (world_.OneIn(3)) Sometime(action);
  }
}

void Operator::Sometime(void (Operator::*action)()) {
  Later(world_.Millis(0, kCallSpanMillis), std::bind_front(action, this));
}

void Operator::When(const std::function<bool()>& condition, const std::function<void()>& then) {
  Later(world_.Millis(1, 200), [this, condition, then] { condition() ? then() : When(condition, then); });
}

void Operator::ConfigureQueue() {
  auto request = InNamespace<pb::UpdateTaskQueueRequest>();
  request.set_task_queue(world_.Pick(kQueues));
  if (has_builds_ && world_.OneIn(2)) {
    const int current = world_.Between(0, 1);
    request.mutable_builds()->set_current(kBuilds[current]);
    request.mutable_builds()->set_ramp_percent(world_.Between(0, 2) * 50);
    if (request.builds().ramp_percent() > 0) request.mutable_builds()->set_ramp(kBuilds[1 - current]);
  } else {
    request.mutable_limits()->set_per_second(world_.Between(0, 3) * 10);
    request.mutable_limits()->set_at_once(world_.Between(0, 3));
  }
  Ask<pb::Empty>(request, Ignore<pb::Empty>);
}

void Operator::MoveLedger() {
  auto request = RequestTo<pb::MoveWorkflowRequest>(world_.Pick(kLedgerIds));
  request.set_request_id(NewRequestId());
  request.set_build_id(world_.Pick(kBuilds));
  Mutate<pb::RunReference>(request, [this](const pb::RunReference&) { world_.Count(kRunMoved); });
}

void Operator::SteerActivity() {
  const std::string id = std::format("job-{}", world_.Between(0, kJobCount - 1));
  const auto steer = [this, id](const pb::DescribeWorkflowResponse& description) {
    if (description.pending_activities() == 0) return;
    auto request = RequestTo<pb::SteerActivityRequest>(id);
    request.set_request_id(NewRequestId());
    request.set_run_id(description.run().run_id());
    request.set_seq(description.pending().rbegin()->seq());
    switch (world_.Between(0, 3)) {
      case 0: request.mutable_retry(); break;
      case 1: request.set_fail("on purpose"); break;
      case 2: request.mutable_complete()->set_data("0"); break;
      default: request.mutable_pause();
    }
    Ask<pb::RunReference>(
        request,
        [this, request](const pb::RunReference&) mutable {
          world_.Count(kActivitySteered);
          if (!request.has_pause()) return;
          request.set_request_id(NewRequestId());
          request.mutable_resume();
          Later(world_.Millis(0, 1000), [this, request] {
            Ask<pb::RunReference>(request, Ignore<pb::RunReference>, /*may_be_refused=*/true);
          });
        },
        /*may_be_refused=*/true);
  };
  Ask<pb::DescribeWorkflowResponse>(RequestTo<pb::DescribeWorkflowRequest>(id), steer,
                                    /*may_be_refused=*/true);
}

void Operator::SignalLedgersInBulk() {
  pb::BulkAction action;
  action.mutable_signal()->set_name(kAdd.name);
  action.mutable_signal()->mutable_input()->set_data(Encode("bulk").data);
  RunBulk("ledger-", action, kLedgerIds.size(), [this] {
    for (const char* ledger : kLedgerIds) checker_.OnEntry(ledger, "bulk", std::nullopt);
  });
}

void Operator::TerminateIdlersInBulk() {
  const auto left = std::make_shared<int>(kIdlerCount);
  for (int i = 0; i < kIdlerCount; ++i) {
    StartWorkflow(std::format("idle-{}", i), kLedger.name, Encode(Entries()), [this, left] {
      pb::BulkAction action;
      action.mutable_terminate();
      if (--*left == 0) RunBulk("idle-", action, kIdlerCount, [] {});
    });
  }
}

void Operator::RunBulk(const std::string& id_prefix, const pb::BulkAction& action, std::int64_t expected,
                       const std::function<void()>& then) {
  auto request = InNamespace<pb::StartBulkOperationRequest>();
  request.set_operation_id(NewRequestId());
  request.mutable_filter()->set_id_prefix(id_prefix);
  *request.mutable_action() = action;
  Mutate<pb::Empty>(request, [this, id = request.operation_id(), expected, then](const pb::Empty&) {
    AwaitBulk(id, expected, then);
  });
}

void Operator::AwaitBulk(const std::string& id, std::int64_t expected, const std::function<void()>& then) {
  auto request = InNamespace<pb::ListBulkOperationsRequest>();
  request.set_operation_id(id);
  Ask<pb::ListBulkOperationsResponse>(request, [this, id, expected,
                                                then](const pb::ListBulkOperationsResponse& list) {
    if (list.operations().empty()) {
      world_.Violate("a bulk operation was acknowledged before it was durable");
    } else if (const pb::BulkOperation& operation = list.operations(0); operation.close_time_ms() == 0) {
      Later(200ms, [this, id, expected, then] { AwaitBulk(id, expected, then); });
    } else {
      world_.Expect(operation.done() == expected && operation.skipped() == 0,
                    "a bulk operation on {} workflows ended as {}", expected, operation.ShortDebugString());
      then();
    }
  });
}

void Operator::ResetParent() {
  const auto second_task = [this]() -> std::int64_t {
    auto tasks = checker_.RunsOf("parent").front() |
                 std::views::filter(&pb::Event::has_workflow_task_completed) | std::views::drop(1);
    return tasks.empty() ? 0 : tasks.front().id();
  };
  const auto check = [this] {
    const std::vector runs = checker_.RunsOf("parent");
    const auto result_of = [](std::span<const pb::Event> run) {
      return run.back().workflow_completed().result().data();
    };
    world_.Expect(runs.size() == 2 && result_of(runs.back()) == result_of(checker_.RunsOf(kAdoptedId).back()),
                  "a reset parent lacks its child's result");
    if (!HasCompleted(runs.front())) world_.Count(kChildAdopted);
  };
  const auto reset = [this, second_task, check] {
    auto request = RequestTo<pb::ResetWorkflowRequest>("parent");
    request.set_request_id(NewRequestId());
    request.set_event_id(second_task());
    Mutate<pb::RunReference>(request, [this, check](const pb::RunReference&) {
      When([this] { return HasCompleted(checker_.RunsOf("parent").back()); }, check);
    });
  };
  StartWorkflow("parent", kParent.name, Encode(JobPlan{.steps = 1, .timeout_ms = task_timeout_.count()}),
                [this, second_task, reset] { When([second_task] { return second_task() != 0; }, reset); });
}

void Operator::Backfill() {
  const TimePoint last = std::chrono::floor<std::chrono::days>(world_.Now()) - std::chrono::days(1);
  const std::vector<TimePoint> times = {last - std::chrono::days(2), last - std::chrono::days(1), last};
  auto request = InNamespace<pb::ChangeScheduleRequest>();
  request.set_schedule_id("ticks");
  request.set_request_id(NewRequestId());
  request.mutable_create()->set_cron("@daily");
  request.mutable_create()->set_overlap(pb::ScheduleSpec::BUFFER);
  request.mutable_create()->mutable_workflow()->set_workflow_type(kTick.name);
  request.mutable_create()->mutable_workflow()->set_task_queue(world_.Pick(kQueues));
  const auto check = [this, times] {
    const auto time_of = [](std::span<const pb::Event> run) {
      return FromMillis(FromJson<std::int64_t>(run.back().workflow_completed().result()));
    };
    world_.Expect(std::ranges::equal(checker_.RunsOf("ticks"), times, {}, time_of),
                  "a backfill did not run each of its times once, in order");
  };
  Mutate<pb::Empty>(request, [this, request, times, check](const pb::Empty&) mutable {
    request.set_request_id(NewRequestId());
    request.mutable_backfill()->set_from_time_ms(ToMillis(times.front()));
    request.mutable_backfill()->set_to_time_ms(ToMillis(times.back()));
    Mutate<pb::Empty>(request, [this, check](const pb::Empty&) {
      When([this] { return std::ranges::count_if(checker_.RunsOf("ticks"), HasCompleted) >= 3; }, check);
    });
  });
}

void Operator::StartPoison() {
  const std::string id = world_.Pick(kPoisonIds);
  StartWorkflow(id, kPoison.name, {}, [this, id] { FindPoison(id); });
}

void Operator::FindPoison(const std::string& id) {
  auto request = InNamespace<pb::ListWorkflowsRequest>();
  request.mutable_filter()->set_stuck(true);
  Ask<pb::ListWorkflowsResponse>(request, [this, id](const pb::ListWorkflowsResponse& stuck) {
    const auto found = std::ranges::find(stuck.runs(), id, &pb::RunSummary::workflow_id);
    if (found == stuck.runs().end() || !found->stuck_reason().contains("crash")) {
      Later(300ms, [this, id] { FindPoison(id); });
      return;
    }
    world_.Count(kCulpritNamed);
    auto terminate = RequestTo<pb::TerminateWorkflowRequest>(id);
    terminate.set_request_id(NewRequestId());
    Mutate<pb::RunReference>(terminate, Ignore<pb::RunReference>);
  });
}

}  // namespace swarmflow::simulation
