// What a workflow's code leaves behind: work and failures that nobody awaits, and signals that it cannot
// take.
#include "common/text.h"
#include "worker_sdk/client/convert.h"
#include "worker_sdk/runtime/runtime.h"

namespace swarmflow {
namespace internal {
namespace {

// Recorded in each task whose course depended on Strict.
constexpr const char* kStrictPatch = "swarmflow.strict";
constexpr std::size_t kMaxDropped = 10;

thread_local Runtime* running_runtime = nullptr;

bool IsWithin(const Scope* inner, const Scope& outer) {
  while (inner != nullptr && inner != &outer) inner = inner->scope.get();
  return inner != nullptr;
}

}  // namespace

Runtime::Entry::Entry(Runtime* runtime) : outer_(std::exchange(running_runtime, runtime)) {}
Runtime::Entry::~Entry() { running_runtime = outer_; }

bool Strict() { return running_runtime == nullptr || running_runtime->MarkStrict(); }

bool Runtime::MarkStrict() {
  if (queue_.read_only || marked_strict_) return true;
  marked_strict_ = MarksPatch(task_.recorded, kStrictPatch);
  if (marked_strict_) Issue(PatchCommand(kStrictPatch, /*deprecated=*/true));
  return marked_strict_;
}

void Runtime::NoteFailure(const std::shared_ptr<Slot>& slot) {
  if (!slot->observed && ToProto(slot->error).kind() != pb::Failure::CANCELED) unawaited_.push_back({slot});
}

void Runtime::ReportDropped(const std::string& text) {
  context_.Log(LogLevel::kWarning, "dropped {}", text);
  if (!MarkStrict()) return;
  if (dropped_.size() >= kMaxDropped) dropped_.erase(dropped_.begin());
  dropped_.push_back(ValidUtf8(Abbreviate(text, 500)));
  context_.SetMemo(kDroppedMemo, dropped_);
}

void Runtime::ReportUnawaitedFailures() {
  // One reported failure is enough to fail the run, so only the first is kept.
  bool has_reported = false;
  std::vector<UnawaitedFailure> kept;
  for (UnawaitedFailure& failure : unawaited_) {
    if (failure.slot->observed) continue;
    // While the workflow holds a future for the failure, it may still await it.
    if (failure.slot.use_count() == 1 && !std::exchange(failure.reported, true))
      ReportDropped("a failure that nobody awaited: " + ToProto(failure.slot->error).message());
    if (!failure.reported || !std::exchange(has_reported, true)) kept.push_back(std::move(failure));
  }
  unawaited_ = std::move(kept);
}

void Runtime::Complete(pb::Event command) {
  if (!completion_) completion_ = std::move(command);
  TryToComplete();
}

void Runtime::TryToComplete() {
  if (closed_ || !completion_) return;
  // Continuing as new cuts off the tasks that are running, which may have been about to await their futures.
  const bool continues = completion_->has_workflow_continued_as_new();
  const auto is_loose = [&](const std::shared_ptr<Slot>& slot) {
    return !slot->observed && (!continues || slot.use_count() == 1);
  };
  const auto holds_up = [&](const Operation& each) {
    return each.kind == OperationKind::kActivity && each.on_cancel != OnCancel::kAbandon &&
           is_loose(each.slot);
  };
  if (std::ranges::any_of(operations_ | std::views::values, holds_up) && MarkStrict()) return;

  std::set<std::string> unread;
  for (const pb::WorkflowSignaled& signal : signals_) {
    if (continues) {
      *completion_->mutable_workflow_continued_as_new()->add_unread_signals() = signal;
    } else {
      unread.insert(signal.name());
    }
  }
  for (const std::string& name : unread | std::views::take(kMaxDropped))
    ReportDropped(std::format("signal '{}': the run ended without receiving it", name));
  const auto failed = std::ranges::find_if(unawaited_, is_loose, &UnawaitedFailure::slot);
  if (failed != unawaited_.end() && MarkStrict()) {
    const auto cause = std::make_shared<const Failure>(FromProto(ToProto(failed->slot->error)));
    *completion_->mutable_workflow_failed()->mutable_failure() = ToProto(Failure{
        .type = "UnawaitedFailure",
        .message = "a failure was never awaited; await its future, or call Detach on it: " + cause->message,
        .cause = cause});
  }
  Issue(std::move(*completion_));
}

bool Runtime::HasWorkIn(const Scope& scope) const {
  const auto counts = [&](const Operation& each) {
    return (each.kind == OperationKind::kActivity || each.kind == OperationKind::kChild) &&
           IsWithin(each.slot->scope.get(), scope);
  };
  return std::ranges::any_of(operations_ | std::views::values, counts) ||
         std::ranges::any_of(stopping_, [&](const auto& each) { return IsWithin(each.second.get(), scope); });
}

}  // namespace internal

Future<void> WorkflowContext::DrainScope(const std::shared_ptr<internal::Scope>& scope) {
  if (!scope) throw std::invalid_argument("CancelAndDrain takes the future of Spawn or Shield");
  scope->Cancel();
  const auto callers = std::exchange(runtime_.queue_.scope, std::make_shared<internal::Scope>(Queue()));
  Future<void> drained = WaitFor("its canceled activities and children to end",
                                 [this, scope] { return !runtime_.HasWorkIn(*scope); });
  runtime_.queue_.scope = callers;
  return drained;
}

}  // namespace swarmflow
