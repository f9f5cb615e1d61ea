// The formulas of the operators that read a neighbourhood.
#include <algorithm>

#include "reference/formula.h"

namespace kiln::reference {
namespace {

struct Sliding {
  Sliding(const Window& window, const Bindings& sizes)
      : window(window),
        before(kiln::evaluate(window.before, sizes)),
        after(kiln::evaluate(window.after, sizes)),
        tap(window.size.size()) {}

  int64_t position(const Ints& index, size_t axis) const {
    return index[axis + 2] * window.stride[axis] + tap[axis] * window.dilation[axis] - before[axis];
  }

  /// Moves `offset` to the input position that the tap reads; false if that is padding.
  bool reads(const Operand& x, const Ints& index, int64_t& offset) const {
    for (size_t axis = 0; axis < tap.size(); ++axis) {
      const int64_t at = position(index, axis);
      if (at < 0 || at >= x.size(axis + 2)) return false;
      offset += at * x.stride(axis + 2);
    }
    return true;
  }

  /// Moves `offset` to the input position whose tap lands on `index`; false if there is none.
  bool receives(const Operand& x, const Ints& index, int64_t& offset) const {
    for (size_t axis = 0; axis < tap.size(); ++axis) {
      const int64_t scaled = index[axis + 2] + before[axis] - tap[axis] * window.dilation[axis];
      const int64_t at = scaled / window.stride[axis];
      if (scaled < 0 || scaled % window.stride[axis] != 0 || at >= x.size(axis + 2)) return false;
      offset += at * x.stride(axis + 2);
    }
    return true;
  }

  bool within_padding(const Operand& x, const Ints& index) const {
    for (size_t axis = 0; axis < tap.size(); ++axis) {
      if (position(index, axis) >= x.size(axis + 2) + after[axis]) return false;
    }
    return true;
  }

  int64_t tap_offset(const Operand& weights) const {
    int64_t offset = 0;
    for (size_t axis = 0; axis < tap.size(); ++axis) offset += tap[axis] * weights.stride(axis + 2);
    return offset;
  }

  bool next_tap() { return advance(tap, window.size); }

  Window window;
  Ints before, after, tap;
};

/// Where a Resize samples.
struct Grid {
  /// The value at `index`, given that the axes before `axis` have led to `offset`.
  Scalar sample(const Ints& index, size_t axis, int64_t offset) const {
    if (axis == index.size()) return x.at(offset);
    const int64_t scaled =
        std::clamp<int64_t>(index[axis] * step[axis] + start[axis], 0, (x.size(axis) - 1) * divisor[axis]);
    offset += scaled / divisor[axis] * x.stride(axis);
    const Scalar low = sample(index, axis + 1, offset);
    if (!linear || scaled % divisor[axis] == 0) return low;
    const double weight = static_cast<double>(scaled % divisor[axis]) / static_cast<double>(divisor[axis]);
    return {(1 - weight) * low.real + weight * sample(index, axis + 1, offset + x.stride(axis)).real};
  }

  Operand x;
  Ints step, start, divisor;
  bool linear;
};

}  // namespace

Formula formula(const Conv& op, const Operands& in, const Bindings& sizes) {
  // A double holds every sum of bytes' products exactly.
  return {is_byte(in[0].dtype()) ? DType::i32 : DType::f64,
          [x = in[0], w = in[1], groups = op.groups, sliding = Sliding(op.window, sizes)](const Ints& index) mutable {
            const int64_t channels = w.size(1);
            const int64_t group = index[1] / (w.size(0) / groups);
            double total = 0;
            do {
              int64_t from = index[0] * x.stride(0) + group * channels * x.stride(1);
              if (!sliding.reads(x, index, from)) continue;
              const int64_t filter = index[1] * w.stride(0) + sliding.tap_offset(w);
              for (int64_t c = 0; c < channels; ++c) {
                total += x.real(from + c * x.stride(1)) * w.real(filter + c * w.stride(1));
              }
            } while (sliding.next_tap());
            return Scalar{total, is_byte(x.dtype()) ? wrapped(static_cast<int64_t>(total), DType::i32) : 0};
          }};
}

Formula formula(const ConvTranspose& op, const Operands& in, const Bindings& sizes) {
  return {DType::f64,
          [x = in[0], w = in[1], groups = op.groups, sliding = Sliding(op.window, sizes)](const Ints& index) mutable {
            const int64_t channels = w.size(0) / groups;
            const int64_t first = index[1] / w.size(1) * channels;
            double total = 0;
            do {
              int64_t from = index[0] * x.stride(0);
              if (!sliding.receives(x, index, from)) continue;
              const int64_t filter = index[1] % w.size(1) * w.stride(1) + sliding.tap_offset(w);
              for (int64_t c = first; c < first + channels; ++c) {
                total += x.real(from + c * x.stride(1)) * w.real(filter + c * w.stride(0));
              }
            } while (sliding.next_tap());
            return Scalar{total};
          }};
}

Formula formula(const Pool& op, const Operands& in, const Bindings& sizes) {
  return {in[0].dtype(), [x = in[0], kind = op.kind, sliding = Sliding(op.window, sizes)](const Ints& index) mutable {
            const bool max = kind == Pool::Kind::max;
            Scalar total = max ? extreme(Fn::max, x.dtype()) : Scalar{};
            double taps = 0;
            do {
              int64_t from = index[0] * x.stride(0) + index[1] * x.stride(1);
              const bool inside = sliding.reads(x, index, from);
              if (inside) total = compute(max ? Fn::max : Fn::add, x.dtype(), total, x.at(from));
              if (inside || (kind == Pool::Kind::mean_with_padding && sliding.within_padding(x, index))) ++taps;
            } while (sliding.next_tap());
            return max ? total : Scalar{total.real / taps};
          }};
}

Formula formula(const Resize& op, const Operands& in, const Bindings& sizes) {
  const Grid grid{in[0], kiln::evaluate(op.step, sizes), kiln::evaluate(op.offset, sizes),
                  kiln::evaluate(op.divisor, sizes), op.linear};
  return {in[0].dtype(), [grid](const Ints& index) { return grid.sample(index, 0, 0); }};
}

}  // namespace kiln::reference
