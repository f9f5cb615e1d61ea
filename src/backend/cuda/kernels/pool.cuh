#include "pointwise.cuh"

DEVICE void compute(const Params& p) {
  for_each_cell(p, [&](Index row, Index column, Result(&results)[width]) {
    Index at[rank];
    locate(p, row, column, at);
    UNROLL for (Result& result : results) result = takes_max ? lowest<Result>() : Result{};
    int counted = 0;
#pragma unroll(taps <= 16 ? taps : 4)
    for (int tap = 0; tap < taps; ++tap) {
      Index offset = plane_offset(p, at);
      bool inside = true;
      bool inside_padding = true;
      int rest = tap;
      UNROLL for (int axis = rank - 3; axis >= 0; --axis) {
        const Index position = at[axis + 2] * stride(axis) + rest % size(axis) * dilation(axis) - before(p, axis);
        rest /= size(axis);
        inside = inside && position >= 0 && position < extent(p, axis);
        inside_padding = inside_padding && position < extent(p, axis) + after(p, axis);
        offset += position * pitch(p, axis);
      }
      counted += counts_padding ? inside_padding : inside;
      Pack<Stored, width> loaded;
      if (inside) loaded = load_adjacent(source(p) + offset);
      UNROLL for (int i = 0; i < width; ++i) {
        results[i] = takes_max ? (inside ? fn::max(results[i], loaded[i]) : results[i]) : results[i] + loaded[i];
      }
    }
    if (!takes_max) {
      UNROLL for (Result& result : results) result = result / counted;
    }
  });
}
