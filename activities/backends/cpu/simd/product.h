#pragma once

// Matrix products. The right factor is packed into panels of a few columns, and a tile of outputs stays in
// registers while it goes along the depth. Vectors run across outputs and never along a sum, so their width
// leaves no trace.

#include "activities/backends/cpu/simd/vectors.h"

namespace swarmflow::cpu::SWARMFLOW_ISA {

using Wide = float __attribute__((vector_size(4 * SWARMFLOW_WIDTH)));
inline constexpr std::int64_t kWidth = SWARMFLOW_WIDTH;
inline constexpr std::int64_t kPanelColumns = 2 * kWidth;
inline constexpr std::int64_t kTileRows = kWidth == 16 ? 8 : 6;

#ifdef __AVX512F__
[[gnu::always_inline]] inline Wide MultiplyAdd(Wide a, Wide b, Wide c) { return _mm512_fmadd_ps(a, b, c); }
#elif SWARMFLOW_WIDTH == 16
// The tests build this, to try the shapes of AVX-512 on processors that lack it.
inline Wide MultiplyAdd(Wide a, Wide b, Wide c) {
  for (int lane = 0; lane < kWidth; ++lane) c[lane] = __builtin_fmaf(a[lane], b[lane], c[lane]);
  return c;
}
#endif

inline std::int64_t RoundUp(std::int64_t count, std::int64_t unit) {
  return (count + unit - 1) / unit * unit;
}

// Each panel is [depth, kPanelColumns], and the last is filled up with zeros.
struct Panels {
  const float* values;
  std::int64_t stride;

  [[nodiscard]] Panels From(std::int64_t row, std::int64_t column) const {
    return {values + (column / kPanelColumns * stride) + (row * kPanelColumns), stride};
  }
};

inline float Widen(float value) { return value; }
inline float Widen(std::uint16_t bfloat16) {
  return __builtin_bit_cast(float, std::uint32_t{bfloat16} << 16);
}

inline Floats LoadWidened(const float* from) { return Load(from); }
inline Floats LoadWidened(const std::uint16_t* from) {
  using Halves = std::uint16_t __attribute__((vector_size(16)));
  Halves halves;
  std::memcpy(&halves, from, sizeof halves);
  return __builtin_bit_cast(Floats, __builtin_convertvector(halves, Words) << 16);
}

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's functions would be shared between instruction sets.
[[gnu::always_inline]] inline void Transpose(Floats (&rows)[kLanes]) {
  Floats pairs[kLanes];
  Floats fours[kLanes];
  for (int i = 0; i < kLanes; i += 2) {
    pairs[i] = Shuffle<0, 8, 1, 9, 4, 12, 5, 13>(rows[i], rows[i + 1]);
    pairs[i + 1] = Shuffle<2, 10, 3, 11, 6, 14, 7, 15>(rows[i], rows[i + 1]);
  }
  for (int i = 0; i < kLanes; i += 2) {
    const int from = (i / 4 * 4) + (i % 4 / 2);
    fours[i] = Shuffle<0, 1, 8, 9, 4, 5, 12, 13>(pairs[from], pairs[from + 2]);
    fours[i + 1] = Shuffle<2, 3, 10, 11, 6, 7, 14, 15>(pairs[from], pairs[from + 2]);
  }
  for (int i = 0; i < kLanes / 2; ++i) {
    rows[i] = Shuffle<0, 1, 2, 3, 8, 9, 10, 11>(fours[i], fours[i + 4]);
    rows[i + 4] = Shuffle<4, 5, 6, 7, 12, 13, 14, 15>(fours[i], fours[i + 4]);
  }
}

template <class Value>
void PackValues(const Matrix& matrix, std::int64_t depth, std::int64_t columns, float* to) {
  const auto* from = static_cast<const Value*>(matrix.values);
  const auto place = [&](std::int64_t k, std::int64_t j) {
    return to + (j / kPanelColumns * kPanelColumns * depth) + (k * kPanelColumns) + (j % kPanelColumns);
  };
  const std::int64_t whole_columns = columns / kLanes * kLanes;
  std::int64_t whole_depth = depth;
  if (matrix.column_stride == 1) {
    for (std::int64_t k = 0; k < depth; ++k) {
      const Value* row = from + (k * matrix.row_stride);
      for (std::int64_t j = 0; j < whole_columns; j += kLanes) {
        __builtin_prefetch(row + (4 * matrix.row_stride) + j);
        Store(place(k, j), LoadWidened(row + j));
      }
    }
  } else {
    whole_depth = depth / kLanes * kLanes;
    for (std::int64_t j = 0; j < whole_columns; j += kLanes) {
      for (std::int64_t k = 0; k < whole_depth; k += kLanes) {
        Floats square[kLanes];
        for (int i = 0; i < kLanes; ++i) {
          const Value* column = from + ((j + i) * matrix.column_stride) + k;
          __builtin_prefetch(column + (kLanes * matrix.column_stride), 0, 2);
          square[i] = LoadWidened(column);
        }
        Transpose(square);
        for (int i = 0; i < kLanes; ++i) Store(place(k + i, j), square[i]);
      }
    }
  }
  const std::int64_t padded_columns = RoundUp(columns, kPanelColumns);
  for (std::int64_t k = whole_columns == padded_columns ? whole_depth : 0; k < depth; ++k) {
    for (std::int64_t j = k < whole_depth ? whole_columns : 0; j < padded_columns; ++j)
      *place(k, j) = j < columns ? Widen(from[(k * matrix.row_stride) + (j * matrix.column_stride)]) : 0;
  }
}

inline Panels Pack(const Matrix& matrix, std::int64_t depth, std::int64_t columns, float* to) {
  (matrix.bfloat16 ? PackValues<std::uint16_t> : PackValues<float>)(matrix, depth, columns, to);
  return {to, depth * kPanelColumns};
}

// Computes `Rows` rows and `Vectors` vectors of `tile`, from `column` on. Unless the lambdas are inlined
// early, GCC keeps the sums in memory.
template <int Rows, int Vectors>
[[gnu::noinline, gnu::flatten]] void MultiplyTile(const Product& tile, const float* panel,
                                                  std::int64_t column) {
  Wide sums[Rows][Vectors];
  const auto for_sums = [&](const auto& step) {
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 2
      for (int j = 0; j < Vectors; ++j) step(sums[i][j], i, column + (j * kWidth));
    }
  };
  const float* start = tile.start;
  const std::int64_t start_stride = tile.start_stride;
  float* out = tile.out;
  const std::int64_t out_stride = tile.out_stride;
  if (start == nullptr) {
    for_sums([](Wide& sum, int /*i*/, std::int64_t /*j*/) { sum = Wide{}; });
  } else {
    for_sums([&](Wide& sum, int i, std::int64_t j) { sum = Load<Wide>(start + (i * start_stride) + j); });
  }
  for (int i = 0; i < Rows; ++i)
    __builtin_prefetch(out + (i * out_stride) + column + (2 * kPanelColumns) - 1);

