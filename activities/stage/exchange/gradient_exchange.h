#pragma once

#include <atomic>
#include <bitset>
#include <map>
#include <mutex>
#include <set>
#include "activities/backends/backend.h"
#include "activities/transport/transport.h"
#include "training_sdk/model_layout.h"

namespace swarmflow::training {

// One stage's part in the all-reduce of one step's gradient: a reduce-scatter and then an all-gather. Each of
// a layer's replicas sums one slice of it over the tree of lanes, and sends that to the others. The tree is
// elementwise, so the bits are those of one worker.
//
// The head's gradient of a tied weight is scattered to the embedding's holders, who add it to their slices.
//
// It only says what to send. A message that comes again changes nothing. Safe on any thread.
class GradientExchange {
 public:
  // `counts` has the number of values in each of the stage's layers. The first two must outlive it. With
  // `flushes`, it takes subnormal numbers for zero, as the stage's backend does.
  GradientExchange(const v1::LoadInput& load, const Config& config, std::int64_t step,
                   const std::vector<std::int64_t>& counts, bool flushes);

  // The sums that such a stage must contribute, as Stage::Share numbers them. Without an exchange there are
  // none.
  static std::vector<int> SharedLayers(const v1::LoadInput& load, const Config& config);
  // Whether such a stage has a tied embedding, and gets the head's gradient of it in messages.
  static bool AwaitsTied(const v1::LoadInput& load, const Config& config);

  // Takes the stage's own sums of one layer.
  Outbox Contribute(const std::vector<Stage::Piece>& pieces);
  // Takes a GRADIENT or REDUCED message. Throws std::invalid_argument if it does not fit.
  Outbox Receive(TensorMessage message);

  [[nodiscard]] bool Complete() const { return missing_ == 0; }
  // Once it is complete: the sums over all lanes that the stage lacks.
  std::vector<Stage::Piece> TakeTotals();

 private:
  // A slice, summed over lanes [first, end).
  struct PartialSum {
    std::int64_t first = 0;
    std::int64_t end = 0;
    std::string bytes;
  };
  struct Layer {
    std::int64_t count = 0;
    std::bitset<kMaxLanes> lanes;               // That have come.
    std::map<std::int64_t, PartialSum> slices;  // By first lane.
    std::set<std::uint32_t> gathered;           // The ranks whose slices are in `total`.
    std::string total;
  };

  [[nodiscard]] int Tied() const { return LayerCount(config_.model); }
  // The offset and the size of a rank's slice, in bytes.
  [[nodiscard]] std::pair<std::size_t, std::size_t> SliceOf(int layer, std::uint32_t rank) const;
  // Empty for this stage.
  [[nodiscard]] std::string AddressOf(int layer, std::uint32_t rank) const;
  [[nodiscard]] Outgoing MessageTo(std::uint32_t rank, v1::TensorHeader::Kind kind, int layer,
                                   std::string_view bytes) const;
  [[nodiscard]] bool IsSummed(int layer) const;
  // The term may be the shorter.
  void AddInto(std::string& sum, const std::string& term) const;
  void Add(int layer, PartialSum sum, Outbox& outbox);
  void Reduce(int layer, Outbox& outbox);
  void Gather(int layer, std::uint32_t rank, std::string_view bytes);

  const v1::LoadInput& load_;
  const Config& config_;
  const std::int64_t step_;
  const bool flushes_;
  std::uint32_t replicas_ = 1;
  std::mutex mutex_;
  std::map<int, Layer> layers_;  // Those of which this stage sums a slice.
  std::atomic<int> missing_ = 0;
};

}  // namespace swarmflow::training
