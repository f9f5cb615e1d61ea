// Questions about how the axes of a view lie in memory.
#pragma once

#include <vector>

#include "backend/schedule.h"

namespace kiln::cuda {

struct Extent {
  Dim size, stride;
};

/// These axes, outermost first, without those of size 1 and with neighbours joined where the strides allow.
std::vector<Extent> merged_axes(const View& view, const Ints& axes);

/// first, first + 1, ... up to `end`.
Ints axes_between(int64_t first, int64_t end);
/// Those of `axes` that are not in `removed`.
Ints without(Ints axes, const Ints& removed);
/// The axes whose size is not 1, from the widest stride to the narrowest.
Ints memory_order(const View& view);
/// Those of `axes` that `memory_order` has, in its order.
Ints in_memory_order(const View& view, const Ints& axes);
Dim count_along(const View& view, const Ints& axes);
/// Whether every position along these axes is the same element.
bool repeats_along(const View& view, const Ints& axes);

/// Whether it is a constant that is the same in every row, as a bias is.
bool is_column_extra(const View& extra, const Ints& rows);

/// The longest run, a power of two up to `longest`, of `columns` that is adjacent and aligned wherever it starts at a
/// multiple of its length.
int64_t adjacent_run(const View& view, const Ints& columns, int64_t longest = 8);
/// How many elements fill the widest load, of 16 bytes.
inline int64_t per_load(DType dtype) { return 16 / static_cast<int64_t>(size_of(dtype)); }
/// As much of the `adjacent_run` as one load takes.
int64_t load_width(const View& view, const Ints& columns);

/// Whether both give the same element for every index.
bool coincide(const View& a, const View& b);

/// The view with only these axes, in this order.
View with_axes(const View& view, const Ints& axes);

}  // namespace kiln::cuda
