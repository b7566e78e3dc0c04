#include "activities/backends/cpu/kernels.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>

#include "activities/backends/cpu/routines.h"
#include "activities/backends/cpu/threads.h"
#include "training_sdk/portable_math.h"

namespace swarmflow::cpu {
namespace {

// Raise it with any change that changes a bit of any result on a CPU.
constexpr int kMathsVersion = 3;

// Less work than this is not worth waking a thread for.
constexpr std::int64_t kValuesInPart = 1 << 17;
constexpr std::int64_t kMultiplicationsInPart = 1 << 22;
// SumOfSquares adds runs of this length apart, so it is part of the arithmetic.
constexpr std::int64_t kSquaresInRun = 1 << 17;

std::int64_t DivideUp(std::int64_t count, std::int64_t by) { return (count + by - 1) / by; }

void InParts(std::int64_t count, std::int64_t in_part, const auto& work) {
  ParallelFor(DivideUp(count, in_part),
              [&](std::int64_t part) { work(Range{part * in_part, std::min((part + 1) * in_part, count)}); });
}

void ByValues(std::span<const float> values, const auto& work) {
  InParts(std::ssize(values), kValuesInPart, work);
}

void ByRows(std::int64_t rows, std::int64_t width, const auto& work) {
  InParts(rows, DivideUp(kValuesInPart, std::max<std::int64_t>(width, 1)), work);
}

// A part is at least some cache lines wide.
void ByColumns(std::int64_t rows, std::int64_t width, const auto& work) {
  InParts(width, 256 * DivideUp(kValuesInPart, 256 * std::max<std::int64_t>(rows, 1)), work);
}

void ByHeads(const Attention& attention, const auto& work) {
  const std::int64_t multiplications =
      attention.group * attention.queries * attention.keys * attention.key_size;
  InParts(attention.batch * attention.key_heads,
          DivideUp(kMultiplicationsInPart, std::max<std::int64_t>(multiplications, 1)), [&](Range heads) {
            for (std::int64_t head = heads.first; head < heads.end; ++head)
              work(head / attention.key_heads, head % attention.key_heads);
          });
}

Matrix From(Matrix matrix, std::int64_t row, std::int64_t column) {
  const std::int64_t offset = (row * matrix.row_stride) + (column * matrix.column_stride);
  matrix.values = static_cast<const char*>(matrix.values) + (offset * (matrix.bfloat16 ? 2 : 4));
  return matrix;
}

}  // namespace

float* Scratch(std::int64_t floats) {
  thread_local std::vector<float> memory;
  if (std::ssize(memory) < floats + 16) memory = std::vector<float>(floats + 16);
  void* first = memory.data();
  std::size_t room = memory.size() * sizeof(float);
  return static_cast<float*>(std::align(64, floats * sizeof(float), first, room));
}

std::vector<const Routines*> SupportedRoutines() {
  std::vector<const Routines*> supported;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl"))
      supported.push_back(&kAvx512Routines);
    supported.push_back(&kAvx2Routines);
  }
  supported.push_back(&kSse2Routines);
  return supported;
}

const Routines*& ChosenRoutines() {
  static const Routines* chosen = SupportedRoutines().front();
  return chosen;
}

std::string KindOfArithmetic() {
  return (ChosenRoutines()->fuses ? "x86-64, maths " : "x86-64 without AVX2 and FMA, maths ") +
         std::to_string(kMathsVersion);
}

void Multiply(const Product& product) {
  if (product.rows == 0 || product.columns == 0) return;
  const Computing computing;
  // Smaller blocks pack more often, so they are only for cores that would have nothing to do.
  const std::int64_t wanted = std::min<std::int64_t>(
      SpareCores() == 0 ? 1 : 3 * (SpareCores() + 1),
      std::max<std::int64_t>(product.rows, 16) * product.columns * product.depth / kMultiplicationsInPart);
  const auto even = [](std::int64_t count, std::int64_t blocks, std::int64_t unit) {
    return unit * DivideUp(count, blocks * unit);
  };
  std::int64_t across = DivideUp(product.columns, kBlockColumns);
  std::int64_t down = DivideUp(product.rows, kBlockRows);
  while (across * down < wanted) ++(product.columns / across > product.rows / down ? across : down);
  const std::int64_t columns = even(product.columns, across, kWidestPanel);
  const std::int64_t rows = even(product.rows, down, kStripRows);
  across = DivideUp(product.columns, columns);
  const std::int64_t blocks = across * DivideUp(product.rows, rows);
  InParts(blocks, wanted > 0 ? 1 : blocks, [&](Range some) {
    for (std::int64_t index = some.first; index < some.end; ++index) {
      const std::int64_t row = index / across * rows;
      const std::int64_t column = index % across * columns;
      Product block = product;
      block.rows = std::min(rows, product.rows - row);
      block.columns = std::min(columns, product.columns - column);
      block.left = From(product.left, row, 0);
      block.right = From(product.right, 0, column);
      block.out += (row * product.out_stride) + column;
      if (block.start != nullptr) block.start += (row * product.start_stride) + column;
      ChosenRoutines()->multiply(block);
    }
  });
}

void Attend(const Attention& attention) {
  ByHeads(attention,
          [&](std::int64_t sample, std::int64_t head) { ChosenRoutines()->attend(attention, sample, head); });
}

