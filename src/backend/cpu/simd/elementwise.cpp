// Maps, copies and the loops along one row.
#include <limits>

#include "backend/cpu/simd/math.h"

namespace kiln::cpu::KILN_ISA {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

template <class Function, size_t... Operand>
void map_rows(const Rows* in, float* out, int64_t out_stride, int64_t rows, int64_t columns) {
  const std::array<Rows, sizeof...(Operand)> operands{in[Operand]...};
  for (int64_t row = 0; row < rows; ++row, out += out_stride) {
    each_vector(columns, [&](int64_t at, auto part) KILN_INLINED {
      part.store(Function{}(part.load(operands[Operand].data + row * operands[Operand].stride + at)...), out + at);
    });
  }
}

template <class Function>
void install_map(Simd& simd, Fn fn, Function /*function*/) {
  Simd::Map& entry = simd.map[static_cast<size_t>(fn)];
  if constexpr (std::is_invocable_v<Function, Vector>) {
    entry = map_rows<Function, 0>;
  } else if constexpr (std::is_invocable_v<Function, Vector, Vector>) {
    entry = map_rows<Function, 0, 1>;
  } else {
    entry = map_rows<Function, 0, 1, 2>;
  }
}

template <Vector (*Function)(Vector)>
struct Unary {
  HWY_INLINE Vector operator()(Vector x) const { return Function(x); }
};

HWY_INLINE Vector truth(hn::Mask<Floats> mask) { return hn::IfThenElseZero(mask, all(1)); }

void install_maps(Simd& simd) {
  install_map(simd, Fn::neg, [](Vector x) { return hn::Neg(x); });
  install_map(simd, Fn::abs, [](Vector x) { return hn::Abs(x); });
  install_map(simd, Fn::floor, [](Vector x) { return hn::Floor(x); });
  install_map(simd, Fn::ceil, [](Vector x) { return hn::Ceil(x); });
  install_map(simd, Fn::round, [](Vector x) { return hn::Round(x); });
  install_map(simd, Fn::sqrt, [](Vector x) { return hn::Sqrt(x); });
  install_map(simd, Fn::exp, Unary<exp>{});
  install_map(simd, Fn::erf, Unary<erf>{});
  install_map(simd, Fn::tanh, Unary<tanh>{});
  install_map(simd, Fn::sigmoid, Unary<sigmoid>{});
  install_map(simd, Fn::softplus, Unary<softplus>{});
  install_map(simd, Fn::silu, Unary<silu>{});
  install_map(simd, Fn::mish, Unary<mish>{});
  install_map(simd, Fn::gelu, Unary<gelu>{});
  install_map(simd, Fn::gelu_tanh, Unary<gelu_tanh>{});
  install_map(simd, Fn::add, [](Vector a, Vector b) { return a + b; });
  install_map(simd, Fn::sub, [](Vector a, Vector b) { return a - b; });
  install_map(simd, Fn::mul, [](Vector a, Vector b) { return a * b; });
  install_map(simd, Fn::div, [](Vector a, Vector b) { return a / b; });
  install_map(simd, Fn::min, [](Vector a, Vector b) { return lesser_of(a, b); });
  install_map(simd, Fn::max, [](Vector a, Vector b) { return greater_of(a, b); });
  install_map(simd, Fn::bit_not, [](Vector x) { return all(1) - x; });
  install_map(simd, Fn::bit_and, [](Vector a, Vector b) { return hn::And(a, b); });
  install_map(simd, Fn::bit_or, [](Vector a, Vector b) { return hn::Or(a, b); });
  install_map(simd, Fn::bit_xor, [](Vector a, Vector b) { return hn::Xor(a, b); });
  install_map(simd, Fn::equal, [](Vector a, Vector b) { return truth(a == b); });
  install_map(simd, Fn::less, [](Vector a, Vector b) { return truth(a < b); });
  install_map(simd, Fn::less_equal, [](Vector a, Vector b) { return truth(a <= b); });
  install_map(simd, Fn::select, [](Vector which, Vector a, Vector b) { return hn::IfThenElse(which == zero(), b, a); });
}

void copy_each(const float* from, int64_t from_row, int64_t from_column, float* to, int64_t to_row, int64_t to_column,
               int64_t rows, int64_t columns) {
  if (columns < 8 && rows > columns) {
    std::swap(rows, columns);
    std::swap(from_row, from_column);
    std::swap(to_row, to_column);
  }
  for (int64_t row = 0; row < rows; ++row, from += from_row, to += to_row) {
    for (int64_t at = 0; at < columns; ++at) std::memcpy(to + at * to_column, from + at * from_column, sizeof(float));
  }
}

/// to[column][row] = from[row][column], in squares. Each round of shuffles moves one bit from column to row.
template <int Side>
void transpose(const float* from, int64_t from_row, float* to, int64_t to_row, int64_t rows, int64_t columns) {
  const hn::CappedTag<float, Side> tag;
  const int64_t whole_rows = rows / Side * Side;
  const int64_t whole_columns = columns / Side * Side;
  for (int64_t column = 0; column < whole_columns; column += Side) {
    for (int64_t row = 0; row < whole_rows; row += Side) {
      std::array<hn::Vec<decltype(tag)>, Side> lines;
      KILN_UNROLL
      for (int i = 0; i < Side; ++i) lines[i] = hn::LoadU(tag, from + (row + i) * from_row + column);
      KILN_UNROLL
      for (int round = 1; round < Side; round *= 2) {
        const auto before = lines;
        KILN_UNROLL
        for (size_t i = 0; i < Side / 2; ++i) {
          lines[i] = hn::ConcatEven(tag, before[2 * i + 1], before[2 * i]);
          lines[i + Side / 2] = hn::ConcatOdd(tag, before[2 * i + 1], before[2 * i]);
        }
      }
      KILN_UNROLL
      for (int i = 0; i < Side; ++i) hn::StoreU(lines[i], tag, to + (column + i) * to_row + row);
    }
  }
  const auto rest = [&](int64_t row, int64_t column, int64_t height, int64_t width) {
    if (height == 0 || width == 0) return;
    const float* source = from + row * from_row + column;
    if constexpr (Side > 4) {
      transpose<4>(source, from_row, to + column * to_row + row, to_row, height, width);
    } else {
      copy_each(source, from_row, 1, to + column * to_row + row, 1, to_row, height, width);
    }
  };
  rest(whole_rows, 0, rows - whole_rows, whole_columns);
  rest(0, whole_columns, rows, columns - whole_columns);
}

void copy(const float* from, int64_t from_row, int64_t from_column, float* to, int64_t to_row, int64_t to_column,
          int64_t rows, int64_t columns) {
  if (to_row == 1 && (to_column != 1 || columns == 1)) {
    std::swap(rows, columns);
    std::swap(from_row, from_column);
    std::swap(to_row, to_column);
  }
  if (to_column == 1 && from_column == 1) {
    for (int64_t row = 0; row < rows; ++row, from += from_row, to += to_row) {
      each_vector(columns, [&](int64_t at, auto part) KILN_INLINED { part.store(part.load(from + at), to + at); });
    }
  } else if (to_column == 1 && from_column == 0) {
    for (int64_t row = 0; row < rows; ++row, from += from_row, to += to_row) {
      float value = 0;
      std::memcpy(&value, from, sizeof value);
      each_vector(columns, [&](int64_t at, auto part) KILN_INLINED { part.store(all(value), to + at); });
    }
  } else if (to_column == 1 && from_row == 1) {
    // NOLINTNEXTLINE(readability-suspicious-call-argument): the source's lines are the columns.
    transpose<lanes == 16 ? 16 : 4>(from, from_column, to, to_row, columns, rows);
  } else {
    copy_each(from, from_row, from_column, to, to_row, to_column, rows, columns);
  }
}

template <class Visit>
HWY_INLINE void with_fold(Fold fold, const Visit& visit) {
  switch (fold) {
    case Fold::sum: visit(zero(), [](Vector a, Vector b) { return a + b; }); break;
    case Fold::max: visit(all(-infinity), [](Vector a, Vector b) { return greater_of(a, b); }); break;
    case Fold::min: visit(all(infinity), [](Vector a, Vector b) { return lesser_of(a, b); }); break;
  }
}

void fold_each_row(Fold fold, Rows in, int64_t rows, int64_t columns, float* out) {
  with_fold(fold, [&](Vector neutral, auto combine) {
    for (int64_t row = 0; row < rows; ++row) {
      Vector total = neutral;
      each_vector(columns, [&](int64_t at, auto part) KILN_INLINED {
        total = combine(total, part.or_else(part.load(in.data + row * in.stride + at), neutral));
      });
      KILN_UNROLL
      for (int64_t left = lanes; left > 1; left /= 2) {
        total = combine(hn::ConcatEven(floats, total, total), hn::ConcatOdd(floats, total, total));
      }
      out[row] = hn::GetLane(total);
    }
  });
}

void fold_each_column(Fold fold, Rows in, int64_t rows, int64_t columns, float* out) {
  with_fold(fold, [&](Vector neutral, auto combine) {
    // A few rows at a time, so that memory is read nearly in order.
    for (int64_t first = 0; first < rows; first += 8) {
      const int64_t last = first + 8 < rows ? first + 8 : rows;
      each_vector(columns, [&](int64_t at, auto part) KILN_INLINED {
        Vector total = neutral;
        for (int64_t row = first; row < last; ++row) total = combine(total, part.load(in.data + row * in.stride + at));
        part.store(first == 0 ? total : combine(total, part.load(out + at)), out + at);
      });
    }
  });
}

void blend(const float* const* lines, const float* weights, int64_t count, float* out, int64_t columns) {
  each_vector(columns, [&](int64_t at, auto part) KILN_INLINED {
    Vector sum = all(weights[0]) * part.load(lines[0] + at);
    for (int64_t i = 1; i < count; ++i) sum = hn::MulAdd(all(weights[i]), part.load(lines[i] + at), sum);
    part.store(sum, out + at);
  });
}

/// Sums `term(position, part)` in stretches, so that a long row loses no accuracy.
template <class Term>
HWY_INLINE float sum_along(int64_t count, const Term& term) {
  constexpr int64_t stretch = 64 * lanes;
  double total = 0;
  for (int64_t first = 0; first < count; first += stretch) {
    Vector sum = zero();
    each_vector(count - first < stretch ? count - first : stretch,
                [&](int64_t at, auto part) KILN_INLINED { sum += part.or_else(term(first + at, part), zero()); });
    total += sum_of_lanes(sum);
  }
  return static_cast<float>(total);
}

float exponentiate(const float* in, float scale, const float* bias, float* out, int64_t count) {
  const auto score = [&](int64_t at, auto part) KILN_INLINED {
    return hn::MulAdd(part.load(in + at), all(scale), bias != nullptr ? part.load(bias + at) : zero());
  };
  Vector greatest = all(-infinity);
  each_vector(count, [&](int64_t at, auto part)
                         KILN_INLINED { greatest = hn::Max(greatest, part.or_else(score(at, part), all(-infinity))); });
  greatest = hn::MaxOfLanes(floats, greatest);  // It may miss a NaN, but the sum does not.
  return sum_along(count, [&](int64_t at, auto part) KILN_INLINED {
    const Vector power = exp2((score(at, part) - greatest) * all(log2e));
    part.store(power, out + at);
    return power;
  });
}

void normalize(const float* in, bool centred, float epsilon, float* out, int64_t count) {
  const auto size = static_cast<float>(count);
  const auto value = [&](int64_t at, auto part) KILN_INLINED { return part.load(in + at); };
  const Vector mean = centred ? all(sum_along(count, value) / size) : zero();
  const float squares = sum_along(count, [&](int64_t at, auto part) KILN_INLINED {
    const Vector deviation = value(at, part) - mean;
    return deviation * deviation;
  });
  const Vector factor = all(1 / __builtin_sqrtf(squares / size + epsilon));
  each_vector(count,
              [&](int64_t at, auto part) KILN_INLINED { part.store((value(at, part) - mean) * factor, out + at); });
}

}  // namespace

void install_elementwise(Simd& simd) {
  install_maps(simd);
  simd.copy = copy;
  simd.fold_each_row = fold_each_row;
  simd.fold_each_column = fold_each_column;
  simd.blend = blend;
  simd.exponentiate = exponentiate;
  simd.normalize = normalize;
}

}  // namespace kiln::cpu::KILN_ISA
