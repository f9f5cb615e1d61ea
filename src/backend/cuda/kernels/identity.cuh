#include "pointwise.cuh"

KERNEL(const __grid_constant__ Params p) {
  for_each_cell(p, [&](Index row, Index column, Result(&results)[width]) {
    const auto loaded = load<In, width>(p, row, column, columns(p));
    UNROLL for (int i = 0; i < width; ++i) results[i] = loaded[i];
  });
}
