#include "pointwise.cuh"

DEVICE void compute(const Params& p) {
  for_each_cell(p, [&](Index row, Index column, Result(&results)[width]) {
    const auto loaded = load<In, width>(p, row, column, columns(p));
    UNROLL for (int i = 0; i < width; ++i) results[i] = loaded[i];
  });
}
