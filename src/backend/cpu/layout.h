// Addressing strided elements.
#pragma once

#include <cstddef>
#include <vector>

#include "backend/cpu/simd.h"
#include "core/tensor.h"

namespace kiln::cpu {

/// Many processors divide 32 bits several times as fast as 64.
constexpr int64_t divide(int64_t a, int64_t b) {
  return (a | b) >> 32 == 0 ? int64_t{static_cast<uint32_t>(a) / static_cast<uint32_t>(b)} : a / b;
}
constexpr int64_t divide_up(int64_t a, int64_t b) { return divide(a + b - 1, b); }
constexpr int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }
/// The size of equal pieces of `count`, each a multiple of `unit`, if none should be much above `most`.
constexpr int64_t even_piece(int64_t count, int64_t most, int64_t unit = 1) {
  return count <= 0 ? unit : round_up(divide_up(count, divide_up(count, most < unit ? unit : most)), unit);
}
/// For rows of so many floats: an odd number of cache lines, so that they do not compete for a set.
constexpr int64_t odd_pitch(int64_t floats) { return (divide_up(floats, 16) | 1) * 16; }

inline std::byte* advance(void* data, DType dtype, int64_t elements) {
  return static_cast<std::byte*>(data) + elements * (dtype == DType::f32 ? 4 : static_cast<int64_t>(size_of(dtype)));
}

/// A corner of a matrix. Its size is passed beside it.
struct Patch {
  void* data = nullptr;
  DType dtype = DType::f32;
  int64_t row_stride = 0, column_stride = 1;

  Patch moved(int64_t elements) const { return {advance(data, dtype, elements), dtype, row_stride, column_stride}; }
  Patch at(int64_t row, int64_t column) const { return moved(row * row_stride + column * column_stride); }
  Patch transposed() const { return {data, dtype, column_stride, row_stride}; }
};

/// Converts as a Cast does.
void copy_patch(const Simd& simd, Patch from, Patch to, int64_t rows, int64_t columns);

/// first, first + 1, ..., end - 1
Ints axis_range(int64_t first, int64_t end);
/// The axes of a view that are not among `axes`.
Ints other_axes(const Strided& view, const Ints& axes);
/// From the widest stride in `view` to the narrowest.
Ints in_memory_order(Ints axes, const Strided& view);
/// Axis i of the result is axis `from[i]` of the view, or a broadcast where that is -1 or has size 1.
Strided rearranged(const Strided& view, const Ints& from, const Ints& shape);
Strided broadcast(const Strided& view, const Ints& shape);
/// Undoes broadcasts along these axes.
Strided without_repeats(Strided view, const Ints& axes);

/// Some axes of views of one shape, counted through as one index with the last axis fastest. Neighbouring axes are
/// merged where every view allows it.
class Walk {
 public:
  Walk(const std::vector<Strided>& views, const Ints& axes);

  int64_t count() const { return count_; }
  int64_t offset(size_t view, int64_t index) const {
    int64_t offset = 0;
    for (size_t axis = sizes_.size() - 1; axis > 0; --axis) {
      const int64_t outer = divide(index, sizes_[axis]);
      offset += (index - outer * sizes_[axis]) * strides_[axis][view];
      index = outer;
    }
    return offset + index * strides_[0][view];
  }
  /// A run is a stretch of indices over which every view moves by its `step`.
  int64_t run_length() const { return sizes_.back(); }
  int64_t run_from(int64_t index) const { return is_one_run() ? count_ - index : run_length() - index % run_length(); }
  bool is_one_run() const { return sizes_.size() == 1; }
  int64_t step(size_t view) const { return strides_.back()[view]; }

 private:
  int64_t count_ = 1;
  Ints sizes_;
  std::vector<Ints> strides_;  ///< [axis][view]
};

}  // namespace kiln::cpu
