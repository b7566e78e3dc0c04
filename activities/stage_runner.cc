#include "activities/stage_runner.h"

#include "activities/failures.h"
#include "activities/fault_point.h"
#include "common/log.h"
#include "common/metrics.h"
#include "workflows/model_shape.h"

namespace swarmflow::training {
namespace {

using Kind = StageRunner::Kind;

constexpr std::chrono::milliseconds kCancellationCheck{100};
// The workflow sends a step's worth at most; this stops anything else from filling memory.
constexpr std::size_t kMaxWaitingParcels = 10'000;

const Counter kIdleSeconds("swarmflow_stage_idle_seconds_total",
                           "Time for which a loaded stage had nothing to compute");
const Counter kBusySeconds("swarmflow_stage_busy_seconds_total", "Time for which a stage computed");

std::exception_ptr StaleError(std::uint32_t asked, std::uint32_t current) {
  return std::make_exception_ptr(
      asked < current ? StageFailure("StalePlacement",
                                     std::format("placement {} has been replaced by {}", asked, current))
                      : StageFailure(kNotHeld, std::format("it has not loaded placement {}", asked)));
}

Kind KindOf(v1::ParcelHeader::Kind kind) {
  if (kind == v1::ParcelHeader::FORWARD) return Kind::kForward;
  return kind == v1::ParcelHeader::BACKWARD ? Kind::kBackward : Kind::kEvaluate;
}

v1::ParcelHeader::Kind ParcelKindOf(Kind kind) {
  if (kind == Kind::kForward) return v1::ParcelHeader::FORWARD;
  return kind == Kind::kBackward ? v1::ParcelHeader::BACKWARD : v1::ParcelHeader::EVALUATE;
}

}  // namespace

StageRunner::StageRunner(Transport& transport, const Roots& roots)
    : transport_(transport), roots_(roots), thread_([this] { Run(); }) {}

StageRunner::~StageRunner() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  wake_.notify_one();
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): try_emplace moves from it.
void StageRunner::Admit(std::uint32_t placement, JobKey key, Request request, Attempt attempt) {
  const std::scoped_lock lock(mutex_);
  busy_at_ = std::chrono::steady_clock::now();
  if (key.kind == Kind::kLoad && placement > placement_) {
    Abandon(StaleError(placement_, placement));
    placement_ = placement;
    abandoned_ = nullptr;
  }
  if (placement != placement_ || abandoned_) {
    attempt.Fail(placement != placement_ ? StaleError(placement, placement_) : abandoned_);
    return;
  }
  if (position_ && key.kind != Kind::kLoad && key.step < position_->version && !jobs_.contains(key)) {
    attempt.Fail(std::make_exception_ptr(
        StageFailure("StaleStep", std::format("step {} has been retired", key.step))));
    return;
  }
  Job& job = jobs_.try_emplace(key, std::move(request)).first->second;
  job.attempts.push_back(std::move(attempt));
  CompleteIfDone(job);
  wake_.notify_one();
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): try_emplace moves from it.
std::string StageRunner::Receive(Parcel parcel) {
  const v1::ParcelHeader& header = parcel.header;
  const std::scoped_lock lock(mutex_);
  if (header.placement() != placement_ || !position_)
    return std::format("it is not running placement {}", header.placement());
  if (parcels_.size() >= kMaxWaitingParcels) return "too many tensors wait there";
  // A repeat of one that has been used lies here until its step is retired.
  if (header.step() >= position_->version) {
    parcels_.try_emplace({header.step(), KindOf(header.kind()), header.index()}, std::move(parcel.tensors));
  }
  wake_.notify_one();
  return "";
}

bool StageRunner::IdleFor(std::chrono::seconds time) {
  const std::scoped_lock lock(mutex_);
  const bool waiting =
      std::ranges::any_of(jobs_, [](const auto& entry) { return !entry.second.attempts.empty(); });
  return !waiting && std::chrono::steady_clock::now() - busy_at_ >= time;
}