void AttendBackward(const Attention& attention, const AttentionGradients& gradients) {
  ByHeads(attention, [&](std::int64_t sample, std::int64_t head) {
    ChosenRoutines()->attend_backward(attention, gradients, sample, head);
  });
}

void Normalize(const Norm& norm, float* y) {
  ByRows(norm.rows, norm.width, [&](Range rows) { ChosenRoutines()->normalize(norm, y, rows); });
}

void NormalizeBackward(const Norm& norm, const NormGradients& gradients) {
  ByRows(norm.rows, norm.width,
         [&](Range rows) { ChosenRoutines()->normalize_backward(norm, gradients, rows); });
  if (gradients.weight == nullptr) return;
  ByColumns(norm.rows, norm.width,
            [&](Range columns) { ChosenRoutines()->norm_weight_gradient(norm, gradients, columns); });
}

void Rotate(const Rotation& rotation) {
  ByRows(rotation.tokens, rotation.heads * rotation.size,
         [&](Range tokens) { ChosenRoutines()->rotate(rotation, tokens); });
}

void SumColumns(const float* values, std::int64_t rows, std::int64_t columns, float* sums) {
  ByColumns(rows, columns, [&](Range some) {
    std::fill(sums + some.first, sums + some.end, 0.0F);
    for (std::int64_t row = 0; row < rows; ++row) ChosenRoutines()->add(values + (row * columns), sums, some);
  });
}

double CrossEntropy(std::span<float> logits, std::span<const std::int64_t> targets, const float* weights) {
  if (targets.empty()) return 0;
  const std::int64_t vocab = std::ssize(logits) / std::ssize(targets);
  if (std::ranges::min(targets) < 0 || std::ranges::max(targets) >= vocab)
    throw std::invalid_argument("a token is not in the vocabulary");
  std::vector<double> losses(targets.size());
  ByRows(std::ssize(targets), vocab, [&](Range rows) {
    for (std::int64_t row = rows.first; row < rows.end; ++row) {
      float* own = &logits[row * vocab];
      const double chosen = own[targets[row]];
      float largest = 0;
      const double sum = ChosenRoutines()->softmax(own, vocab, weights[row], largest);
      own[targets[row]] -= weights[row];
      losses[row] = weights[row] * (portable::Log(sum) + (largest - chosen));
    }
  });
  return std::accumulate(losses.begin(), losses.end(), 0.0);
}

void Gelu(std::span<const float> x, float* y) {
  ByValues(x, [&](Range range) { ChosenRoutines()->gelu(x.data(), y, range); });
}

void GeluBackward(std::span<const float> x, const float* dy, float* dx) {
  ByValues(x, [&](Range range) { ChosenRoutines()->gelu_backward(x.data(), dy, dx, range); });
}

void GatedSilu(std::span<const float> gate, const float* x, float* y) {
  ByValues(gate, [&](Range range) { ChosenRoutines()->gated_silu(gate.data(), x, y, range); });
}

void GatedSiluBackward(std::span<const float> gate, const float* x, const float* dy, float* dgate,
                       float* dx) {
  ByValues(gate,
           [&](Range range) { ChosenRoutines()->gated_silu_backward(gate.data(), x, dy, dgate, dx, range); });
}

void Drop(const Dropout& dropout, std::int64_t rows, std::span<const float> x, float* y) {
  const std::int64_t size = std::ssize(x) / rows;
  for (std::int64_t row = 0; row < rows; ++row)
    InParts(size, kValuesInPart, [&](Range range) {
      ChosenRoutines()->drop(dropout, row, &x[row * size], y + (row * size), range);
    });
}

void Add(std::span<const float> terms, float* sums) {
  ByValues(terms, [&](Range range) { ChosenRoutines()->add(terms.data(), sums, range); });
}

double SumOfSquares(std::span<const float> values) {
  std::vector<double> sums(DivideUp(std::ssize(values), kSquaresInRun));
  InParts(std::ssize(values), kSquaresInRun, [&](Range run) {
    sums[run.first / kSquaresInRun] = ChosenRoutines()->sum_of_squares(values.data(), run);
  });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

AdamStep AdamStepOf(const training::OptimizerConfig& config, std::int64_t step, double learning_rate,
                    double factor, bool decays) {
  const Computing computing;
  const auto [first, second] = config.betas;
  return {.factor = static_cast<float>(factor),
          .first_kept = static_cast<float>(first),
          .first_added = static_cast<float>(1 - first),
          .second_kept = static_cast<float>(second),
          .second_added = static_cast<float>(1 - second),
          .deviation_scale = static_cast<float>(1 / std::sqrt(1 - portable::Power(second, step + 1))),
          .epsilon = static_cast<float>(config.eps),
          .decay = static_cast<float>(decays ? 1 - (learning_rate * config.weight_decay) : 1),
          .rate = static_cast<float>(learning_rate / (1 - portable::Power(first, step + 1)))};
}

void UpdateByAdam(const AdamStep& step, std::span<const float> gradient, float* weights, float* first_moments,
                  float* second_moments) {
  ByValues(gradient, [&](Range range) {
    ChosenRoutines()->update_by_adam(step, gradient.data(), weights, first_moments, second_moments, range);
  });
}

}  // namespace swarmflow::cpu
