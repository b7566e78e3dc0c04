#include "activities/stage/stage_runner.h"

#include <thread>

#include "activities/stage/failures.h"
#include "activities/stage/fault_point.h"
#include "common/log.h"
#include "training_sdk/model_layout.h"

namespace swarmflow::training {
namespace {

using Header = v1::TensorHeader;
using Kind = StageRunner::Kind;

constexpr std::chrono::milliseconds kCancellationCheck{100};
// The workflow sends a step's worth at most; this stops anything else from filling memory.
constexpr std::size_t kMaxWaitingMessages = 10'000;
constexpr int kMaxNotedPasses = 128;

const Counter kIdleSeconds("swarmflow_stage_idle_seconds_total",
                           "Time for which a stage's threads had nothing to compute");
const Counter kBusySeconds("swarmflow_stage_busy_seconds_total", "Time for which a stage's threads computed");

std::string Subject(const StageRunner::JobKey& key, bool of_tensor) {
  const std::string pass = std::format("step {}, microbatch {}", key.step + 1, key.index);
  switch (key.kind) {
    case Kind::kForward: return (of_tensor ? "the activations of " : "the forward pass of ") + pass;
    case Kind::kBackward: return (of_tensor ? "the gradient of " : "the backward pass of ") + pass;
    case Kind::kSummarize: return std::format("the summed gradient of step {}", key.step + 1);
    case Kind::kUpdate: return std::format("the update of step {}", key.step + 1);
    case Kind::kEvaluate: break;
  }
  return std::format("a validation batch of step {}", key.step);
}

}  // namespace

StageRunner::StageRunner(const v1::LoadInput& load, const Config& config, const Backend& backend,
                         std::unique_ptr<StageWork> work, Transport& transport)
    : load_(load),
      config_(config),
      backend_(backend),
      first_microbatch_(static_cast<std::uint32_t>(LaneStart(config.batch, load.first_lane()))),
      end_microbatch_(static_cast<std::uint32_t>(LaneStart(config.batch, load.end_lane()))),
      work_(std::move(work)) {
  BeginStep(load.weights().version());
  std::set<std::string> addresses = {load.previous_address(), load.next_address(), load.head_address()};
  addresses.insert_range(load.embedding_addresses());
  for (const v1::Holder& replica : load.replicas()) addresses.insert(replica.address());
  addresses.erase("");
  for (const std::string& address : addresses) peers_[address] = transport.Connect(address);
}

void StageRunner::Start(const std::shared_ptr<StageRunner>& runner, int threads) {
  for (int i = 0; i < threads; ++i) std::thread([runner] { runner->Run(); }).detach();
}

void StageRunner::Admit(JobKey key, const Request& request, Attempt attempt) {
  const std::scoped_lock lock(mutex_);
  if (abandoned_) {
    attempt.Fail(abandoned_);
    return;
  }
  if (key.step < version_ && !jobs_.contains(key))
    throw StageFailure("StaleStep", std::format("step {} has been retired", key.step));
  const auto [entry, is_new] = jobs_.try_emplace(key, request);
  Job& job = entry->second;
  if (Defers(key) || (key.kind == Kind::kSummarize && work_->Exchanges())) job.turns = 2;
  if (const auto* evaluate = std::get_if<v1::EvaluateInput>(&request); is_new && evaluate != nullptr)
    job.turns = std::max(evaluate->end_batch(), key.index) - key.index;
  job.attempts.push_back(std::move(attempt));
  CompleteIfDone(job);
  wake_.notify_one();
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): try_emplace moves from it.
std::string StageRunner::Receive(TensorMessage message) {
  const Header& header = message.header;
  const std::scoped_lock lock(mutex_);
  if (header.placement() != load_.key().placement())
    return std::format("it is not running placement {}", header.placement());
  if (messages_.size() >= kMaxWaitingMessages) return "too many tensors wait there";
  // Whatever ended the placement here is being reported, and a refusal would only hide it. A repeat of a
  // message that has been used lies here until its step is retired.
  if (!abandoned_ && header.step() >= version_) {
    const MessageKey key{header.step(), header.kind(), header.index(), header.first_lane()};
    messages_.try_emplace(key, std::move(message));
  }
  wake_.notify_one();
  return "";
}

void StageRunner::Run() {
  backend_.PrepareThread(config_);
  std::unique_lock lock(mutex_);
  while (!abandoned_) {
    std::optional<Turn> turn = NextTurn();
    const Stopwatch watch;
    if (!turn) {
      if (wake_.wait_for(lock, kCancellationCheck) == std::cv_status::timeout) AbandonIfCanceled();
      kIdleSeconds.Add({}, watch.Seconds());
      continue;
    }
    const auto busy = busy_.insert(busy_.end(), {v1::Inspection::COMPUTING, turn->key});
    wake_.notify_one();  // There may be more.
    lock.unlock();
    try {
      Outcome outcome = Compute(*turn);
      kBusySeconds.Add({}, watch.Seconds());
      lock.lock();
      if (!abandoned_) Record(*turn, std::move(outcome), watch.Seconds());
    } catch (const std::exception& thrown) {
      if (!lock) lock.lock();
      if (!abandoned_) Log().warn("a stage failed: {}", thrown.what());
      AbandonLocked(ClassifyCurrentError(backend_));
    }
    busy_.erase(busy);
  }
}

std::optional<StageRunner::Turn> StageRunner::NextTurn() {
  for (const std::uint32_t microbatch : awaiting_backward_) {
    if (auto turn = TakeIfReady(Kind::kBackward, microbatch)) {
      awaiting_backward_.erase(turn->key.index);
      return turn;
    }
  }
  // Forward passes go in order, or two stages could fill their windows with different microbatches.
  if (next_forward_ < end_microbatch_ &&
      next_forward_ - first_microbatch_ - gone_backward_ < std::max(load_.window(), 1U)) {
    if (auto turn = TakeIfReady(Kind::kForward, next_forward_)) {
      ++next_forward_;
      return turn;
    }
  }
  for (auto job = jobs_.lower_bound({version_, Kind::kEvaluate});
       job != jobs_.end() && job->first.step == version_; ++job) {
    if (auto turn = TakeIfReady(Kind::kEvaluate, job->first.index)) return turn;
  }
  if (!deferred_.empty()) return TakeIfReady(Kind::kBackward, deferred_.extract(deferred_.begin()).value());
  if (first_microbatch_ + summed_ < end_microbatch_) return std::nullopt;
  return TakeIfReady(summarized_ ? Kind::kUpdate : Kind::kSummarize, 0);
}

std::optional<StageRunner::Turn> StageRunner::TakeIfReady(Kind kind, std::uint32_t index) {
  const auto found = jobs_.find({version_, kind, index});
  if (found == jobs_.end()) return std::nullopt;
  Job& job = found->second;
  if (job.begun == job.turns || (kind == Kind::kSummarize && job.begun > job.ended)) return std::nullopt;
  if (work_->Borrows() && !tied_weight_ && (kind == Kind::kForward || kind == Kind::kEvaluate)) {
    const auto weight = messages_.extract({version_, Header::TIED_WEIGHT, 0, 0});
    if (!weight) return std::nullopt;
    tied_weight_ = std::make_shared<TensorMessage>(std::move(weight.mapped()));
  }
  const auto inputs = InputsIfHere(found->first, job);
  if (!inputs) return std::nullopt;
  Turn turn{found->first, job.begun++, job.request, {}, tied_weight_};
  for (const MessageKey& key : *inputs) turn.inputs.push_back(std::move(messages_.extract(key).mapped()));
  return turn;
}

std::optional<std::vector<StageRunner::MessageKey>> StageRunner::InputsIfHere(const JobKey& key,
                                                                              const Job& job) const {
  std::vector<MessageKey> inputs;
  if (key.kind == Kind::kUpdate || (key.kind == Kind::kSummarize && job.begun == 0)) return inputs;
  if (key.kind == Kind::kBackward && job.begun > 0) return inputs;
  if (key.kind == Kind::kSummarize) {
    std::int64_t missing = work_->LanesToReceive();
    for (const auto& [message_key, message] : messages_) {
      if (message.header.step() != key.step || message.header.kind() != Header::GRADIENT) continue;
      missing -= message.header.end_lane() - message.header.first_lane();
      inputs.push_back(message_key);
    }
    return missing > 0 ? std::nullopt : std::optional(inputs);
  }
  if ((key.kind == Kind::kBackward ? load_.next_address() : load_.previous_address()).empty()) return inputs;
  const Header::Kind kind = key.kind == Kind::kForward    ? Header::FORWARD
                            : key.kind == Kind::kBackward ? Header::BACKWARD
                                                          : Header::EVALUATE;
  inputs.emplace_back(key.step, kind, key.index + job.begun, 0);
  return messages_.contains(inputs.back()) ? std::optional(inputs) : std::nullopt;
}

StageRunner::Outcome StageRunner::Compute(Turn& turn) {
  static const Packed nothing;
  const Packed& input = turn.inputs.empty() ? nothing : turn.inputs.front().tensors;
  if (turn.tied_weight) work_->Borrow(*turn.tied_weight);
  switch (turn.key.kind) {
    case Kind::kForward: return {work_->Forward(std::get<v1::PassInput>(turn.request), input)};
    case Kind::kBackward:
      if (turn.number == 0)
        return {work_->Backward(std::get<v1::PassInput>(turn.request), input, Defers(turn.key))};
      work_->CompleteBackward(turn.key.index);
      return {};
    case Kind::kSummarize:
      if (turn.number == 0 && work_->Exchanges()) return {work_->Share(turn.key.step)};
      return {.summary =
                  work_->Summarize(std::get<v1::SummarizeInput>(turn.request), std::move(turn.inputs))};
    case Kind::kUpdate: return {work_->Update(std::get<v1::UpdateInput>(turn.request).decision())};
    case Kind::kEvaluate: break;
  }
  auto [outbox, loss_sum] = work_->Evaluate(turn.key.step, turn.key.index + turn.number, input);
  return {.outbox = std::move(outbox), .loss_sum = loss_sum};
}

void StageRunner::Record(const Turn& turn, Outcome outcome, double seconds) {
  since_progress_ = {};
  Job& job = jobs_.at(turn.key);
  ++job.ended;
  if (turn.key.kind == Kind::kForward) awaiting_backward_.insert(turn.key.index);
  if (turn.key.kind == Kind::kBackward) {
    if (turn.number == 0) ++gone_backward_;
    if (job.ended == job.turns) ++summed_;
    if (job.ended < job.turns) deferred_.insert(turn.key.index);
  }
  // A GPU may still be at work on the passes when the summary waits for it.
  if (turn.key.kind <= Kind::kSummarize) timing_.set_busy_seconds(timing_.busy_seconds() + seconds);
  if (turn.key.kind <= Kind::kBackward) NotePass(turn.key, seconds);
  if (outcome.summary) {
    summarized_ = true;
    timing_.set_busy_seconds(timing_.busy_seconds() + outcome.summary->busy_seconds());
    outcome.summary->MergeFrom(timing_);
    job.result = Encode(*outcome.summary);
  }
  if (outcome.loss_sum) {
    while (std::cmp_less(job.evaluation.loss_sums_size(), job.turns)) job.evaluation.add_loss_sums(0);
    job.evaluation.set_loss_sums(static_cast<int>(turn.number), *outcome.loss_sum);
  }
  if (turn.key.kind == Kind::kEvaluate) job.result = Encode(job.evaluation);
  job.unsent += static_cast<int>(outcome.outbox.size());
  for (StageWork::Outgoing& outgoing : outcome.outbox) Send(turn.key, std::move(outgoing));
  CompleteIfDone(job);
  if (turn.key.kind == Kind::kUpdate) BeginStep(version_ + 1);
}

void StageRunner::BeginStep(std::int64_t version) {
  // The step that has just ended stays, for repeats. Those before it are retired.
  jobs_.erase(jobs_.begin(), jobs_.lower_bound({.step = version - 1}));
  messages_.erase(messages_.begin(), messages_.lower_bound({version, 0, 0, 0}));
  version_ = version;
  next_forward_ = first_microbatch_;
  gone_backward_ = 0;
  summed_ = 0;
  summarized_ = false;
  tied_weight_.reset();
  timing_.Clear();
}

void StageRunner::NotePass(const JobKey& key, double seconds) {
  if (timing_.passes_size() == kMaxNotedPasses) return;
  const std::int64_t end = std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1);
  const std::int64_t start = end - std::llround(1e6 * seconds);
  if (timing_.passes().empty()) timing_.set_began_time_us(start);
  v1::StepSummary::Pass& pass = *timing_.add_passes();
  pass.set_microbatch(key.index);
  pass.set_backward(key.kind == Kind::kBackward);
  pass.set_start_us(start - timing_.began_time_us());
  pass.set_end_us(end - timing_.began_time_us());
}

