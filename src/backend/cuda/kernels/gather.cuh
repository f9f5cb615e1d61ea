#include "pointwise.cuh"

DEVICE void compute(const Params& p) {
  for_each_cell(p, [&](Index row, Index column, Result(&results)[width]) {
    Index at[rank];
    locate(p, row, column, at);
    i64 index = indices(p)[index_offset(p, at)];
    if (index < 0) index += length(p);
    Pack<Stored, width> loaded;
    if (index >= 0 && index < length(p)) {
      loaded = load_adjacent(source(p) + (table_offset(p, at) + static_cast<Index>(index) * pitch(p)));
    }
    UNROLL for (int i = 0; i < width; ++i) results[i] = loaded[i];
  });
}
