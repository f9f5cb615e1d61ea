// The matrix product behind MatMul, convolution and attention. The right side is packed in panels of a few vectors.
// The left side is read where it lies, through a table of row pointers, which is all that a convolution needs.
#pragma once

#include <functional>
#include <vector>

#include "backend/cpu/passes.h"

namespace kiln::cpu {

/// How a product holds its factors.
struct Factors {
  Words words = Words::floats;
  /// Quads are unsigned on the left, so 128 is added to signed bytes, and taken out again where the sums start.
  bool lifted = false;

  /// The fastest for a left side of this type, and weights that suit any kernel.
  static Factors of(const Simd& simd, DType left);
  /// The fastest that is exact for these weights, whose sums run along the axis.
  static Factors of(const Simd& simd, DType left, const Strided& weights, int64_t axis);
};

/// A packed right side: [panel][tap][depth][width]. The last panel has only as many vectors as it needs.
struct Panels {
  int64_t lanes = 0, width = 0;
  int64_t taps = 1, depth = 0, columns = 0;  ///< The depth counts words.
  Factors factors{};
  int64_t channels = depth;  ///< The elements in those words.

  static Panels of(const Simd& simd, Factors factors, int64_t vectors, int64_t taps, int64_t channels, int64_t columns);

  int64_t count() const { return divide_up(columns, width); }
  int64_t columns_of(int64_t panel) const { return std::min(width, columns - panel * width); }
  int64_t width_of(int64_t panel) const { return round_up(columns_of(panel), lanes); }
  int64_t start_of(int64_t panel) const { return panel * width * taps * depth; }
  /// Behind the panels lies what the sums of a lifted product start from.
  int64_t start_of_sums(int64_t panel) const { return round_up(columns, lanes) * taps * depth + panel * width; }
  int64_t floats() const { return round_up(columns, lanes) * (taps * depth + (factors.lifted ? 1 : 0)); }
};

/// Right sides as they lie: element [k][column] of a tap is at `first.at(k, column)`, moved by the two offsets.
struct RightSides {
  Patch first;
  Ints matrix_offsets, tap_offsets;
};

/// `to` is the panel's own place.
void pack_panel(const Simd& simd, const Panels& panels, int64_t panel, Patch matrix,
                std::span<const int64_t> tap_offsets, float* to, Workspace& workspace);
/// Packs the matrices one after the other.
void add_packing(const RightSides& from, const Panels& panels, float* to, Passes& passes);

/// The left side as words that are adjacent along the axis, on which each of `groups` takes `panels.depth` of them.
Strided words_along(const Strided& view, int64_t axis, int64_t groups, const Panels& panels, Passes& passes);

/// The numbers of vectors in a panel that are worth trying for so many columns, the widest first.
Ints panel_vectors(const Simd& simd, int64_t columns, Words words = Words::floats);
/// Estimated cycles on one core, with everything in the cache.
double product_cycles(const Simd& simd, const Panels& panels, int64_t rows);

/// Multiplies rows by one panel, in register tiles of nearly equal heights.
class Sweep {
 public:
  Sweep(const Simd& simd, int64_t rows, int64_t columns, Words words = Words::floats);
  /// Meanwhile prefetches `next_floats` from `product.next_panel`.
  void operator()(PanelProduct& product, int64_t next_floats = 0) const;

 private:
  int64_t tiles_, height_, taller_;
  const Simd::Multiply* by_height_;
};

/// Null if there is none for this panel, spacing and number of rows.
const Simd::Shallow* find_shallow(const Simd& simd, int64_t columns, int64_t spacing, int64_t rows);

struct Product {
  /// Sets `table[tap * rows + i]` for row `first + i` of a matrix.
  using Locate = std::function<void(int64_t matrix, int64_t first, int64_t rows, const float** table)>;

  Panels panels;
  const float* right = nullptr;
  int64_t matrices = 1, rows = 0;
  /// Whether the results of the matrices lie beside each other in the output, rather than below.
  bool side_by_side = false;
  Locate locate;
  const float* zeros = nullptr;  ///< What `locate` gives for padding.
  int64_t row_step = 0;          ///< The usual distance between rows of the left side.
};

void add_product(const Product& product, const FusedEpilogue& epilogue, Passes& passes);

}  // namespace kiln::cpu