  // One pointer reaches three rows with the processor's addressing modes. Left alone, the compiler walks one
  // from row to row.
  constexpr int kPointers = (Rows + 2) / 3;
  const std::int64_t row_stride = tile.left.row_stride;
  const std::int64_t depth_stride = tile.left.column_stride;
  const float* left[kPointers];
  for (int i = 0; i < kPointers; ++i)
    left[i] = static_cast<const float*>(tile.left.values) + (3 * row_stride * i);
#pragma GCC unroll 4
  for (const float* end = panel + (tile.depth * kPanelColumns); panel != end; panel += kPanelColumns) {
    for_sums([&](Wide& sum, int i, std::int64_t j) {
      sum = MultiplyAdd(Splat<Wide>(left[i / 3][i % 3 * row_stride]), Load<Wide>(panel + j - column), sum);
    });
    for (const float*& pointer : left) {
      pointer += depth_stride;
      asm("" : "+r"(pointer));
    }
  }

  if (tile.adds)
    for_sums([&](Wide& sum, int i, std::int64_t j) { sum += Load<Wide>(out + (i * out_stride) + j); });
  for_sums([&](Wide& sum, int i, std::int64_t j) { Store(out + (i * out_stride) + j, sum); });
}

// A tile whose last vector is not whole goes through a buffer.
template <int Rows>
void MultiplyEdge(const Product& tile, const float* panel, std::int64_t column) {
  float buffer[Rows * kPanelColumns] = {};
  const std::int64_t count = tile.columns - column;
  for (int i = 0; i < Rows && tile.start != nullptr; ++i)
    std::memcpy(&buffer[i * kPanelColumns], tile.start + (i * tile.start_stride) + column,
                count * sizeof(float));
  const Product buffered{.depth = tile.depth,
                         .left = tile.left,
                         .out = buffer,
                         .out_stride = kPanelColumns,
                         .start = buffer,
                         .start_stride = kPanelColumns};
  (count > kWidth ? MultiplyTile<Rows, 2> : MultiplyTile<Rows, 1>)(buffered, panel, 0);
  for (int i = 0; i < Rows; ++i) {
    float* out = tile.out + (i * tile.out_stride) + column;
    for (std::int64_t j = 0; j < count; ++j)
      out[j] = tile.adds ? buffer[(i * kPanelColumns) + j] + out[j] : buffer[(i * kPanelColumns) + j];
  }
}
// NOLINTEND(modernize-avoid-c-arrays)

