// A product of any types and strides, tiled through shared memory. Each thread makes 4 x 4 results.
#include "product.cuh"

constexpr int across = tile_columns / 4;
constexpr int down = tile_rows / 4;
constexpr int tile_depth = 8;

template <class Operand, int Count>
class Stage {
 public:
  DEVICE Stage(const Params& p, Index batch, Index first, Index end) {
    UNROLL for (int i = 0; i < turns; ++i) rows_[i] = Operand::row(p, batch, fn::min<Index>(first + row(i), end - 1));
  }

  DEVICE void fill(const Params& p, Index first_k, Result (&tile)[tile_depth][Count + 4]) const {
    const Index k = first_k + static_cast<int>(threadIdx.x % tile_depth);
    UNROLL for (int i = 0; i < turns; ++i) {
      Index offset = 0;
      const bool exists = k < depth(p) && Operand::locate(p, rows_[i], k, offset);
      if (row(i) < Count) tile[threadIdx.x % tile_depth][row(i)] = exists ? widen(Operand::data(p)[offset]) : 0;
    }
  }

 private:
  static constexpr int turns = ceil_div(Count * tile_depth, threads);
  static DEVICE int row(int turn) { return (turn * threads + threadIdx.x) / tile_depth; }
  typename Operand::Row rows_[turns];
};

DEVICE void compute(const Params& p) {
  __shared__ __align__(16) Result left[tile_depth][tile_rows + 4];
  __shared__ __align__(16) Result right[tile_depth][tile_columns + 4];
  const Tile<tile_rows, tile_columns> tile(p, blockIdx.x);
  const Stage<Left, tile_rows> left_stage(p, tile.batch, tile.first_row, rows(p));
  const Stage<Right, tile_columns> right_stage(p, tile.batch, tile.first_column, columns(p));
  const int row = threadIdx.x / across * 4;
  const int column = threadIdx.x % across * 4;
  await_inputs();

  Result sums[4][4] = {};
  for (Index first_k = 0; first_k < depth(p); first_k += tile_depth) {
    left_stage.fill(p, first_k, left);
    right_stage.fill(p, first_k, right);
    __syncthreads();
    UNROLL for (int k = 0; k < tile_depth; ++k) {
      UNROLL for (int i = 0; i < 16; ++i) {
        sums[i / 4][i % 4] = fn::add(sums[i / 4][i % 4], fn::mul(left[k][row + i / 4], right[k][column + i % 4]));
      }
    }
    __syncthreads();
  }

  // One copy of the epilogue compiles faster than sixteen.
  Result results[16];
  UNROLL for (int i = 0; i < 16; ++i) results[i] = sums[i / 4][i % 4];
#pragma unroll 1
  for (int i = 0; i < 16; ++i) {
    const Index at = tile.output_row(p, row + i / 4);
    const Index place = tile.output_column(p, column + i % 4);
    if (at >= 0 && place < tile.output_end(p)) finish<1>(p, at, place, tile.output_end(p), {results[i]});
  }
}
