// An element and its position become one unsigned integer, so that plain comparisons give a stable order.
#include <algorithm>
#include <limits>

#include "backend/cpu/kernels.h"
#include "backend/cpu/scalar.h"

namespace kiln::cpu {
namespace {

/// The bits of a value of a lane type, changed so that they order as it does.
template <class Bits>
Bits ordered_bits(Bits bits, DType dtype) {
  constexpr Bits sign = Bits{1} << (8 * sizeof(Bits) - 1);
  constexpr auto infinite = static_cast<Bits>(sizeof(Bits) == 4 ? 0x7F800000U : 0x7FF0000000000000U);
  if (!is_floating(dtype)) return dtype == DType::i64 ? bits ^ sign : bits;
  const Bits magnitude = bits & ~sign;
  if (magnitude > infinite) return std::numeric_limits<Bits>::max();
  return (bits & sign) != 0 ? sign - magnitude : sign + magnitude;
}

struct Sorting {
  static constexpr int64_t block = 1024;

  /// An Entry has the element's `Bits` in its upper half, and its position in the lower.
  template <class Bits, class Entry>
  void sort_row(int64_t row, Workspace& workspace) const {
    // Whenever there is no more room, only the best stay, and the worst of those bars most that follow.
    const int64_t room = std::min(length, 2 * count + 64);
    auto* entries = workspace.get<Entry>(Workspace::Use::table, room);
    auto* values = workspace.get<Bits>(Workspace::Use::left, block);
    const Bits flip = descending ? std::numeric_limits<Bits>::max() : 0;
    Entry bar = ~Entry{0};
    int64_t held = 0;
    for (int64_t first = 0; first < length; first += block) {
      const int64_t size = std::min(block, length - first);
      copy_patch(*simd, source.moved(rows.offset(0, row)).at(0, first), {values, lane}, 1, size);
      for (int64_t i = 0; i < size; ++i) {
        const Entry entry = Entry{ordered_bits(values[i], lane) ^ flip} << (4 * sizeof(Entry)) | Entry(first + i);
        if (entry > bar) continue;
        if (held == room) {
          std::nth_element(entries, entries + count - 1, entries + held);
          bar = entries[count - 1];
          held = count;
        }
        entries[held++] = entry;
      }
    }
    std::nth_element(entries, entries + count, entries + held);
    std::sort(entries, entries + count);

    auto* positions = workspace.get<int64_t>(Workspace::Use::results, count);
    for (int64_t i = 0; i < count; ++i) positions[i] = static_cast<int64_t>(entries[i] & Entry(Bits(~Bits{0})));
    epilogue.write({positions, DType::i64}, row, 1, 0, count, workspace);
  }

  const Simd* simd;
  Patch source;
  Walk rows;
  DType lane;
  int64_t length, count;
  bool descending;
  Epilogue epilogue;
};

}  // namespace

void plan_sort(const Problem& problem, Passes& passes) {
  const Strided& x = problem.operands[0];
  const int64_t axis = std::ssize(x.shape) - 1;
  const Ints row_axes = axis_range(0, axis);
  const int64_t length = x.shape[axis];
  const bool narrow = lane_type(x.dtype) == DType::f32;
  const Sorting sorting{&passes.simd(),
                        {x.data, x.dtype, 0, x.strides[axis]},
                        Walk({x}, row_axes),
                        narrow && length > UINT32_MAX ? DType::f64 : lane_type(x.dtype),
                        length,
                        problem.destination.out.shape[axis],
                        std::get<Sort>(problem.op).descending,
                        Epilogue(passes.simd(), problem.destination, row_axes, {axis})};
  passes.add_ranges(sorting.rows.count(), 8 * length + 64, [sorting](int64_t first, int64_t end, Workspace& workspace) {
    for (int64_t row = first; row < end; ++row) {
      sorting.lane == DType::f32 ? sorting.sort_row<uint32_t, uint64_t>(row, workspace)
                                 : sorting.sort_row<uint64_t, __uint128_t>(row, workspace);
    }
  });
}

}  // namespace kiln::cpu
