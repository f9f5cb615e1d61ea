// Each thread makes `width` adjacent columns of one row, with no help from others.
#pragma once

#include "epilogue.cuh"

/// `compute(row, column, results)` runs the main operator.
template <class Compute>
DEVICE void for_each_cell(const Params& p, Compute compute) {
  const Index id = static_cast<Index>(p.hints.own_piece()) * threads + static_cast<Index>(threadIdx.x);
  const Index per_row = ceil_div(columns(p), width);
  const bool exists = id < rows(p) * per_row;
  const Index row = rows_first ? id % rows(p) : id / per_row;
  const Index column = (rows_first ? id / rows(p) : id % per_row) * width;
  ColumnExtras<width> by_column;
  if (exists) by_column.read(p, row, column, columns(p));
  await_inputs();
  if (!exists) return;
  CellExtras<width> by_cell;
  by_cell.read(p, row, column, columns(p));
  Result results[width];
  compute(row, column, results);
  finish<width>(p, row, column, columns(p), results, by_column, by_cell);
}

/// `width` adjacent elements of an operand.
template <class T>
DEVICE Pack<T, width> load_adjacent(const T* from) {
  Pack<T, width> pack;
  constexpr int run = width % 2 == 0 ? width : 1;  // An odd width is for rows that allow no wide loads.
  UNROLL for (int i = 0; i < width; i += run) pack.template read<run>(i, from + i);
  return pack;
}