void StageRunner::Run() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    const std::optional<Work> work = NextWork();
    const Stopwatch watch;
    if (!work) {
      if (wake_.wait_for(lock, kCancellationCheck) == std::cv_status::timeout) AbandonIfCanceled();
      if (position_) kIdleSeconds.Add({}, watch.Seconds());
      continue;
    }
    lock.unlock();
    Outcome outcome;
    std::exception_ptr error;
    try {
      outcome = Compute(*work);
    } catch (const std::exception& thrown) {
      Log().warn("a stage failed: {}", thrown.what());
      error = ClassifyCurrentError();
    }
    kBusySeconds.Add({}, watch.Seconds());
    lock.lock();
    busy_at_ = std::chrono::steady_clock::now();
    if (work->placement != placement_ || abandoned_) continue;
    if (error) {
      Abandon(error);
    } else {
      Record(*work, std::move(outcome));
    }
  }
}

std::optional<StageRunner::Work> StageRunner::NextWork() {
  if (!position_) return TakeIfReady(kLoadKey, 0, false);
  const Position& at = *position_;
  std::optional<Work> work;
  const auto consider = [&](bool allowed, Kind kind, std::uint32_t index, bool needs_parcel) {
    if (!work && allowed) work = TakeIfReady({at.version, kind, index}, index, needs_parcel);
  };
  consider(at.backward < at.forward, Kind::kBackward, at.backward, !at.last);
  consider(at.forward < at.microbatches && at.forward - at.backward < at.window, Kind::kForward, at.forward,
           !at.first);
  consider(at.backward == at.microbatches, Kind::kSummarize, 0, false);
  consider(true, Kind::kSave, 0, false);
  for (auto job = jobs_.lower_bound({at.version, Kind::kEvaluate});
       !work && job != jobs_.end() && job->first.step == at.version; ++job) {
    work = TakeIfReady(job->first, job->first.index + job->second.batches_done, !at.first);
  }
  consider(at.backward == at.microbatches, Kind::kUpdate, 0, false);
  return work;
}

std::optional<StageRunner::Work> StageRunner::TakeIfReady(const JobKey& key, std::uint32_t index,
                                                          bool needs_parcel) {
  const auto job = jobs_.find(key);
  if (job == jobs_.end() || job->second.computed) return std::nullopt;
  auto parcel = parcels_.extract({key.step, key.kind, index});
  if (needs_parcel && !parcel) return std::nullopt;
  return Work{placement_, key, index, job->second.request, parcel ? std::move(parcel.mapped()) : Packed()};
}

StageRunner::Outcome StageRunner::Compute(const Work& work) {
  switch (work.key.kind) {
    case Kind::kLoad: Load(std::get<v1::LoadInput>(work.request)); return {};
    case Kind::kUpdate: stage_->Update(std::get<v1::UpdateInput>(work.request).decision()); return {};
    case Kind::kForward: return {.output = stage_->Forward(work.index, work.input)};
    case Kind::kBackward:
      FaultPoint("backward", work.key.step);
      return {.output = stage_->Backward(work.input)};
    case Kind::kSummarize: return {.result = Encode(stage_->Summarize())};
    case Kind::kSave: return {.result = Encode(stage_->Save(std::get<v1::SaveInput>(work.request).folder()))};
    case Kind::kEvaluate: break;
  }
  Stage::Evaluation evaluation = stage_->Evaluate(work.index, work.input);
  return {.output = std::move(evaluation.output),
          .loss_sum = next_ ? std::nullopt : std::optional(evaluation.loss_sum)};
}

void StageRunner::Load(const v1::LoadInput& load) {
  training_id_ = load.key().training_id();
  previous_ = load.previous_address().empty() ? nullptr : transport_.Connect(load.previous_address());
  next_ = load.next_address().empty() ? nullptr : transport_.Connect(load.next_address());
  if (!load.has_keep_after()) {
    stage_.reset();  // First, so that two copies never need room at once.
    stage_ = std::make_unique<HeldStage>(load, roots_);
  } else if (stage_) {
    stage_->Keep(load);
  } else {
    throw StageFailure(kNotHeld, "it holds none of the run's layers");
  }
  const bool has_head = std::cmp_equal(load.end_layer(), LayerCount(stage_->GetConfig().model));
  if ((load.first_layer() == 0) != !previous_ || has_head != !next_) {
    throw std::invalid_argument("a stage must have a neighbour on each side that is not an end of the model");
  }
  Log().info("run {}: holding layers {} to {} at step {}, in placement {}", load.run().workflow_id(),
             load.first_layer(), load.end_layer() - 1, stage_->Version(), load.key().placement());
}

