#include "history/handlers/mutations.h"

#include "history/calls.h"
#include "history/machine/lifecycle.h"
#include "history/machine/operations/activities.h"
#include "history/machine/operations/steering.h"
#include "history/machine/reset.h"

namespace swarmflow::history {
namespace {

using Reference = Result<pb::RunReference>;

template <class Request>
Result<> ValidateIds(const Request& request) {
  return FirstError(
      {ValidateWorkflowId(request.workflow_id()), ValidateName("the request id", request.request_id())});
}

template <class Request>
RequestKey CallKeyOf(const Request& request) {
  return CallKey(KeyOf(request), request.request_id());
}

// Validates the optional `start` of a signal or an update, which must also reach a running workflow.
template <class Request>
Result<> ValidateStartWith(const Request& request, std::string_view what, bool may_terminate) {
  if (!request.has_start()) return {};
  const pb::WorkflowSpec::IdConflict policy = request.start().id_conflict();
  if (policy == pb::WorkflowSpec::FAIL ||
      (policy == pb::WorkflowSpec::TERMINATE_EXISTING && !may_terminate)) {
    return Refuse(Code::kInvalidArgument,
                  "a start with {} cannot have the id conflict policy {}; leave it unset", what,
                  pb::WorkflowSpec::IdConflict_Name(policy));
  }
  return ValidateSpec(request.start());
}

pb::WorkflowSpec JoiningByDefault(pb::WorkflowSpec spec) {
  if (spec.id_conflict() == pb::WorkflowSpec::ID_CONFLICT_UNSPECIFIED)
    spec.set_id_conflict(pb::WorkflowSpec::USE_EXISTING);
  return spec;
}

Result<> CheckReuse(const Run& last, pb::WorkflowSpec::IdReuse policy) {
  const bool completed = last.status == pb::RUN_STATUS_COMPLETED;
  if (policy == pb::WorkflowSpec::ALLOW_DUPLICATE ||
      (policy == pb::WorkflowSpec::ALLOW_DUPLICATE_FAILED_ONLY && !completed))
    return {};
  return Refuse(
      Code::kAlreadyExists,
      "workflow '{}' has {} before, as run {}, and the id reuse policy forbids another; choose another id",
      last.key.id, completed ? "completed" : "run", last.run_id);
}

std::unexpected<Error> NoSuchAttempt() {
  return Refuse(
      Code::kNotFound,
      "that attempt is not running: it has timed out, ended or been canceled, or its workflow has closed");
}

}  // namespace

void Mutations::WithAnswer(const RequestKey& key, Callback<Workflow&, std::optional<pb::Answer>> use) {
  workflows_.With(key.workflow, [this, key, use = std::move(use)](Workflow& workflow) mutable {
    if (std::exchange(workflow.never_called, false)) {
      use(workflow, std::nullopt);
      return;
    }
    workflows_.Pin(workflow);
    requests_.Find(key, [this, &workflow, use = std::move(use)](std::optional<pb::Answer> answer) mutable {
      use(workflow, std::move(answer));
      workflows_.Unpin(workflow);
    });
  });
}

void Mutations::Once(const RequestKey& key, Reply<pb::RunReference> reply, Mutation mutate) {
  WithAnswer(key, [this, key, reply = std::move(reply), mutate = std::move(mutate)](
                      Workflow& workflow, const std::optional<pb::Answer>& first) mutable {
    requests_.Answer(key, first, std::move(reply), [&] { return mutate(workflow); });
  });
}

Reference Mutations::OnRun(Workflow& workflow, Decision decide) {
  if (!workflow.run) return NoSuchRun({workflow.key});
  Reference result = ReferenceTo(*workflow.run);
  workflows_.Change(workflow, [&](Transition& change) {
    if (const Result<> done = decide(change); !done) result = std::unexpected(done.error());
  });
  return result;
}

Reference Mutations::Start(Workflow& workflow, pb::WorkflowSpec spec,
                           const std::optional<pb::Parent>& parent) {
  if (workflow.Running()) {
    if (spec.id_conflict() == pb::WorkflowSpec::USE_EXISTING) return ReferenceTo(*workflow.run);
    if (spec.id_conflict() != pb::WorkflowSpec::TERMINATE_EXISTING) {
      return Refuse(Code::kAlreadyExists, "workflow '{}' is already running, as run {}; choose another id",
                    workflow.key.id, workflow.run->run_id);
    }
    std::ignore = OnRun(workflow, [](Transition& change) {
      return TerminateRun(change, "another workflow was started with its id");
    });
  }
  const Result<> allowed = workflow.run ? CheckReuse(*workflow.run, spec.id_reuse()) : Result<>();
  return allowed.transform([&] {
    workflows_.Begin(workflow, [&](Transition& change) { StartRun(change, std::move(spec), parent); });
    return ReferenceTo(workflow.run.value(), /*started=*/true);
  });
}

Reference Mutations::Signal(Workflow& workflow, pb::WorkflowSignaled signal,
                            std::optional<pb::WorkflowSpec> start) {
  if (workflow.resets > 0)
    return Refuse(Code::kResourceExhausted, "workflow '{}' is being reset; try again", workflow.key.id);
  const auto send = [&] {
    return OnRun(workflow, [&](Transition& change) { return SignalRun(change, std::move(signal)); });
  };
  if (!start) return send();
  // Matching hands out the first task later in this turn, so that task has the signal.
  return Start(workflow, JoiningByDefault(std::move(*start))).and_then([&](const pb::RunReference& run) {
    return send().transform([&](const pb::RunReference&) { return run; });
  });
}

Reference Mutations::Cancel(Workflow& workflow, const std::string& reason) {
  return OnRun(workflow, [&](Transition& change) {
    RequestCancel(change, reason);
    return Result<>();
  });
}

Reference Mutations::Delete(Workflow& workflow) {
  Reference run = OnRun(workflow, [](Transition& change) {
    return change.run.Open() ? TerminateRun(change, "it was deleted") : Result<>();
  });
  if (run) workflows_.Delete(workflow);
  return run;
}

void Mutations::Handle(const pb::StartWorkflowRequest& request, Reply<pb::RunReference> reply) {
  if (Rejected(reply, {ValidateIds(request), ValidateSpec(request.spec())})) return;
  Once(CallKeyOf(request), std::move(reply), [this, spec = request.spec()](Workflow& workflow) mutable {
    return Start(workflow, std::move(spec));
  });
}

void Mutations::Handle(const pb::SignalWorkflowRequest& request, Reply<pb::RunReference> reply) {
  if (Rejected(reply, {ValidateIds(request), ValidateSignal(request.signal()),
                       ValidateStartWith(request, "a signal", /*may_terminate=*/true)}))
    return;
  Once(CallKeyOf(request), std::move(reply),
       [this, signal = request.signal(),
        start = request.has_start() ? std::optional(request.start()) : std::nullopt](
           Workflow& workflow) mutable { return Signal(workflow, std::move(signal), std::move(start)); });
}

void Mutations::Handle(const pb::CancelWorkflowRequest& request, Reply<pb::RunReference> reply) {
  if (Rejected(reply, {ValidateIds(request), ValidateReason(request.reason())})) return;
  Once(CallKeyOf(request), std::move(reply),
       [this, reason = request.reason()](Workflow& workflow) { return Cancel(workflow, reason); });
}

void Mutations::Handle(const pb::TerminateWorkflowRequest& request, Reply<pb::RunReference> reply) {
  if (Rejected(reply, {ValidateIds(request), ValidateReason(request.reason())})) return;
  Once(CallKeyOf(request), std::move(reply), [this, reason = request.reason()](Workflow& workflow) {
    return OnRun(workflow, [&](Transition& change) { return TerminateRun(change, reason); });
  });
}

void Mutations::Handle(const pb::DeleteWorkflowRequest& request, Reply<pb::RunReference> reply) {
  if (Rejected(reply, {ValidateIds(request)})) return;
  Once(CallKeyOf(request), std::move(reply), [this](Workflow& workflow) { return Delete(workflow); });
}

void Mutations::Handle(const pb::MoveWorkflowRequest& request, Reply<pb::RunReference> reply) {
  if (Rejected(reply, {ValidateIds(request), ValidateName("the build id", request.build_id())})) return;
  Once(CallKeyOf(request), std::move(reply), [this, build_id = request.build_id()](Workflow& workflow) {
    return OnRun(workflow, [&](Transition& change) { return MoveRun(change, build_id); });
  });
}

void Mutations::Handle(const pb::SteerActivityRequest& request, Reply<pb::RunReference> reply) {
  if (Rejected(reply, {ValidateIds(request), ValidateRunId(request.run_id()), ValidateReason(request.fail()),
                       ValidatePayload("the activity's result", request.complete())}))
    return;
  Once(CallKeyOf(request), std::move(reply), [this, request](Workflow& workflow) {
    return OnRun(workflow, [&](Transition& change) { return SteerActivity(change, request); });
  });
}

void Mutations::Handle(const pb::UpdateWorkflowRequest& request, Reply<pb::UpdateWorkflowResponse> reply) {
  if (Rejected(reply, {ValidateWorkflowId(request.workflow_id()), ValidateUpdate(request.update()),
                       ValidateStartWith(request, "an update", /*may_terminate=*/false)})) {
    return;
  }
  WithAnswer(UpdateKey(KeyOf(request), request.update().id()),
             [this, request = request, reply = std::move(reply)](
                 Workflow& workflow, const std::optional<pb::Answer>& first) mutable {
               if (first) {
                 pb::UpdateWorkflowResponse response;
                 response.set_accepted(true);
                 *response.mutable_outcome() = first->outcome();
                 committer_.AnswerAfterCommit(std::move(reply), std::move(response));
                 return;
               }
               Result<Updates::Call> call = AdmitUpdate(workflow, std::move(request));
               if (!call) {
                 committer_.AnswerAfterCommit(std::move(reply), std::unexpected(call.error()));
                 return;
               }
               // An empty transition still offers or withdraws the workflow task that carries updates.
               const auto settle = [this, &workflow] { workflows_.Change(workflow, [](Transition&) {}); };
               workflow.updates.Add(std::move(*call), std::move(reply), settle);
               settle();
             });
}

Result<Updates::Call> Mutations::AdmitUpdate(Workflow& workflow, pb::UpdateWorkflowRequest request) {
  Updates::Call call{.update = std::move(*request.mutable_update()),
                     .expiry = loop_.Now() + WaitOf(request, long_poll_)};
  call.update.set_time_ms(ToMillis(loop_.Now()));
  if (request.has_start()) {
    const Reference run = Start(workflow, JoiningByDefault(std::move(*request.mutable_start())));
    if (!run) return std::unexpected(run.error());
    // A workflow that ends without ever accepting the update must not be started over and over.
    call.started = run->started();
    call.may_start_again = !call.started;
  }
  if (!workflow.run) return NoSuchRun({workflow.key});
  const Run& run = *workflow.run;
  call.accepted = run.updates.contains(call.update.id());
  if (workflow.updates.Size() >= kMaxPendingUpdates ||
      (!call.accepted && run.updates.size() >= kMaxPendingUpdates)) {
    return Refuse(Code::kResourceExhausted,
                  "workflow '{}' has {} updates pending, which is the limit; try again later", run.key.id,
                  kMaxPendingUpdates);
  }
  const Result<> room = call.accepted ? Result<>() : CheckHistoryRoom(run, 3, call.update.ByteSizeLong());
  return FirstError({CheckOpen(run), room}).transform([&] { return std::move(call); });
}

struct Mutations::Reset {
  pb::ResetWorkflowRequest request;
  Reply<pb::RunReference> reply;
  Workflow* workflow = nullptr;
  std::vector<pb::Event> history;
};

void Mutations::Handle(const pb::ResetWorkflowRequest& request, Reply<pb::RunReference> reply) {
  if (Rejected(reply,
               {ValidateIds(request), ValidateReason(request.reason()), ValidateRunId(request.run_id())}))
    return;
  workflows_.With(KeyOf(request), [this, reset = std::make_unique<Reset>(request, std::move(reply))](
                                      Workflow& workflow) mutable {
    // Hold signals back during the reset. A signal that came after the history was read would be lost with
    // the old run.
    workflows_.Pin(workflow);
    ++workflow.resets;
    reset->workflow = &workflow;
    committer_.AfterCommit([this, reset = std::move(reset)] mutable { ReadForReset(std::move(reset)); });
  });
}

void Mutations::ReadForReset(std::unique_ptr<Reset> reset) {
  const RunFilter filter{.key = KeyOf(reset->request), .run_id = reset->request.run_id()};
  const std::int64_t after = std::ssize(reset->history);
  store_.ReadHistory(
      filter, after, [this, reset = std::move(reset)](std::optional<pb::GetHistoryResponse> page) mutable {
        if (page) {
          reset->request.set_run_id(page->run_id());
          reset->history.append_range(*page->mutable_events() | std::views::as_rvalue);
        } else {
          reset->history.clear();
        }
        if (page && page->more()) {
          ReadForReset(std::move(reset));
          return;
        }
        Workflow& workflow = *reset->workflow;
        const RequestKey key = CallKeyOf(reset->request);

        requests_.Find(key, [this, key, &workflow,
                             reset = std::move(reset)](const std::optional<pb::Answer>& first) {
          requests_.Answer(key, first, std::move(reset->reply), [&] { return ApplyReset(workflow, *reset); });
          --workflow.resets;
          workflows_.Unpin(workflow);
        });
      });
}

Reference Mutations::ApplyReset(Workflow& workflow, Reset& reset) {
  if (reset.history.empty() || !workflow.run)
    return NoSuchRun({.key = workflow.key, .run_id = reset.request.run_id()});
  return ValidateReset(*workflow.run, reset.history, reset.request.event_id())
      .transform([&](const Run& at_reset_point) {
        workflows_.Change(workflow, [&](Transition& change) { EndRunForReset(change, at_reset_point); });
        workflows_.Begin(
            workflow, [&](Transition& change) { ResetRun(change, std::move(reset.history), reset.request); });
        return ReferenceTo(workflow.run.value(), /*started=*/true);
      });
}

void Mutations::Handle(const pb::FinishActivityRequest& request, Reply<pb::RunReference> reply) {
  if (Rejected(reply, {ValidateWorkflowId(request.token().workflow_id()),
                       ValidateName("the request id", request.request_id()),
                       ValidatePayload("the activity's result", request.outcome().result())})) {
    return;
  }
  pb::Report report;
  *report.mutable_token() = request.token();
  *report.mutable_result() = request.outcome().result();
  if (request.outcome().has_failure()) *report.mutable_failure() = request.outcome().failure();
  auto finish = [this, report = std::move(report)](Workflow& workflow) mutable {
    return OnRun(workflow, [&](Transition& change) {
      const bool same_run = change.run.run_id == report.token().run_id();
      return same_run && ReportActivity(change, std::nullopt, std::move(report)) ? Result<>()
                                                                                 : NoSuchAttempt();
    });
  };
  Once(CallKey({request.namespace_(), request.token().workflow_id()}, request.request_id()), std::move(reply),
       std::move(finish));
}

void Mutations::Handle(const pb::HeartbeatActivityRequest& request,
                       Reply<pb::HeartbeatActivityResponse> reply) {
  const std::string& id = request.heartbeat().token().workflow_id();
  if (Rejected(reply,
               {ValidateWorkflowId(id), ValidatePayload("the heartbeat", request.heartbeat().details())}))
    return;
  workflows_.With({request.namespace_(), id}, [this, heartbeat = request.heartbeat(),
                                               reply = std::move(reply)](Workflow& workflow) mutable {
    pb::HeartbeatActivityResponse response;
    const Reference done = OnRun(workflow, [&](Transition& change) -> Result<> {
      if (change.run.run_id != heartbeat.token().run_id()) return NoSuchAttempt();
      const Activity* activity = HeartbeatActivity(change, std::nullopt, std::move(heartbeat));
      if (activity == nullptr) return NoSuchAttempt();
      response.set_cancel_requested(activity->cancel_requested);
      return {};
    });
    committer_.AnswerAfterCommit(std::move(reply),
                                 done.transform([&](const pb::RunReference&) { return response; }));
  });
}

}  // namespace swarmflow::history
