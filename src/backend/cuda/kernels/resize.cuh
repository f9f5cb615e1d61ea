#include "pointwise.cuh"

DEVICE void compute(const Params& p) {
  for_each_cell(p, [&](Index row, Index column, Result(&results)[width]) {
    Index at[rank];
    locate(p, row, column, at);
    Index offset = kept_offset(p, at);
    Weight fractions[greater(moved_axes, 1)];
    UNROLL for (int i = 0; i < moved_axes; ++i) {
      const Index unit = divisor(p, i);
      const Index wanted = at[moved_axis(i)] * step(p, i) + start(p, i);
      const Index clamped = fn::min<Index>(fn::max<Index>(wanted, 0), (extent(p, i) - 1) * unit);
      offset += clamped / unit * pitch(p, i);
      fractions[i] = static_cast<Weight>(clamped % unit) * (1 / static_cast<Weight>(unit));
    }
    UNROLL for (int corner = 0; corner < (linear ? 1 << moved_axes : 1); ++corner) {
      Weight weight = 1;
      Index neighbour = offset;
      UNROLL for (int i = 0; linear && i < moved_axes; ++i) {
        const bool far = (corner >> i) % 2 != 0;
        weight *= far ? fractions[i] : 1 - fractions[i];
        if (far) neighbour += pitch(p, i);
      }
      Pack<Stored, width> loaded;
      if (corner == 0 || weight != 0) loaded = load_adjacent(source(p) + neighbour);
      UNROLL for (int i = 0; i < width; ++i) {
        results[i] = linear ? static_cast<Result>((corner == 0 ? 0 : results[i]) + weight * loaded[i]) : loaded[i];
      }
    }
  });
}
