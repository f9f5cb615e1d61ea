#include "backend/cuda/codegen/axes.h"

#include <algorithm>
#include <numeric>

namespace kiln::cuda {

std::vector<Extent> merged_axes(const View& view, const Ints& axes) {
  std::vector<Extent> extents;
  for (const int64_t axis : axes) {
    const Extent next{view.shape[axis], view.strides[axis]};
    if (next.size == 1) continue;
    if (!extents.empty() && extents.back().stride == next.size * next.stride) {
      extents.back() = {extents.back().size * next.size, next.stride};
    } else {
      extents.push_back(next);
    }
  }
  return extents;
}

Ints axes_between(int64_t first, int64_t end) {
  Ints axes(std::max<int64_t>(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Ints without(Ints axes, const Ints& removed) {
  std::erase_if(axes, [&](int64_t axis) { return std::ranges::count(removed, axis) > 0; });
  return axes;
}

Ints memory_order(const View& view) {
  // Any size above 1 orders open strides as the real ones are ordered.
  const auto width = [&](int64_t axis) {
    return std::abs(view.strides[axis]
                        .substitute([](const Dim::Atom& symbol) {
                          return std::clamp<int64_t>(256, symbol.bounds.least, symbol.bounds.greatest);
                        })
                        .value());
  };
  Ints axes = axes_between(0, view.rank());
  std::erase_if(axes, [&](int64_t axis) { return view.shape[axis] == 1; });
  std::ranges::stable_sort(axes, std::greater<>(), width);
  return axes;
}

Ints in_memory_order(const View& view, const Ints& axes) {
  const Ints order = memory_order(view);
  return without(order, without(order, axes));
}

Dim count_along(const View& view, const Ints& axes) { return product(with_axes(view, axes).shape); }

bool repeats_along(const View& view, const Ints& axes) {
  return std::ranges::all_of(merged_axes(view, axes), [](const Extent& extent) { return extent.stride == 0; });
}

bool is_column_extra(const View& extra, const Ints& rows) { return extra.constant && repeats_along(extra, rows); }

int64_t adjacent_run(const View& view, const Ints& columns, int64_t longest) {
  std::vector<Extent> others = merged_axes(view, columns);
  if (others.empty() || others.back().stride != 1) return 1;
  const Dim length = others.back().size;
  others.pop_back();
  for (const Extent& extent : merged_axes(view, without(axes_between(0, view.rank()), columns)))
    others.push_back(extent);

  const auto element = static_cast<int64_t>(size_of(view.dtype));
  for (int64_t run = longest; run > 1; run /= 2) {
    const int64_t bytes = std::min<int64_t>(16, run * element);
    const auto aligned = [&](const Extent& extent) { return extent.stride.multiple_of(bytes / element); };
    if (length.multiple_of(run) && offset_alignment(view) >= bytes && std::ranges::all_of(others, aligned)) return run;
  }
  return 1;
}

int64_t load_width(const View& view, const Ints& columns) {
  return std::min(adjacent_run(view, columns), per_load(view.dtype));
}

bool coincide(const View& a, const View& b) {
  if (a.buffer != b.buffer || a.offset != b.offset || a.shape != b.shape) return false;
  return std::ranges::all_of(axes_between(0, a.rank()),
                             [&](int64_t axis) { return a.shape[axis] == 1 || a.strides[axis] == b.strides[axis]; });
}

View with_axes(const View& view, const Ints& axes) {
  View picked = view;
  picked.shape.clear();
  picked.strides.clear();
  for (const int64_t axis : axes) {
    picked.shape.push_back(view.shape[axis]);
    picked.strides.push_back(view.strides[axis]);
  }
  return picked;
}

}  // namespace kiln::cuda
