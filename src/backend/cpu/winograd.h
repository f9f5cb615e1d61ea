// 3 x 3 convolution by Winograd's method: input tiles go to (m + 2)² points, each point is a matrix product over the
// channels, and the sums come back as m x m outputs. A dilated convolution is a plain one on each interleaved grid.
#pragma once

#include "backend/cpu/gemm.h"

namespace kiln::cpu {

struct WinogradVariant {
  Simd::Winograd transforms;
  Panels panels;       ///< With a tap for each point.
  int64_t most_tiles;  ///< In a block, which shares one pass over the weights.
  /// Whether the filters are stored as they are, and transformed anew for each block. That is more arithmetic, but a
  /// fraction of the memory to hold and to fetch.
  bool live = false;

  int64_t stored_floats() const { return live ? panels.floats() / panels.taps * 9 : panels.floats(); }
  /// Whether the blocks are too few to occupy the threads, which then share the transformed input through scratch.
  bool shares_input(int64_t tiles, int64_t threads) const {
    return divide_up(tiles, most_tiles) < 4 * threads && threads > 1 && panels.count() > 1;
  }
};

/// The first output of each tile along an axis, grid by grid.
Ints tile_starts(int64_t outputs, int64_t size, int64_t dilation);

void pack_filters(const WinogradVariant& variant, const Strided& from, float* to, Passes& passes);
/// `weights` are those of `pack_filters`.
void add_winograd(const Problem& problem, const WinogradVariant& variant, const float* weights, Passes& passes);

}  // namespace kiln::cpu