// A job is complete only when its output has been taken, so a broken link fails a job instead of leaving
// another one waiting.
void StageRunner::Send(const JobKey& key, StageWork::Outgoing outgoing) {
  Header& header = outgoing.message.header;
  header.set_training_id(load_.key().training_id());
  header.set_placement(load_.key().placement());
  const auto busy = busy_.insert(busy_.end(), {v1::Inspection::SENDING, key, outgoing.address});
  peers_.at(outgoing.address)->Send(std::move(outgoing.message), [this, busy](const std::string& error) {
    if (busy->key.kind == Kind::kSummarize) FaultPoint("exchange", busy->key.step);
    const std::scoped_lock lock(mutex_);
    if (!error.empty()) AbandonLocked(std::make_exception_ptr(TransferFailure(busy->peer, error)));
    if (const auto job = jobs_.find(busy->key); job != jobs_.end()) {
      --job->second.unsent;
      CompleteIfDone(job->second);
    }
    busy_.erase(busy);
  });
}

void StageRunner::CompleteIfDone(Job& job) {
  if (job.ended < job.turns || job.unsent > 0) return;
  for (const Attempt& attempt : std::exchange(job.attempts, {})) attempt.Complete(job.result);
}

void StageRunner::Abandon(const std::exception_ptr& error) {
  const std::scoped_lock lock(mutex_);
  AbandonLocked(error);
}

