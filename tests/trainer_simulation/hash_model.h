#pragma once

// The arithmetic of the simulated model. A layer's state is one number, and every operation is a hash, so a
// microbatch that is missed or doubled, or an update that is applied twice, changes all that follows.

#include <bit>
#include <cstdint>
#include <string>
#include <vector>

namespace swarmflow::trainer_simulation {

using Hash = std::uint64_t;
using Weights = std::vector<Hash>;  // By layer.

inline Hash Mix(Hash left, Hash right) {
  Hash bits = (left * 0x9e3779b97f4a7c15) + right + 1;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

inline Hash FirstWeight(int layer) { return Mix(0, layer); }
inline Hash Sample(std::int64_t step, std::int64_t microbatch, std::uint32_t draw) {
  return Mix(Mix(step, microbatch), draw);
}
// A pass through a layer, in either direction. Going backward, it is also the layer's part of the gradient.
inline Hash Through(Hash signal, Hash weight) { return Mix(signal, weight); }
// It has few bits, so that sums of losses are exact.
inline double LossOf(Hash output) { return 1 + (static_cast<double>(output % 4096) / 1024); }
inline Hash Updated(Hash weight, Hash gradient, double learning_rate) {
  return Mix(Mix(weight, gradient), std::bit_cast<Hash>(learning_rate));
}

// What an island has of a layer. Without islands only `weight` is used.
struct LayerHashes {
  void FormOuterGradient() { outer_gradient = Mix(shared, weight); }
  void Merge(Hash mean, bool averages) {
    shared = Mix(Mix(shared, mean), averages ? 1 : 0);
    weight = Mix(weight, shared);
    outer_gradient = 0;
  }

  Hash weight = 0;
  Hash shared = weight;
  Hash outer_gradient = 0;
};

// Validation has one batch, which is this pass through every layer.
inline constexpr Hash kValidationSample = 7;

inline std::string DigestOf(const Weights& weights) {
  Hash digest = 0;
  for (const Hash weight : weights) digest = Mix(digest, weight);
  return std::to_string(digest);
}

}  // namespace swarmflow::trainer_simulation
