#include "activities/stage/exchange/step_sums.h"

#include <ranges>
#include "activities/stage/failures.h"

namespace swarmflow::training {

void PassResults::Add(const Stage::Summary& summary, std::span<const std::uint32_t> microbatches) {
  for (const auto& [microbatch, loss] : std::views::zip(microbatches, summary.losses))
    losses[microbatch] = loss;
  reconstruction_error = std::max(reconstruction_error, summary.reconstruction_error);
  forward_finite = forward_finite && summary.forward_finite;
  backward_finite = backward_finite && summary.backward_finite;
  helper_seconds = summary.helper_seconds;
}

void PassResults::WriteTo(v1::StepSummary& summary) const {
  for (const double loss : losses | std::views::values) summary.add_losses(loss);
  if (reconstruction_error) summary.set_reconstruction_error(*reconstruction_error);
  summary.set_forward_not_finite(!forward_finite);
  summary.set_backward_not_finite(!backward_finite);
  summary.set_busy_seconds(helper_seconds);
}

StepSums::StepSums(const v1::LoadInput& load, const Config& config, Stage& stage,
                   std::vector<std::int64_t> counts, bool flushes)
    : load_(load),
      config_(config),
      stage_(stage),
      counts_(std::move(counts)),
      flushes_(flushes),
      shared_layers_(GradientExchange::SharedLayers(load, config)),
      exchanges_(!shared_layers_.empty() || GradientExchange::AwaitsTied(load, config)) {
  stage.OnSummed([this](int layer) { OnSummed(layer); });
}

void StepSums::Begin(std::int64_t step, std::vector<std::uint32_t> lanes) {
  const std::scoped_lock lock(mutex_);
  step_ = {.number = step, .lanes = std::move(lanes)};
  step_.microbatches = MicrobatchesOf(config_.batch, step_.lanes).size();
  exchanges_by_step_.erase(exchanges_by_step_.begin(), exchanges_by_step_.lower_bound(step));
}

void StepSums::Resume(FinishedLanes finished) {
  for (const Stage::Piece& piece : finished.pieces) stage_.Take(piece);
  const std::scoped_lock lock(mutex_);
  step_.kept_lanes.assign_range(finished.which.lanes());
  step_.passes = std::move(finished.passes);
}

std::shared_ptr<GradientExchange> StepSums::ExchangeOf(std::int64_t step) {
  const std::scoped_lock lock(mutex_);
  if (step < step_.number) return nullptr;
  if (step > step_.number + 1) throw std::invalid_argument("it is not at that step");
  std::shared_ptr<GradientExchange>& exchange = exchanges_by_step_[step];
  if (!exchange) exchange = std::make_shared<GradientExchange>(load_, config_, step, counts_, flushes_);
  return exchange;
}

void StepSums::OnSummed(int layer) {
  if (abandoned_) throw CanceledError();
  std::unique_lock lock(mutex_);
  if (++step_.summed[layer] < step_.microbatches || !std::ranges::contains(shared_layers_, layer)) return;
  lock.unlock();
  Share(layer);
}

void StepSums::Share(int layer) {
  std::unique_lock lock(mutex_);
  const auto [entry, is_new] = step_.shared.try_emplace(layer);
  const std::int64_t step = step_.number;
  lock.unlock();
  if (!is_new) return;
  entry->second = stage_.Share(layer);
  send_(ExchangeOf(step)->Contribute(entry->second));
}

void StepSums::ShareRest() {
  for (const int layer : shared_layers_) Share(layer);
}

void StepSums::Receive(TensorMessage message) {
  if (const auto exchange = ExchangeOf(message.header.step())) send_(exchange->Receive(std::move(message)));
}

bool StepSums::Exchanged() { return ExchangeOf(step_.number)->Complete(); }

Stage::Summary StepSums::Finish(double loss_scale, v1::StepSummary& result) {
  for (const Stage::Piece& total : ExchangeOf(step_.number)->TakeTotals()) stage_.Take(total);
  Stage::Summary summary = stage_.Finish(loss_scale);
  const std::scoped_lock lock(mutex_);
  step_.passes.Add(summary, MicrobatchesOf(config_.batch, step_.lanes));
  step_.passes.WriteTo(result);
  step_.finished = true;
  return summary;
}

std::optional<FinishedLanes> StepSums::Interrupt(std::size_t lanes) {
  const std::scoped_lock lock(mutex_);
  if (load_.replicas().empty() && (step_.finished || !config_.islands.On())) return std::nullopt;
  step_.lanes.resize(lanes);
  if (!step_.finished) {
    std::vector<int> layers(std::from_range, std::views::iota(load_.first_layer(), load_.end_layer()));
    if (config_.SharesTiedWeight() && load_.next_address().empty())
      layers.push_back(LayerCount(config_.model));
    for (const int layer : layers)
      step_.shared[layer].append_range(stage_.Share(layer) | std::views::as_rvalue);
    step_.passes.Add(stage_.EndPasses(), MicrobatchesOf(config_.batch, step_.lanes));
  }
  FinishedLanes finished{
      .placement = load_.key().placement(), .weights = load_.weights(), .passes = step_.passes};
  finished.weights.set_version(step_.number);
  finished.which.set_first_layer(load_.first_layer());
  finished.which.set_end_layer(load_.end_layer());
  std::ranges::merge(step_.lanes, step_.kept_lanes,
                     google::protobuf::RepeatedFieldBackInserter(finished.which.mutable_lanes()));
  finished.pieces.append_range(step_.shared | std::views::values | std::views::join | std::views::as_rvalue);
  return finished;
}

}  // namespace swarmflow::training
