#include "pointwise.cuh"

DEVICE void compute(const Params& p) {
  for_each_cell(p, [&](Index row, Index column, Result(&results)[width]) {
    Index at[rank];
    locate(p, row, column, at);
    UNROLL for (int i = 0; i < width; ++i) results[i] = start(p) + (position(p, at) + i) * step(p);
  });
}