void StageRunner::Record(const Work& work, Outcome outcome) {
  Job& job = jobs_.at(work.key);
  job.computed = true;
  job.result = std::move(outcome.result);
  if (const auto* load = std::get_if<v1::LoadInput>(&work.request)) {
    position_ = {.version = stage_->Version(),
                 .microbatches = static_cast<std::uint32_t>(stage_->GetConfig().batch.microbatches),
                 .window = std::max(load->window(), 1U),
                 .first = !previous_,
                 .last = !next_};
  }
  Position& at = position_.value();
  if (work.key.kind == Kind::kForward) ++at.forward;
  if (work.key.kind == Kind::kBackward) ++at.backward;
  if (const auto* evaluate = std::get_if<v1::EvaluateInput>(&work.request)) {
    if (outcome.loss_sum) job.evaluation.add_loss_sums(*outcome.loss_sum);
    job.computed = evaluate->first_batch() + ++job.batches_done >= evaluate->end_batch();
    job.result = Encode(job.evaluation);
  }
  if (!outcome.output.empty()) {
    ++job.unsent;
    SendOn(work, std::move(outcome.output));
  }
  CompleteIfDone(job);

  if (work.key.kind != Kind::kUpdate) return;
  // The step that has just ended stays, for repeats. Those before it are retired.
  jobs_.erase(jobs_.upper_bound(kLoadKey), jobs_.lower_bound({.step = at.version}));
  parcels_.erase(parcels_.begin(), parcels_.lower_bound({.step = ++at.version}));
  at.forward = at.backward = 0;
}

// A pass is complete only when its output has been taken, so a broken link fails a pass instead of
// leaving the next one waiting.
void StageRunner::SendOn(const Work& work, Packed output) {
  Peer* peer = (work.key.kind == Kind::kBackward ? previous_ : next_).get();
  Parcel parcel{.tensors = std::move(output)};
  parcel.header.set_training_id(training_id_);
  parcel.header.set_placement(work.placement);
  parcel.header.set_step(work.key.step);
  parcel.header.set_kind(ParcelKindOf(work.key.kind));
  parcel.header.set_index(work.index);
  peer->Send(std::move(parcel), [this, placement = work.placement, key = work.key](const std::string& error) {
    const std::scoped_lock lock(mutex_);
    const auto job = jobs_.find(key);
    if (placement != placement_ || job == jobs_.end()) return;
    if (error.empty()) {
      --job->second.unsent;
      CompleteIfDone(job->second);
    } else {
      Abandon(std::make_exception_ptr(StageFailure("Transfer", error)));
    }
  });
}

void StageRunner::CompleteIfDone(Job& job) {
  if (!job.computed || job.unsent > 0) return;
  for (const Attempt& attempt : std::exchange(job.attempts, {})) attempt.Complete(job.result);
}

// The weights and a complete gradient stay, for the next placement to keep.
void StageRunner::Abandon(const std::exception_ptr& error) {
  abandoned_ = error;
  for (const auto& [key, job] : std::exchange(jobs_, {})) {
    for (const Attempt& attempt : job.attempts) attempt.Fail(error);
  }
  parcels_.clear();
  position_.reset();
}

void StageRunner::AbandonIfCanceled() {
  const auto canceled = [](const auto& entry) {
    return std::ranges::any_of(entry.second.attempts,
                               [](const Attempt& attempt) { return attempt.StopToken().stop_requested(); });
  };
  if (std::ranges::any_of(jobs_, canceled)) Abandon(std::make_exception_ptr(CanceledError()));
}

}  // namespace swarmflow::training
