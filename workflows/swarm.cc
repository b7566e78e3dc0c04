#include "swarmflow/training/swarm.h"

#include <cmath>

#include "workflows/operator/steering.h"
#include "workflows/state/saved_run.h"
#include "workflows/supervisor.h"

namespace swarmflow::training {
namespace {

// The loop's state is part of the run's, which must fit in one payload.
constexpr std::size_t kMaxLoopStateBytes = 64 << 10;

void Require(bool condition, const char* complaint) {
  if (!condition) throw std::logic_error(complaint);
}

Task<> Raise(bool* flag) {
  *flag = true;
  co_return;
}

}  // namespace

struct Swarm::Parts {
  Parts(WorkflowContext& context, v1::TrainingState state) : run(context, std::move(state)) {}

  void Decide(const Recipe& recipe) {
    Require(std::exchange(has_gradients, false), "each Update or SkipUpdate must follow a ForwardBackward");
    // When an iteration is repeated, its step has been decided already.
    if (run.iteration.Step() == run.weights.FurthestStep()) supervisor.Steps().DecideNewStep(recipe);
    run.iteration.Advance();
    has_stepped = true;
  }

  [[nodiscard]] std::string EncodeState() const {
    std::string state = save_state ? save_state().data : run.iteration.LoopState();
    Require(state.size() <= kMaxLoopStateBytes, "the state from Swarm::Keep is over 64 KiB; keep less in it");
    return state;
  }