void StageRunner::AbandonLocked(const std::exception_ptr& error) {
  if (abandoned_) return;
  abandoned_ = error;
  for (const auto& [key, job] : std::exchange(jobs_, {})) {
    for (const Attempt& attempt : job.attempts) attempt.Fail(error);
  }
  messages_.clear();
  wake_.notify_all();
}

void StageRunner::AbandonIfCanceled() {
  const auto canceled = [](const auto& entry) {
    return std::ranges::any_of(entry.second.attempts,
                               [](const Attempt& attempt) { return attempt.StopToken().stop_requested(); });
  };
  if (std::ranges::any_of(jobs_, canceled)) AbandonLocked(std::make_exception_ptr(CanceledError()));
}

v1::Inspection StageRunner::Inspect() {
  const std::scoped_lock lock(mutex_);
  v1::Inspection found;
  const auto note = [&](const Busy& busy) {
    if (busy.state <= found.state()) return;  // The oldest of each kind comes first.
    found.set_state(busy.state);
    found.set_subject(Subject(busy.key, busy.state != v1::Inspection::COMPUTING));
    found.set_peer(busy.peer);
    found.set_seconds(busy.watch.Seconds());
  };
  const auto await = [&](Kind kind, std::uint32_t index, const std::string& peer) {
    if (jobs_.contains({version_, kind, index}))
      note({v1::Inspection::RECEIVING, {version_, kind, index}, peer, since_progress_});
  };
  std::ranges::for_each(busy_, note);
  if (!awaiting_backward_.empty()) await(Kind::kBackward, *awaiting_backward_.begin(), load_.next_address());
  if (next_forward_ < end_microbatch_) await(Kind::kForward, next_forward_, load_.previous_address());
  if (!summarized_) await(Kind::kSummarize, 0, "");
  return found;
}

}  // namespace swarmflow::training
