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

StageRunner::StageRunner(const v1::LoadInput& load, Config config, const Backend& backend,
                         std::unique_ptr<StageWork> work, Transport& transport)
    : load_(load), config_(std::move(config)), backend_(backend), work_(std::move(work)) {
  work_->Sums().SendWith([this](Outbox outbox) { SendSlices(std::move(outbox)); });
  BeginStep(load.weights().version());
  Connect(transport);
}

void StageRunner::Connect(Transport& transport) {
  std::set<std::string> addresses = {load_.previous_address(), load_.next_address(), load_.head_address()};
  addresses.insert_range(load_.embedding_addresses());
  for (const v1::Holder& replica : load_.replicas()) addresses.insert(replica.address());
  addresses.erase("");
  for (const std::string& address : addresses) {
    peers_[address] = transport.Connect(address, [this, address](const std::string& error) {
      const std::scoped_lock lock(mutex_);
      OnLinkFailed(address, error);
    });
  }
}

bool StageRunner::Defers(const JobKey& key, const Request& request) const {
  if (key.kind != Kind::kBackward) return false;
  if (!std::get<v1::PassInput>(request).has_share())
    return key.index + load_.deferrals() >= LaneStart(config_.batch, load_.end_lane());
  return std::ranges::contains(microbatches_ | std::views::reverse | std::views::take(load_.deferrals()),
                               key.index);
}

void StageRunner::AdoptShare(const JobKey& key, const Request& request) {
  const v1::LaneShare* share = std::visit(
      [](const auto& input) -> const v1::LaneShare* {
        if constexpr (requires { input.share(); }) return input.has_share() ? &input.share() : nullptr;
        return nullptr;
      },
      request);
  if (share == nullptr || has_share_) return;
  const auto& lanes = share->remaining();
  if (key.step != load_.weights().version() || !std::ranges::is_sorted(lanes) ||
      (!lanes.empty() && *lanes.rbegin() >= LaneCount(config_.batch)))
    throw std::invalid_argument("those are not lanes of the placement's first step");
  work_->Resume(*share);
  has_share_ = true;
  SetLanes({lanes.begin(), lanes.end()});
}

void StageRunner::SetLanes(std::vector<std::uint32_t> lanes) {
  lanes_ = std::move(lanes);
  microbatches_ = MicrobatchesOf(config_.batch, lanes_);
  allowed_ = halted_ ? 0 : microbatches_.size();
  work_->Sums().Begin(version_, lanes_);
}

std::size_t StageRunner::LanesBegun() const {
  return std::ranges::count_if(lanes_, [&](std::uint32_t lane) {
    return gone_forward_ > 0 && LaneStart(config_.batch, lane) <= microbatches_[gone_forward_ - 1];
  });
}

v1::HaltResult StageRunner::Halt(std::int64_t step) {
  const std::scoped_lock lock(mutex_);
  if (abandoned_) std::rethrow_exception(abandoned_);
  halted_ = true;
  v1::HaltResult result;
  if (step != version_) return result;
  result.set_lanes(static_cast<std::uint32_t>(LanesBegun()));
  allowed_ = MicrobatchesOf(config_.batch, lanes_ | std::views::take(result.lanes())).size();
  return result;
}

