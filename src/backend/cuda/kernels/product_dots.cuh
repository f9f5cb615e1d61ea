// A product of few rows with constant weights. A team of lanes shares each column's dot products, and holds that
// column's weights before the rows exist.
#include "product.cuh"
#include "reduction.cuh"

DEVICE void compute(const Params& p) {
  constexpr int tile_columns = threads / team;
  const Tile<tile_rows, tile_columns> tile(p, blockIdx.x);
  const Index column = tile.first_column + static_cast<int>(threadIdx.x / team);
  const Index clamped = fn::min<Index>(column, columns(p) - 1);
  const int member = threadIdx.x % team;

  PackOf<RightView, 8> weights[turns];
  UNROLL for (int turn = 0; turn < turns; ++turn) {
    const int k = (turn * team + member) * 8;
    if (k < depth(p)) weights[turn] = load<RightView, 8>(p, clamped, k, k + 8);
  }
  ColumnExtras<1> by_column;
  by_column.read(p, 0, clamped, columns(p));
  await_inputs();

  float sums[tile_rows] = {};
  UNROLL for (int i = 0; i < tile_rows; ++i) {
    const Index row = fn::min<Index>(tile.first_row + i, rows(p) - 1);
    UNROLL for (int turn = 0; turn < turns; ++turn) {
      const int k = (turn * team + member) * 8;
      PackOf<LeftView, 8> values;
      if (k < depth(p)) values = load<LeftView, 8>(p, row, k, depth(p));
      UNROLL for (int j = 0; j < 8; ++j) sums[i] += values[j] * weights[turn][j];
    }
  }
  UNROLL for (int i = 0; i < tile_rows; ++i) {
    const Result result[1] = {combine_team<sum, team>(sums[i])};
    const Index row = tile.first_row + i;
    if (member != i % team || row >= rows(p) || column >= columns(p)) continue;
    CellExtras<1> by_cell;
    by_cell.read(p, row, column, columns(p));
    finish<1>(p, row, column, columns(p), result, by_column, by_cell);
  }
}
