#include "activities/stage_host.h"

#include "activities/failures.h"

namespace swarmflow::training {
namespace {

// A run that was terminated, or that moved elsewhere, never says so. One that was only away this long
// goes back to its checkpoint.
constexpr std::chrono::minutes kIdleLimit{30};

// The runner encodes its own results, so that it can treat all its jobs alike.
template <class R, class Input>
Activity<Payload(Input)> Untyped(Activity<R(Input)> activity) {
  return {activity.name};
}

}  // namespace

StageHost::StageHost(Address& listen, const Credentials& credentials, const Roots& roots)
    : roots_(roots),
      transport_(MakeGrpcTransport(listen, credentials,
                                   [this](Parcel parcel) {
                                     const auto runner = Find(parcel.header.training_id(), /*create=*/false);
                                     return runner ? runner->Receive(std::move(parcel))
                                                   : "it holds none of the run's layers";
                                   })),
      janitor_([this](const std::stop_token& stop) { DropIdleRunners(stop); }) {}

// The runners use the transport, and the transport finds runners.
StageHost::~StageHost() {
  Runners last;
  const std::scoped_lock lock(mutex_);
  last.swap(runners_);
}

void StageHost::Serve(Worker& worker) {
  using Attempt = StageRunner::Attempt;
  using Kind = StageRunner::Kind;
  worker.RegisterAsync(Untyped(kLoad), [this](Attempt attempt, const v1::LoadInput& input) {
    Admit(input.key(), StageRunner::kLoadKey, input, std::move(attempt));
  });
  for (const Kind kind : {Kind::kForward, Kind::kBackward}) {
    const auto activity = kind == Kind::kForward ? kForward : kBackward;
    worker.RegisterAsync(Untyped(activity), [this, kind](Attempt attempt, const v1::PassInput& input) {
      Admit(input.key(), {input.step(), kind, input.microbatch()}, {}, std::move(attempt));
    });
  }
  worker.RegisterAsync(Untyped(kSummarize), [this](Attempt attempt, const v1::SummarizeInput& input) {
    Admit(input.key(), {input.step(), Kind::kSummarize}, {}, std::move(attempt));
  });
  worker.RegisterAsync(Untyped(kUpdate), [this](Attempt attempt, const v1::UpdateInput& input) {
    Admit(input.key(), {input.decision().step(), Kind::kUpdate}, input, std::move(attempt));
  });
  worker.RegisterAsync(Untyped(kEvaluate), [this](Attempt attempt, const v1::EvaluateInput& input) {
    Admit(input.key(), {input.step(), Kind::kEvaluate, input.first_batch()}, input, std::move(attempt));
  });
  worker.RegisterAsync(Untyped(kSave), [this](Attempt attempt, const v1::SaveInput& input) {
    Admit(input.key(), {input.step(), Kind::kSave}, input, std::move(attempt));
  });
  worker.Register(kRelease, [this](ActivityContext& /*context*/, const v1::StageKey& key) {
    Runners::node_type released;  // Destroyed after the lock is released.
    const std::scoped_lock lock(mutex_);
    released = runners_.extract(key.training_id());
  });
}

std::shared_ptr<StageRunner> StageHost::Find(const std::string& training_id, bool create) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = runners_.find(training_id); found != runners_.end()) return found->second;
  if (!create) return nullptr;
  return runners_[training_id] = std::make_shared<StageRunner>(*transport_, roots_);
}

void StageHost::Admit(const v1::StageKey& stage, StageRunner::JobKey key, StageRunner::Request request,
                      StageRunner::Attempt attempt) {
  const std::shared_ptr<StageRunner> runner = Find(stage.training_id(), key.kind == StageRunner::Kind::kLoad);
  if (!runner) throw StageFailure(kNotHeld, "it holds none of the run's layers");
  runner->Admit(stage.placement(), key, std::move(request), std::move(attempt));
}

void StageHost::DropIdleRunners(const std::stop_token& stop) {
  std::condition_variable_any never;
  while (!stop.stop_requested()) {
    Runners dropped;  // Destroyed after the lock is released.
    std::unique_lock lock(mutex_);
    never.wait_for(lock, stop, std::chrono::minutes(1), [] { return false; });
    for (auto next = runners_.begin(); next != runners_.end();) {
      const auto runner = next++;
      if (runner->second->IdleFor(kIdleLimit)) dropped.insert(runners_.extract(runner));
    }
  }
}

}  // namespace swarmflow::training