  Run run;
  Supervisor supervisor{run};
  std::function<Payload()> save_state;
  bool is_new = false;  // The run has not continued as new yet.
  // Since the last BetweenSteps.
  bool has_gradients = false;
  bool has_stepped = false;
};

Task<Swarm> Swarm::Open(WorkflowContext& context, Request request) {
  const auto parts = std::make_shared<Parts>(context, FromRequest(request, context.Info()));
  parts->is_new = request.state.is_null();
  Run& run = parts->run;
  context.SetMemo(kConfigMemo, nlohmann::json::parse(run.settings.Identity().config()));
  context.SetAttribute(kTrainingAttribute, "true");
  context.SetAttribute(kQueueAttribute, run.settings.TaskQueue().empty() ? context.Info().task_queue
                                                                         : run.settings.TaskQueue());
  context.ForbidReset(
      "it is a training run, whose workers and checkpoints a reset would not take back; use `swarmctl train "
      "rollback`");
  // The handlers keep all the parts alive, for the background tasks too.
  AcceptSteering(std::shared_ptr<Run>(parts, &run));
  co_await parts->supervisor.RetryUntil([&] { return run.settings.Prepared(); }, nullptr);
  // Pretrained weights are validated first, so that the curve shows what training has changed.
  if (!run.GetConfig().model.init_weights.empty() && run.Split().batches > 0 &&
      run.weights.FurthestStep() == 0) {
    run.validation.Ask(0);
    co_await parts->supervisor.RetryUntil([&] { return run.validation.LossAt(0).has_value(); },
                                          [&] { return parts->supervisor.Steps().Validate(); });
  }
  co_return Swarm(parts);
}

std::int64_t Swarm::Step() const { return parts_->run.iteration.Step(); }

const Config& Swarm::GetConfig() const { return parts_->run.settings.At(Step()); }

Task<Gradients> Swarm::ForwardBackward() {
  Parts& parts = *parts_;
  Require(!parts.has_gradients && !parts.has_stepped,
          "call Update or SkipUpdate, and then BetweenSteps, before the next ForwardBackward");
  Require(Step() < GetConfig().steps, "the run has made all its `steps`; end the loop there");
  co_await parts.supervisor.RetryUntil([&] { return parts.run.iteration.HasGradientsOf(Step()); },
                                       [&] { return parts.supervisor.Steps().ComputeNewStep(); });
  parts.has_gradients = true;
  co_return parts.run.iteration.RecordedGradients().value();
}

void Swarm::Update(const StepOptions& options) {
  for (const auto& [name, value] :
       {std::pair("learning rate", options.learning_rate), {"clip", options.clip}}) {
    if (!std::isfinite(value) || value < 0)
      throw std::logic_error(
          std::format("the {} of step {} is {}, and must be finite, and 0 or more", name, Step() + 1, value));
  }
  parts_->Decide({options.learning_rate, options.clip});
}

void Swarm::SkipUpdate() { parts_->Decide({.skip = true}); }

bool Swarm::EvaluationDue() const {
  return parts_->run.Split().batches > 0 && Validation::Configured(GetConfig(), Step());
}

bool Swarm::CheckpointDue() const {
  return parts_->run.schedule.Configured(GetConfig().checkpoint, Step(), parts_->run.Now());
}

Task<double> Swarm::Evaluate() {
  Run& run = parts_->run;
  Require(run.Split().batches > 0,
          "Evaluate needs held-out data; call it only if EvaluationDue, or set data.validation_fraction");
  if (const std::optional<double> recorded = run.iteration.RecordedValidationLoss()) co_return *recorded;
  // That is past Step() only if the loop repeats an iteration, and did not evaluate here before.
  const std::int64_t step = run.weights.FurthestStep();
  run.validation.Ask(step);
  co_await parts_->supervisor.RetryUntil([&] { return run.validation.LossAt(step).has_value(); },
                                         [&] { return parts_->supervisor.Steps().Validate(); });
  run.iteration.RecordValidationLoss(run.validation.LossAt(step).value());
  co_return run.iteration.RecordedValidationLoss().value();
}

void Swarm::Checkpoint() {
  if (Step() > parts_->run.StoredStep() && !parts_->run.rollback.UnderWay()) parts_->run.schedule.Owe(Step());
}

Task<> Swarm::Save() {
  co_await parts_->supervisor.RetryUntil([&] { return parts_->run.StoredStep() >= Step(); },
                                         [&] { return parts_->supervisor.Steps().Save(); });
}

Task<> Swarm::BetweenSteps() {
  Parts& parts = *parts_;
  Run& run = parts.run;
  Require(!parts.has_gradients, "call Update or SkipUpdate before BetweenSteps");
  // An iteration that is being repeated may have a call of this before its step.
  if (Step() == run.weights.FurthestStep() && !run.iteration.HasGradientsOf(Step())) {
    run.iteration.Begin(parts.EncodeState());
    parts.has_stepped = false;
  }
  run.canceled = run.canceled || run.context.Canceled();
  // This is also the best moment to continue as new, because nothing has to be repeated.
  bool needs_a_step = false;
  const auto nothing_asked = [&] {
    return needs_a_step ||
           !(run.Stopping() || run.pause.Halted() || run.rollback.Asked() || run.HistoryIsLong());
  };
  if (nothing_asked() && !run.restart_loop) co_return;
  co_await parts.supervisor.RetryUntil(nothing_asked, [&] { return Raise(&needs_a_step); });
}

Task<Progress> Swarm::Finish() {
  Parts& parts = *parts_;
  Run& run = parts.run;
  // A loop that repeats an iteration may stop before the step that it made the first time.
  if (Step() < run.weights.FurthestStep()) run.iteration.Advance();
  run.finishing = true;
  run.validation.Ask(Step());
  co_await parts.supervisor.RetryUntil(
      [&] {
        return parts.supervisor.Finished() && (!run.log.HasUnloggedSteps() || run.canceled) &&
               !run.rollback.Asked();
      },
      [&] { return parts.supervisor.Steps().Save(); });
  co_await parts.supervisor.Complete();
  co_return run.GetProgress();
}

void Swarm::ReadState(const std::function<void(const Payload&)>& decode) const {
  const std::string& state = parts_->run.iteration.LoopState();
  if (state.empty()) return;
  // The first value may have been typed by a person, so a name that the state does not have is refused.
  try {
    decode({.data = state, .handwritten = parts_->is_new});
  } catch (const DecodeError& error) {
    if (!parts_->is_new) throw;
    throw ApplicationError(
        {.type = "InvalidState",
         .message = std::format("--loop-state is not a state of this loop: {}", error.what()),
         .non_retryable = true});
  }
}

void Swarm::OnSaveState(std::function<Payload()> save) {
  Require(!parts_->save_state, "call Keep once, with one type that holds all the loop's state");
  parts_->save_state = std::move(save);
}

}  // namespace swarmflow::training