std::optional<FinishedLanes> StageRunner::TakeFinishedLanes() {
  std::unique_lock lock(mutex_);
  const std::size_t lanes = LanesBegun();
  if (in_doubt_ || std::ranges::contains(busy_, v1::Inspection::COMPUTING, &Busy::state) ||
      summed_ != MicrobatchesOf(config_.batch, lanes_ | std::views::take(lanes)).size())
    return std::nullopt;
  lock.unlock();
  return work_->Interrupt(lanes);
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
  AdoptShare(key, request);
  const auto [entry, is_new] = jobs_.try_emplace(key, request);
  Job& job = entry->second;
  if (Defers(key, request) || (key.kind == Kind::kSummarize && work_->Sums().Exchanges())) job.turns = 2;
  if (const auto* evaluate = std::get_if<v1::EvaluateInput>(&request); is_new && evaluate != nullptr)
    job.turns = std::max(evaluate->end_batch(), key.index) - key.index;
  job.attempts.push_back(std::move(attempt));
  CompleteIfDone(key);
  wake_.notify_one();
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): try_emplace moves from it.
std::string StageRunner::Receive(TensorMessage message) {
  const Header& header = message.header;
  std::unique_lock lock(mutex_);
  if (header.placement() != load_.key().placement())
    return std::format("it is not running placement {}", header.placement());
  if (messages_.size() >= kMaxWaitingMessages) return "too many tensors wait there";
  // Whatever ended the placement here is being reported, and a refusal would only hide it.
  if (abandoned_ || header.step() < version_) return "";
  if (header.kind() == Header::GRADIENT || header.kind() == Header::REDUCED) {
    // Slices are added on this thread, so that the exchange goes on while the stage's own threads compute.
    lock.unlock();
    try {
      work_->Sums().Receive(std::move(message));
    } catch (const std::invalid_argument& error) {
      return error.what();
    }
    lock.lock();
  } else {
    // A repeat of a message that has been used lies here until its step is retired.
    const MessageKey key{header.step(), header.kind(), header.index()};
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
      in_doubt_ = in_doubt_ || abandoned_;
      if (!abandoned_) Record(*turn, std::move(outcome), watch.Seconds());
    } catch (const std::exception& thrown) {
      if (!lock) lock.lock();
      in_doubt_ = true;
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
  if (gone_forward_ < allowed_ && gone_forward_ - gone_backward_ < std::max(load_.window(), 1U)) {
    if (auto turn = TakeIfReady(Kind::kForward, microbatches_[gone_forward_])) {
      ++gone_forward_;
      return turn;
    }
  }
  for (auto job = jobs_.lower_bound({version_, Kind::kEvaluate});
       job != jobs_.end() && job->first.step == version_; ++job) {
    if (auto turn = TakeIfReady(Kind::kEvaluate, job->first.index)) return turn;
  }
  if (!deferred_.empty()) return TakeIfReady(Kind::kBackward, deferred_.extract(deferred_.begin()).value());
  if (summed_ < microbatches_.size()) return std::nullopt;
  return TakeIfReady(summarized_ ? Kind::kUpdate : Kind::kSummarize, 0);
}

std::optional<StageRunner::Turn> StageRunner::TakeIfReady(Kind kind, std::uint32_t index) {
  const auto found = jobs_.find({version_, kind, index});
  if (found == jobs_.end()) return std::nullopt;
  Job& job = found->second;
  if (job.begun == job.turns) return std::nullopt;
  if (kind == Kind::kSummarize && job.begun > 0 && (job.begun > job.ended || !work_->Sums().Exchanged()))
    return std::nullopt;
  std::shared_ptr<const TensorMessage> tied_weight;
  if (work_->Borrows() && (kind == Kind::kForward || kind == Kind::kEvaluate)) {
    const std::uint32_t which = kind == Kind::kEvaluate ? work_->ValidatedTiedWeight() : 0;
    if (const auto weight = messages_.extract({version_, Header::TIED_WEIGHT, which}))
      tied_weights_.at(which) = std::make_shared<TensorMessage>(std::move(weight.mapped()));
    tied_weight = tied_weights_.at(which);
    if (!tied_weight) return std::nullopt;
  }
  const std::optional<MessageKey> input = InputOf(found->first, job);
  if (input && !messages_.contains(*input)) return std::nullopt;
  return Turn{found->first, job.begun++, job.request,
              input ? std::move(messages_.extract(*input).mapped().tensors) : Packed(), tied_weight};
}

std::optional<StageRunner::MessageKey> StageRunner::InputOf(const JobKey& key, const Job& job) const {
  if (key.kind == Kind::kBackward && job.begun == 0 && !load_.next_address().empty())
    return MessageKey{key.step, Header::BACKWARD, key.index};
  if ((key.kind == Kind::kForward || key.kind == Kind::kEvaluate) && !load_.previous_address().empty())
    return MessageKey{key.step, key.kind == Kind::kForward ? Header::FORWARD : Header::EVALUATE,
                      key.index + job.begun};
  return std::nullopt;
}

StageRunner::Outcome StageRunner::Compute(Turn& turn) {
  const Packed& input = turn.input;
  if (turn.tied_weight) work_->Borrow(*turn.tied_weight);
  switch (turn.key.kind) {
    case Kind::kForward: return {work_->Forward(std::get<v1::PassInput>(turn.request), input)};
    case Kind::kBackward:
      if (turn.number == 0)
        return {
            work_->Backward(std::get<v1::PassInput>(turn.request), input, Defers(turn.key, turn.request))};
      work_->CompleteBackward(turn.key.index);
      return {};
    case Kind::kSummarize:
      if (turn.number > 0 || !work_->Sums().Exchanges())
        return {.summary = work_->Summarize(std::get<v1::SummarizeInput>(turn.request))};
      work_->Share();
      return {};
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
  for (Outgoing& outgoing : outcome.outbox) Send(turn.key, std::move(outgoing));
  CompleteIfDone(turn.key);
  if (turn.key.kind == Kind::kUpdate) BeginStep(version_ + 1);
}

void StageRunner::BeginStep(std::int64_t version) {
  // The step that has just ended stays, for repeats. Those before it are retired.
  jobs_.erase(jobs_.begin(), jobs_.lower_bound({.step = version - 1}));
  messages_.erase(messages_.begin(), messages_.lower_bound({version, 0, 0}));
  version_ = version;
  SetLanes(std::views::iota(load_.first_lane(), load_.end_lane()) | std::ranges::to<std::vector>());
  gone_forward_ = 0;
  gone_backward_ = 0;
  summed_ = 0;
  summarized_ = false;
  tied_weights_ = {};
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
void StageRunner::Send(const JobKey& key, Outgoing outgoing) {
  Header& header = outgoing.message.header;
  header.set_training_id(load_.key().training_id());
  header.set_island(load_.key().island());
  header.set_placement(load_.key().placement());
  const auto busy = busy_.insert(busy_.end(), {v1::Inspection::SENDING, key, outgoing.address});
  peers_.at(outgoing.address)->Send(std::move(outgoing.message), [this, busy](const std::string& error) {
    if (busy->key.kind == Kind::kSummarize) FaultPoint("exchange", busy->key.step);
    const std::scoped_lock lock(mutex_);
    if (!error.empty()) OnLinkFailed(busy->peer, error);
    if (busy->key.kind == Kind::kSummarize) {
      --unsent_slices_;
    } else if (const auto job = jobs_.find(busy->key); job != jobs_.end()) {
      --job->second.unsent;
    }
    CompleteIfDone(busy->key);
    busy_.erase(busy);
  });
}

// They may leave before their step's summary has been admitted.
void StageRunner::SendSlices(Outbox outbox) {
  const std::scoped_lock lock(mutex_);
  if (abandoned_) return;
  unsent_slices_ += static_cast<int>(outbox.size());
  for (Outgoing& slice : outbox) {
    const JobKey summary{slice.message.header.step(), Kind::kSummarize};
    Send(summary, std::move(slice));
  }
}

void StageRunner::OnLinkFailed(const std::string& address, const std::string& error) {
  const std::exception_ptr failure = std::make_exception_ptr(TransferFailure(address, error));
  if (address == load_.previous_address() || address == load_.next_address() ||
      address == load_.head_address()) {
    AbandonLocked(failure);
    return;
  }
  if (!exchange_failure_) exchange_failure_ = failure;
  for (const std::int64_t step : {version_, version_ + 1}) CompleteIfDone({step, Kind::kSummarize});
}

void StageRunner::CompleteIfDone(const JobKey& key) {
  const auto found = jobs_.find(key);
  if (found == jobs_.end()) return;
  Job& job = found->second;
  if (key.kind == Kind::kSummarize && exchange_failure_) {
    for (const Attempt& attempt : std::exchange(job.attempts, {})) attempt.Fail(exchange_failure_);
  }
  if (job.ended < job.turns || job.unsent > 0 ||
      (key.kind == Kind::kSummarize && key.step == version_ && unsent_slices_ > 0))
    return;
  for (const Attempt& attempt : std::exchange(job.attempts, {})) attempt.Complete(job.result);
}

void StageRunner::Abandon(const std::exception_ptr& error) {
  const std::scoped_lock lock(mutex_);
  AbandonLocked(error);
}

void StageRunner::AbandonLocked(const std::exception_ptr& error) {
  if (abandoned_) return;
  abandoned_ = error;
  work_->Sums().Abandon();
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
  if (gone_forward_ < allowed_) await(Kind::kForward, microbatches_[gone_forward_], load_.previous_address());
  if (!summarized_) await(Kind::kSummarize, 0, "");
  return found;
}

}  // namespace swarmflow::training
