#include "activities/stage/stage_work.h"

#include <cmath>
#include <thread>

#include "activities/stage/failures.h"
#include "activities/stage/fault_point.h"

namespace swarmflow::training {
namespace {

using Header = v1::TensorHeader;

Outbox MessageTo(const std::string& address, Header::Kind kind, std::int64_t step, std::uint32_t index,
                 Packed tensors) {
  Outbox outbox;
  if (address.empty()) return outbox;
  TensorMessage& message = outbox.emplace_back(address, TensorMessage{.tensors = std::move(tensors)}).message;
  message.header.set_kind(kind);
  message.header.set_step(step);
  message.header.set_index(index);
  return outbox;
}

std::vector<std::int64_t> CountsOf(const std::vector<std::shared_ptr<LayerState>>& states) {
  std::vector<std::int64_t> counts;
  counts.reserve(states.size());
  for (const auto& state : states) counts.push_back(LayerManifest{state->Shapes()}.ParameterCount());
  return counts;
}

// Our kernels and XLA's do so on CPUs, and TPUs always do.
bool FlushesSubnormals(const Device& device) { return device.IsCpu() || device.name.starts_with("tpu"); }

Config ForPlacement(Config config, const v1::LoadInput& load) {
  if (load.recompute() && !config.model.Inverts()) config.model.backward = BackwardMode::kRecompute;
  return config;
}

}  // namespace

StageWork::StageWork(const v1::LoadInput& load, const Config& config, const Backend& backend,
                     std::shared_ptr<HeldLayers> layers,
                     const std::vector<std::shared_ptr<LayerState>>& states, std::shared_ptr<Corpus> corpus,
                     std::optional<FinishedLanes> finished)
    : load_(load),
      config_(config),
      layers_(std::move(layers)),
      states_(states),
      corpus_(std::move(corpus)),
      stage_(backend.MakeStage(ForPlacement(config, load), static_cast<int>(load.first_layer()), states)),
      sums_(load_, config_, *stage_, CountsOf(states), FlushesSubnormals(backend.GetDevice())),
      finished_(std::move(finished)) {}

void StageWork::Resume(const v1::LaneShare& share) {
  const std::scoped_lock lock(mutex_);
  resumes_ = !share.kept().empty();
  const bool has_kept = finished_ && finished_->which.first_layer() == load_.first_layer() &&
                        finished_->which.end_layer() == load_.end_layer() &&
                        std::ranges::equal(finished_->which.lanes(), share.kept());
  if (resumes_ && !has_kept) throw StageFailure(kNotHeld, "it has not kept those lanes");
}

std::optional<FinishedLanes> StageWork::Interrupt(std::size_t lanes) {
  const std::scoped_lock lock(mutex_);
  return finished_ ? std::exchange(finished_, std::nullopt) : sums_.Interrupt(lanes);
}

void StageWork::BeginWork() {
  std::call_once(begun_, [&] {
    // Work comes only when every stage has loaded, so nobody needs our other layers any more.
    layers_->Trim(load_.key().placement(), load_.weights().lineage(), static_cast<int>(load_.first_layer()),
                  static_cast<int>(load_.end_layer()));
    std::unique_lock lock(mutex_);
    std::optional<FinishedLanes> finished = std::exchange(finished_, std::nullopt);
    if (!resumes_ || !finished) return;
    lock.unlock();
    sums_.Resume(std::move(*finished));
  });
  ShowWeights(/*shared=*/false);
}

void StageWork::ShowWeights(bool shared) {
  if (!config_.islands.On()) return;
  for (std::uint32_t layer = load_.first_layer(); layer < load_.end_layer(); ++layer)
    layers_->ShowWeights(load_.key().placement(), static_cast<int>(layer), shared);
}

Outbox StageWork::Lend(TiedVersion version, Outbox outbox) {
  const auto [step, index] = version;
  const std::scoped_lock lock(tied_mutex_);
  if (load_.head_address().empty() || std::exchange(lent_.at(index), step) == step) return outbox;
  outbox.append_range(MessageTo(load_.head_address(), Header::TIED_WEIGHT, step, index, {}));
  outbox.back().message.tensors.push_back(stage_->LendTiedWeight());
  return outbox;
}

void StageWork::Borrow(const TensorMessage& weight) {
  const TiedVersion version{weight.header.step(), weight.header.index()};
  const std::scoped_lock lock(tied_mutex_);
  if (std::exchange(borrowed_, version) != version) stage_->BorrowTiedWeight(weight.tensors.at(0));
}

Outbox StageWork::Forward(const v1::PassInput& pass, const Packed& input) {
  BeginWork();
  // Each island has samples and dropout masks of its own.
  const std::uint32_t island = load_.key().island();
  const Draw draw{pass.step(), (pass.draw() * static_cast<std::uint32_t>(config_.islands.count)) + island};
  const TokenBatch batch =
      corpus_ ? corpus_->TrainingBatch(pass.step(), (island * config_.batch.microbatches) + pass.microbatch(),
                                       pass.draw())
              : TokenBatch{.rows = config_.batch.microbatch_size};
  Packed output = stage_->Forward(pass.microbatch(), batch, input, draw);
  return Lend({pass.step(), 0}, MessageTo(load_.next_address(), Header::FORWARD, pass.step(),
                                          pass.microbatch(), std::move(output)));
}

Outbox StageWork::Backward(const v1::PassInput& pass, const Packed& input, bool defer) {
  FaultPoint("backward", pass.step());
  if (FaultAsked("hang", pass.step())) std::this_thread::sleep_for(std::chrono::years(1));
  const bool poison = load_.next_address().empty() && FaultAsked("poison", pass.step());
  return MessageTo(load_.previous_address(), Header::BACKWARD, pass.step(), pass.microbatch(),
                   stage_->Backward(pass.microbatch(), poison ? NAN : pass.loss_scale(), input, defer));
}

void StageWork::Share() {
  BeginWork();
  sums_.ShareRest();
}

v1::StepSummary StageWork::Summarize(const v1::SummarizeInput& input) {
  BeginWork();
  v1::StepSummary result;
  const Stage::Summary summary = sums_.Finish(input.loss_scale(), result);
  for (std::size_t i = 0; i < states_.size(); ++i) {
    layers_->KeepGradient(load_.key().placement(), static_cast<int>(load_.first_layer() + i),
                          summary.gradients[i]);
    v1::StepSummary::Layer& layer = *result.add_layers();
    layer.mutable_squared_norms()->Assign(summary.squared_norms[i].begin(), summary.squared_norms[i].end());
    if (!load_.replicas().empty()) layer.set_digest(states_[i]->Digest());
  }
  return result;
}

Outbox StageWork::Update(const v1::Decision& decision) {
  for (auto layer = static_cast<int>(load_.first_layer()); std::cmp_less(layer, load_.end_layer()); ++layer) {
    layers_->Apply(load_.key().placement(), layer, decision);
    if (layers_->VersionOf(layer, load_.weights().lineage()) != decision.step() + 1)
      throw std::invalid_argument("the decision is not on this stage's gradient");
  }
  FaultPoint("update", decision.step() + 1);
  return Lend({decision.step() + 1, 0}, {});
}

std::pair<Outbox, std::optional<double>> StageWork::Evaluate(std::int64_t step, std::uint32_t batch,
                                                             const Packed& input) {
  const DataSplit split(config_, load_.run());
  if (batch >= split.batches) throw std::invalid_argument("there is no such validation batch");
  const std::int64_t size = config_.batch.microbatch_size;
  ShowWeights(/*shared=*/true);
  Stage::Evaluation evaluation =
      stage_->Evaluate(corpus_ ? corpus_->ValidationBatch(batch)
                               : TokenBatch{.rows = std::min(size, split.windows - (batch * size))},
                       input);
  return {Lend({step, ValidatedTiedWeight()},
               MessageTo(load_.next_address(), Header::EVALUATE, step, batch, std::move(evaluation.output))),
          load_.next_address().empty() ? std::optional(evaluation.loss_sum) : std::nullopt};
}

}  // namespace swarmflow::training
