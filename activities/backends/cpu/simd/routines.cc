#include "activities/backends/cpu/simd/attention.h"
#include "activities/backends/cpu/simd/elements.h"
#include "activities/backends/cpu/simd/rows.h"

namespace swarmflow::cpu {

using namespace SWARMFLOW_ISA;  // NOLINT(google-build-using-namespace)

// It is constant, so that no code for another processor runs at start-up.
extern constexpr Routines SWARMFLOW_ROUTINES = {
    .name = SWARMFLOW_ISA_NAME,
    .fuses = kFuses,
    .multiply = MultiplyBlock,
    .attend = [](const Attention& attention, std::int64_t sample,
                 std::int64_t head) { HeadOfKeys(attention, sample, head).Forward(); },
    .attend_backward = [](const Attention& attention, const AttentionGradients& gradients,
                          std::int64_t sample,
                          std::int64_t head) { HeadOfKeys(attention, sample, head).Backward(gradients); },
    .normalize = NormalizeRows,
    .normalize_backward = NormalizeRowsBackward,
    .norm_weight_gradient = NormWeightGradient,
    .rotate = RotateTokens,
    .softmax = Softmax,
    .gelu = GeluValues,
    .gelu_backward = GeluGradients,
    .gated_silu = GatedSiluValues,
    .gated_silu_backward = GatedSiluGradients,
    .drop = DropValues,
    .add = AddValues,
    .sum_of_squares = SumSquares,
    .update_by_adam = UpdateValues};

}  // namespace swarmflow::cpu
