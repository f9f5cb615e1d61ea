#include "backend/cpu/layout.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "core/convert.h"

namespace kiln::cpu {

void copy_patch(const Simd& simd, Patch from, Patch to, int64_t rows, int64_t columns) {
  if (from.dtype == DType::f32 && to.dtype == DType::f32) {
    simd.copy(static_cast<const float*>(from.data), from.row_stride, from.column_stride, static_cast<float*>(to.data),
              to.row_stride, to.column_stride, rows, columns);
    return;
  }
  if (from.column_stride == 1 && to.column_stride == 1 && columns >= 4) {
    if (const Simd::Convert convert = simd.converter(from.dtype, to.dtype)) {
      return convert(from.data, from.row_stride, to.data, to.row_stride, rows, columns);
    }
    for (int64_t row = 0; row < rows && from.dtype == to.dtype; ++row) {
      std::memmove(to.at(row, 0).data, from.at(row, 0).data, columns * size_of(to.dtype));
    }
    if (from.dtype == to.dtype) return;
  }
  if (columns < 8 && rows > columns) {
    from = from.transposed();
    to = to.transposed();
    std::swap(rows, columns);
  }
  const LineConverter convert = line_converter(from.dtype, to.dtype);
  const int64_t from_step = from.column_stride * static_cast<int64_t>(size_of(from.dtype));
  const int64_t to_step = to.column_stride * static_cast<int64_t>(size_of(to.dtype));
  for (int64_t row = 0; row < rows; ++row) {
    convert(advance(from.data, from.dtype, row * from.row_stride), from_step,
            advance(to.data, to.dtype, row * to.row_stride), to_step, columns);
  }
}

Ints axis_range(int64_t first, int64_t end) {
  Ints axes;
  for (int64_t axis = first; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

Ints other_axes(const Strided& view, const Ints& axes) {
  Ints others = axis_range(0, std::ssize(view.shape));
  std::erase_if(others, [&](int64_t axis) { return std::ranges::count(axes, axis) > 0; });
  return others;
}

Ints in_memory_order(Ints axes, const Strided& view) {
  const auto width = [&](int64_t axis) {
    return view.shape[axis] == 1 || view.strides[axis] == 0 ? INT64_MAX : std::abs(view.strides[axis]);
  };
  std::ranges::sort(axes, [&](int64_t a, int64_t b) { return width(a) != width(b) ? width(a) > width(b) : a < b; });
  return axes;
}

Strided rearranged(const Strided& view, const Ints& from, const Ints& shape) {
  Strided result{view.data, view.dtype, shape, {}};
  for (const int64_t axis : from) result.strides.push_back(axis < 0 || view.shape[axis] == 1 ? 0 : view.strides[axis]);
  return result;
}

Strided broadcast(const Strided& view, const Ints& shape) {
  return rearranged(view, axis_range(0, std::ssize(shape)), shape);
}

Strided without_repeats(Strided view, const Ints& axes) {
  for (const int64_t axis : axes) {
    if (view.strides[axis] == 0) view.shape[axis] = std::min<int64_t>(view.shape[axis], 1);
  }
  return view;
}

Walk::Walk(const std::vector<Strided>& views, const Ints& axes) {
  for (const int64_t axis : axes) {
    const int64_t size = views[0].shape[axis];
    count_ *= size;
    if (size == 1) continue;
    Ints strides;
    bool merges = !sizes_.empty();
    for (size_t i = 0; i < views.size(); ++i) {
      strides.push_back(views[i].strides[axis]);
      merges = merges && strides_.back()[i] == strides[i] * size;
    }
    if (merges) {
      sizes_.back() *= size;
      strides_.back() = strides;
    } else {
      sizes_.push_back(size);
      strides_.push_back(strides);
    }
  }
  if (count_ <= 1) {
    sizes_ = {1};
    strides_ = {Ints(views.size(), 0)};
  }
}

}  // namespace kiln::cpu
