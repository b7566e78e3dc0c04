#include "activities/stage/islands/outer_exchange.h"

#include <crc32c/crc32c.h>
#include "activities/stage/failures.h"
#include "activities/stage/fault_point.h"
#include "activities/stage/floats.h"
#include "activities/stage/islands/outer_wire.h"
#include "activities/storage/checkpoint.h"
#include "activities/storage/digest.h"
#include "activities/storage/overlap.h"
#include "activities/storage/run_folder.h"
#include "common/metrics.h"

namespace swarmflow::training {
namespace {

// Each is in memory while it travels.
constexpr std::size_t kLayersAtOnce = 8;
constexpr std::size_t kDigestLength = 64;

const Counter kSentBytes("swarmflow_outer_gradient_sent_bytes_total",
                         "Bytes of outer gradients written to the store");

fs::path PathOf(const OuterExchange& exchange, std::uint32_t island, int layer) {
  return RunFolder(exchange.config.checkpoint.dir).OuterGradientFolder(exchange.run, exchange.input.id()) /
         IslandFileName(exchange.config.model, island, layer);
}

// What comes before the digest at the file's end. Empty if the file is missing or damaged.
std::optional<std::string> ReadWhole(const fs::path& file) {
  std::string bytes;
  try {
    bytes = ReadStored(file);
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::no_such_file_or_directory) throw;
  }
  if (bytes.size() < kDigestLength) return std::nullopt;
  const std::size_t size = bytes.size() - kDigestLength;
  if (!bytes.ends_with(Sha256::Of(std::string_view(bytes).substr(0, size)))) return std::nullopt;
  bytes.resize(size);
  return bytes;
}

// Empty if no island had an outer gradient, as just after a run's beginning.
std::string MeanOfIslands(const OuterExchange& exchange, int layer, std::size_t size) {
  const IslandsConfig& islands = exchange.config.islands;
  std::string sum;
  for (std::uint32_t island = 0; island < islands.count && size > 0; ++island) {
    if (exchange.stop.stop_requested()) throw CanceledError();
    const fs::path file = PathOf(exchange, island, layer);
    const std::optional<std::string> encoded = ReadWhole(file);
    if (!encoded) throw StageFailure(kDamagedOuterGradient, file.string() + " is missing or damaged");
    if (!encoded->empty()) sum.resize(size);
    AddOuterGradient(islands.wire, *encoded, FloatsIn(sum));
  }
  for (float& value : FloatsIn(sum)) value /= static_cast<float>(islands.count);
  return sum;
}

}  // namespace

void OuterExchange::Publish() const {
  Overlap(input.layers(), kLayersAtOnce, [&](int layer) {
    const OuterState outer = layers.AwaitOuter(layer, input.weights(), stop);
    if (outer.shared->empty()) return;  // The layer is frozen.
    std::string bytes = EncodeOuterGradient(config.islands.wire, FloatsIn(*outer.gradient));
    bytes += Sha256::Of(bytes);
    const fs::path file = PathOf(*this, input.key().island(), layer);
    if (!StoreOf(file).WriteNew(file, bytes)) {
      if (ReadWhole(file)) return;
      WriteStored(file, bytes);
    }
    kSentBytes.Add({}, static_cast<double>(bytes.size()));
    FaultPoint("publish", input.id().step());
  });
}

v1::CollectResult OuterExchange::Collect() const {
  const auto collect = [&](int layer) {
    const OuterState outer = layers.AwaitOuter(layer, input.weights(), stop);
    std::string mean = MeanOfIslands(*this, layer, outer.shared->size());
    const std::uint32_t digest = crc32c::Crc32c(*outer.shared) ^ crc32c::Crc32c(mean);
    layers.KeepMean(input.key().placement(), layer, input.id().step(), std::move(mean));
    FaultPoint("collect", input.id().step());
    return digest;
  };
  v1::CollectResult result;
  Overlap(input.layers(), kLayersAtOnce, collect,
          [&](int /*layer*/, std::uint32_t digest) { result.add_digests(digest); });
  return result;
}

}  // namespace swarmflow::training
