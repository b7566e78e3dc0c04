#include "activities/stage/exchange/gradient_exchange.h"

#include <algorithm>
#include <ranges>
#include "activities/backends/cpu/threads.h"
#include "activities/stage/floats.h"

namespace swarmflow::training {
namespace {

using Header = v1::TensorHeader;

}  // namespace

GradientExchange::GradientExchange(const v1::LoadInput& load, const Config& config, std::int64_t step,
                                   const std::vector<std::int64_t>& counts, bool flushes)
    : load_(load), config_(config), step_(step), flushes_(flushes) {
  for (const v1::Holder& replica : load.replicas())
    replicas_ = std::max({replicas_, replica.rank() + 1, load.rank() + 1});
  for (int layer = static_cast<int>(load.first_layer()); const std::int64_t count : counts) {
    if (replicas_ > 1) layers_[layer++].count = count;
    if (replicas_ > 1 && count > 0) ++missing_;
  }
  if (!AwaitsTied(load, config)) return;
  layers_[Tied()].count = config.model.vocab * config.model.width;
  if (replicas_ == 1) ++missing_;
}

std::vector<int> GradientExchange::SharedLayers(const v1::LoadInput& load, const Config& config) {
  std::vector<int> layers;
  if (!load.replicas().empty()) layers.append_range(std::views::iota(load.first_layer(), load.end_layer()));
  if (config.SharesTiedWeight() && load.next_address().empty() &&
      (load.first_layer() > 0 || !load.replicas().empty()))
    layers.push_back(LayerCount(config.model));
  return layers;
}

bool GradientExchange::AwaitsTied(const v1::LoadInput& load, const Config& config) {
  return config.SharesTiedWeight() && load.first_layer() == 0 &&
         (!load.replicas().empty() || !load.next_address().empty());
}

std::pair<std::size_t, std::size_t> GradientExchange::SliceOf(int layer, std::uint32_t rank) const {
  const std::int64_t tied = config_.model.vocab * config_.model.width;
  const std::int64_t count = layer == Tied() ? tied : layers_.at(layer).count;
  const std::int64_t cut = layer == 0 && config_.SharesTiedWeight() ? tied : count;
  const std::int64_t first = cut * rank / replicas_;
  const std::int64_t end = rank + 1 == replicas_ ? count : cut * (rank + 1) / replicas_;
  return {sizeof(float) * first, sizeof(float) * (end - first)};
}

std::string GradientExchange::AddressOf(int layer, std::uint32_t rank) const {
  if (layer == Tied()) return load_.embedding_addresses().at(static_cast<int>(rank));
  for (const v1::Holder& replica : load_.replicas()) {
    if (replica.rank() == rank && std::ranges::contains(replica.layers(), layer)) return replica.address();
  }
  if (rank != load_.rank()) throw std::invalid_argument("a layer lacks a replica of some rank");
  return "";
}

Outgoing GradientExchange::MessageTo(std::uint32_t rank, Header::Kind kind, int layer,
                                     std::string_view bytes) const {
  Outgoing outgoing{AddressOf(layer, rank)};
  outgoing.message.tensors.emplace_back(bytes);
  outgoing.message.header.set_kind(kind);
  outgoing.message.header.set_step(step_);
  outgoing.message.header.set_index(layer);
  outgoing.message.header.set_rank(load_.rank());
  return outgoing;
}

Outbox GradientExchange::Contribute(const std::vector<Stage::Piece>& pieces) {
  Outbox outbox;
  for (const Stage::Piece& piece : pieces) {
    for (std::uint32_t rank = 0; rank < replicas_ && !piece.bytes.empty(); ++rank) {
      const auto [offset, size] = SliceOf(piece.layer, rank);
      const std::string_view bytes = std::string_view(piece.bytes).substr(offset, size);
      if (AddressOf(piece.layer, rank).empty()) {
        PartialSum own{piece.first_lane, piece.end_lane, std::string(bytes)};
        const std::scoped_lock lock(mutex_);
        Add(piece.layer, std::move(own), outbox);
        continue;
      }
      Outgoing slice = MessageTo(rank, Header::GRADIENT, piece.layer, bytes);
      slice.message.header.set_first_lane(static_cast<std::uint32_t>(piece.first_lane));
      slice.message.header.set_end_lane(static_cast<std::uint32_t>(piece.end_lane));
      outbox.push_back(std::move(slice));
    }
  }
  return outbox;
}

Outbox GradientExchange::Receive(TensorMessage message) {
  const Header& header = message.header;
  const auto layer = static_cast<int>(header.index());
  const bool reduced = header.kind() == Header::REDUCED;
  const std::uint32_t rank = reduced ? header.rank() : load_.rank();
  const bool fits =
      reduced ? layer != Tied()
              : header.first_lane() < header.end_lane() && header.end_lane() <= LaneCount(config_.batch);
  if (!fits || !layers_.contains(layer) || rank >= replicas_ ||
      message.tensors.front().size() != SliceOf(layer, rank).second)
    throw std::invalid_argument("it expects no such slice of a gradient");

  Outbox outbox;
  const std::scoped_lock lock(mutex_);
  if (reduced) {
    Gather(layer, rank, message.tensors.front());
  } else {
    Add(layer, {header.first_lane(), header.end_lane(), std::move(message.tensors.front())}, outbox);
  }
  return outbox;
}

bool GradientExchange::IsSummed(int layer) const {
  const auto& slices = layers_.at(layer).slices;
  return slices.contains(0) && slices.at(0).end == LaneCount(config_.batch);
}

void GradientExchange::AddInto(std::string& sum, const std::string& term) const {
  std::optional<cpu::Computing> flushing;
  if (flushes_) flushing.emplace();
  std::ranges::transform(FloatsIn(sum), FloatsIn(term), FloatsIn(sum).begin(), std::plus());
}

void GradientExchange::Add(int layer, PartialSum sum, Outbox& outbox) {
  Layer& own = layers_.at(layer);
  if (own.lanes[sum.first]) return;
  for (std::int64_t lane = sum.first; lane < sum.end; ++lane) own.lanes.set(lane);
  const std::int64_t first = sum.first;
  own.slices[first] = std::move(sum);
  JoinSiblings(own.slices, LaneCount(config_.batch),
               [this](PartialSum& left, const PartialSum& right) { AddInto(left.bytes, right.bytes); });
  if (!IsSummed(layer)) return;
  if (replicas_ == 1) {
    --missing_;
  } else {
    Reduce(layer == Tied() ? 0 : layer, outbox);
  }
}

void GradientExchange::Reduce(int layer, Outbox& outbox) {
  const bool adds_tied = layer == 0 && layers_.contains(Tied());
  if (!IsSummed(layer) || (adds_tied && !IsSummed(Tied()))) return;
  const auto take = [this](int of) { return std::move(layers_.at(of).slices.extract(0).mapped().bytes); };
  std::string slice = take(layer);
  if (adds_tied) AddInto(slice, take(Tied()));
  for (std::uint32_t rank = 0; rank < replicas_; ++rank) {
    if (rank != load_.rank()) outbox.push_back(MessageTo(rank, Header::REDUCED, layer, slice));
  }
  Gather(layer, load_.rank(), slice);
}

void GradientExchange::Gather(int layer, std::uint32_t rank, std::string_view bytes) {
  Layer& own = layers_.at(layer);
  if (own.count == 0 || !own.gathered.insert(rank).second) return;
  own.total.resize(sizeof(float) * own.count);
  bytes.copy(own.total.data() + SliceOf(layer, rank).first, bytes.size());
  if (own.gathered.size() == replicas_) --missing_;
}

std::vector<Stage::Piece> GradientExchange::TakeTotals() {
  const std::scoped_lock lock(mutex_);
  std::vector<Stage::Piece> totals;
  for (auto& [layer, own] : layers_) {
    if (layer == Tied() && replicas_ > 1) continue;
    totals.push_back(
        {layer, 0, LaneCount(config_.batch), std::move(replicas_ == 1 ? own.slices.at(0).bytes : own.total)});
  }
  return totals;
}

}  // namespace swarmflow::training
