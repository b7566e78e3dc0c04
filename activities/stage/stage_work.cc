#include "activities/stage/stage_work.h"

#include <cmath>
#include <thread>

#include "activities/stage/fault_point.h"

namespace swarmflow::training {
namespace {

using Header = v1::TensorHeader;

StageWork::Outbox MessageTo(const std::string& address, Header::Kind kind, std::int64_t step,
                            std::uint32_t index, Packed tensors) {
  StageWork::Outbox outbox;
  if (address.empty()) return outbox;
  TensorMessage& message = outbox.emplace_back(address, TensorMessage{.tensors = std::move(tensors)}).message;
  message.header.set_kind(kind);
  message.header.set_step(step);
  message.header.set_index(index);
  return outbox;
}

// A list in braces would copy the tensor.
StageWork::Outgoing OneTensorTo(const std::string& address, Header::Kind kind, std::int64_t step,
                                std::uint32_t index, std::string tensor) {
  StageWork::Outgoing outgoing = std::move(MessageTo(address, kind, step, index, {}).at(0));
  outgoing.message.tensors.push_back(std::move(tensor));
  return outgoing;
}

Config ForPlacement(Config config, const v1::LoadInput& load) {
  if (load.recompute() && !config.model.Inverts()) config.model.backward = BackwardMode::kRecompute;
  return config;
}

}  // namespace

StageWork::StageWork(const v1::LoadInput& load, const Config& config, const Backend& backend,
                     std::shared_ptr<HeldLayers> layers,
                     const std::vector<std::shared_ptr<LayerState>>& states, std::shared_ptr<Corpus> corpus)
    : load_(load),
      config_(config),
      layers_(std::move(layers)),
      states_(states),
      corpus_(std::move(corpus)),
      stage_(backend.MakeStage(ForPlacement(config, load), static_cast<int>(load.first_layer()), states)) {}

// Work comes only when every stage has loaded, so nobody needs our other layers any more.
void StageWork::BeginWork() {
  std::call_once(trimmed_, [&] {
    layers_->Trim(load_.key().placement(), load_.weights().lineage(), static_cast<int>(load_.first_layer()),
                  static_cast<int>(load_.end_layer()));
  });
}

std::int64_t StageWork::LanesToReceive() const {
  const std::int64_t all = LaneCount(config_.batch);
  const std::int64_t others = all - (load_.end_lane() - load_.first_lane());
  const std::int64_t tied = !config_.SharesTiedWeight() || !HasEmbed() ? 0 : HasHead() ? others : all;
  return (others * (load_.end_layer() - load_.first_layer())) + tied;
}

StageWork::Outbox StageWork::Lend(std::int64_t version, Outbox outbox) {
  const std::scoped_lock lock(tied_mutex_);
  if (load_.head_address().empty() || std::exchange(tied_version_, version) == version) return outbox;
  outbox.push_back(
      OneTensorTo(load_.head_address(), Header::TIED_WEIGHT, version, 0, stage_->LendTiedWeight()));
  return outbox;
}

void StageWork::Borrow(const TensorMessage& weight) {
  const std::scoped_lock lock(tied_mutex_);
  if (std::exchange(tied_version_, weight.header.step()) != weight.header.step())
    stage_->BorrowTiedWeight(weight.tensors.at(0));
}

StageWork::Outbox StageWork::Forward(const v1::PassInput& pass, const Packed& input) {
  BeginWork();
  const TokenBatch batch = corpus_ ? corpus_->TrainingBatch(pass.step(), pass.microbatch(), pass.draw())
                                   : TokenBatch{.rows = config_.batch.microbatch_size};
  Packed output = stage_->Forward(pass.microbatch(), batch, input, {pass.step(), pass.draw()});
  return Lend(pass.step(), MessageTo(load_.next_address(), Header::FORWARD, pass.step(), pass.microbatch(),
                                     std::move(output)));
}

StageWork::Outbox StageWork::Backward(const v1::PassInput& pass, const Packed& input, bool defer) {
  FaultPoint("backward", pass.step());
  if (FaultAsked("hang", pass.step())) std::this_thread::sleep_for(std::chrono::years(1));
  const bool poison = load_.next_address().empty() && FaultAsked("poison", pass.step());
  return MessageTo(load_.previous_address(), Header::BACKWARD, pass.step(), pass.microbatch(),
                   stage_->Backward(pass.microbatch(), poison ? NAN : pass.loss_scale(), input, defer));
}

StageWork::Outbox StageWork::Share(std::int64_t step) {
  BeginWork();
  Outbox outbox;
  for (Stage::Piece& piece : stage_->Share(!load_.replicas().empty())) {
    std::vector<std::string> addresses;
    if (piece.layer == LayerCount(config_.model)) addresses.append_range(load_.embedding_addresses());
    for (const v1::Holder& replica : load_.replicas()) {
      if (std::ranges::contains(replica.layers(), piece.layer)) addresses.push_back(replica.address());
    }
    for (const std::string& address : addresses) {
      std::string bytes = &address == &addresses.back() ? std::exchange(piece.bytes, {}) : piece.bytes;
      outbox.push_back(OneTensorTo(address, Header::GRADIENT, step, piece.layer, std::move(bytes)));
      outbox.back().message.header.set_first_lane(static_cast<std::uint32_t>(piece.first_lane));
      outbox.back().message.header.set_end_lane(static_cast<std::uint32_t>(piece.end_lane));
    }
  }
  return outbox;
}

v1::StepSummary StageWork::Summarize(const v1::SummarizeInput& input, std::vector<TensorMessage> pieces) {
  for (auto& [header, tensors] : pieces)
    stage_->Take({static_cast<int>(header.index()), header.first_lane(), header.end_lane(),
                  std::move(tensors.front())});
  const Stage::Summary summary = stage_->Finish(input.loss_scale());

  v1::StepSummary result;
  for (std::size_t i = 0; i < states_.size(); ++i) {
    layers_->KeepGradient(load_.key().placement(), static_cast<int>(load_.first_layer() + i),
                          summary.gradients[i]);
    v1::StepSummary::Layer& layer = *result.add_layers();
    layer.mutable_squared_norms()->Assign(summary.squared_norms[i].begin(), summary.squared_norms[i].end());
    if (!load_.replicas().empty()) layer.set_digest(states_[i]->Digest());
  }
  result.mutable_losses()->Assign(summary.losses.begin(), summary.losses.end());
  if (summary.reconstruction_error) result.set_reconstruction_error(*summary.reconstruction_error);
  result.set_busy_seconds(summary.helper_seconds);
  result.set_forward_not_finite(!summary.forward_finite);
  result.set_backward_not_finite(!summary.backward_finite);
  return result;
}

StageWork::Outbox StageWork::Update(const v1::Decision& decision) {
  for (auto layer = static_cast<int>(load_.first_layer()); std::cmp_less(layer, load_.end_layer()); ++layer) {
    layers_->Apply(load_.key().placement(), layer, decision);
    if (layers_->VersionOf(layer, load_.weights().lineage()) != decision.step() + 1)
      throw std::invalid_argument("the decision is not on this stage's gradient");
  }
  FaultPoint("update", decision.step() + 1);
  return Lend(decision.step() + 1, {});
}

std::pair<StageWork::Outbox, std::optional<double>> StageWork::Evaluate(std::int64_t step,
                                                                        std::uint32_t batch,
                                                                        const Packed& input) {
  const DataSplit split(config_, load_.run());
  if (batch >= split.batches) throw std::invalid_argument("there is no such validation batch");
  const std::int64_t size = config_.batch.microbatch_size;
  Stage::Evaluation evaluation =
      stage_->Evaluate(corpus_ ? corpus_->ValidationBatch(batch)
                               : TokenBatch{.rows = std::min(size, split.windows - (batch * size))},
                       input);
  return {Lend(step,
               MessageTo(load_.next_address(), Header::EVALUATE, step, batch, std::move(evaluation.output))),
          load_.next_address().empty() ? std::optional(evaluation.loss_sum) : std::nullopt};
}

}  // namespace swarmflow::training