// For a product of at most `Rows` rows.
template <int Rows = kTileRows>
void MultiplyRows(const Product& tile, Panels right) {
  if constexpr (Rows > 1) {
    if (tile.rows < Rows) {
      MultiplyRows<Rows - 1>(tile, right);
      return;
    }
  }
  std::int64_t column = 0;
  for (; column + kPanelColumns <= tile.columns; column += kPanelColumns, right.values += right.stride)
    MultiplyTile<Rows, 2>(tile, right.values, column);
  if (column < tile.columns)
    (column + kWidth == tile.columns ? MultiplyTile<Rows, 1> : MultiplyEdge<Rows>)(tile, right.values,
                                                                                   column);
}

inline Product RowsOf(Product product, std::int64_t first, std::int64_t most) {
  product.rows = std::min(product.rows - first, most);
  product.left.values = static_cast<const float*>(product.left.values) + (first * product.left.row_stride);
  product.out += first * product.out_stride;
  if (product.start != nullptr) product.start += first * product.start_stride;
  return product;
}

// `right` stands for the product's right factor.
inline void MultiplyPacked(const Product& product, Panels right) {
  for (std::int64_t row = 0; row < product.rows; row += kTileRows)
    MultiplyRows(RowsOf(product, row, kTileRows), right);
}

// A transposed left factor would use a few values of each cache line, so a strip of it is gathered first.
inline void MultiplyTransposed(const Product& product, Panels right, float* gathered) {
  for (std::int64_t first = 0; first < product.rows; first += kStripRows) {
    const Product strip = RowsOf(product, first, kStripRows);
    if (strip.rows < kStripRows) {
      MultiplyPacked(strip, right);
      return;
    }
    for (std::int64_t k = 0; k < strip.depth; ++k) {
      const float* from = static_cast<const float*>(strip.left.values) + (k * strip.left.column_stride);
      for (std::int64_t row = 0; row < kStripRows; row += 16)
        __builtin_prefetch(from + (8 * strip.left.column_stride) + row);
      for (std::int64_t row = 0; row < kStripRows; row += kTileRows)
        std::memcpy(gathered + (row * strip.depth) + (k * kTileRows), from + row, kTileRows * sizeof(float));
    }
    for (std::int64_t row = 0; row < kStripRows; row += kTileRows) {
      Product tile = RowsOf(strip, row, kTileRows);
      tile.left = {gathered + (row * strip.depth), 1, kTileRows};
      MultiplyRows(tile, right);
    }
  }
}

inline void MultiplyBlock(const Product& block) {
  const std::int64_t slices = std::max<std::int64_t>((block.depth + kBlockDepth - 1) / kBlockDepth, 1);
  const std::int64_t slice_depth = RoundUp((block.depth + slices - 1) / slices, 16);
  // A chain that will be added to `out` waits elsewhere between slices.
  const bool waits_apart = block.adds && slices > 1;
  float* packed =
      Scratch((kBlockDepth * (kBlockColumns + kStripRows)) + (waits_apart ? block.rows * kBlockColumns : 0));
  float* gathered = packed + (kBlockDepth * kBlockColumns);
  Product slice = block;
  Matrix right = block.right;
  for (std::int64_t done = 0;; done += slice_depth) {
    slice.depth = std::min(slice_depth, block.depth - done);
    const bool last = done + slice.depth == block.depth;
    slice.adds = block.adds && last;
    slice.out = waits_apart && !last ? gathered + (kBlockDepth * kStripRows) : block.out;
    slice.out_stride = waits_apart && !last ? kBlockColumns : block.out_stride;
    const Panels panels = Pack(right, slice.depth, block.columns, packed);
    if (block.left.column_stride == 1) {
      MultiplyPacked(slice, panels);
    } else {
      MultiplyTransposed(slice, panels, gathered);
    }
    if (last) return;
    slice.start = slice.out;
    slice.start_stride = slice.out_stride;
    slice.left.values =
        static_cast<const float*>(slice.left.values) + (slice_depth * block.left.column_stride);
    right.values =
        static_cast<const char*>(right.values) + (slice_depth * right.row_stride * (right.bfloat16 ? 2 : 4));
  }
}

}  // namespace swarmflow::cpu::SWARMFLOW_ISA
