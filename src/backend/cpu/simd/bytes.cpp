// Into and out of bytes, and Winograd's transforms of integers.
#include "backend/cpu/simd/vector.h"

namespace kiln::cpu::KILN_ISA {
namespace {

constexpr hn::Rebind<int32_t, Floats> integers;
constexpr hn::Rebind<uint32_t, Floats> naturals;

/// One element for each lane. Only `count` of them are touched in memory.
template <class T>
HWY_INLINE auto load_some(const T* from, int64_t count) {
  const hn::Rebind<T, Floats> tag;
  if (count >= lanes) return hn::LoadU(tag, from);
  std::array<T, lanes> elements{};
  for (int64_t i = 0; i < count; ++i) std::memcpy(&elements[i], from + i, sizeof(T));
  return hn::LoadU(tag, elements.data());
}

template <class T>
HWY_INLINE void store_some(hn::Vec<hn::Rebind<T, Floats>> value, T* to, int64_t count) {
  const hn::Rebind<T, Floats> tag;
  if (count >= lanes) return hn::StoreU(value, tag, to);
  std::array<T, lanes> elements;
  hn::StoreU(value, tag, elements.data());
  for (int64_t i = 0; i < count; ++i) to[i] = elements[i];
}

template <class T>
HWY_INLINE Vector floats_from(const T* from, int64_t count) {
  if constexpr (sizeof(T) == 1) {
    return hn::ConvertTo(floats, hn::PromoteTo(integers, load_some(from, count)));
  } else {
    return hn::ConvertTo(floats, load_some(from, count));
  }
}

/// Stores round(x) + zero, saturated, and 0 for a NaN.
class ByteRounder {
 public:
  HWY_INLINE ByteRounder(bool is_signed, float zero)
      : least_(all((is_signed ? -128.F : 0.F) - zero)),
        greatest_(all((is_signed ? 127.F : 255.F) - zero)),
        zero_(hn::Set(naturals, static_cast<uint32_t>(static_cast<int32_t>(zero)))) {}

  HWY_INLINE void store(Vector x, uint8_t* to, int64_t count) const {
    // Adding this leaves the nearest whole number in the lowest bits.
    const Vector shifted = hn::Min(hn::Max(x, least_), greatest_) + all(0x1.8p23F);
    const auto bits = hn::IfThenElseZero(hn::RebindMask(naturals, x == x), hn::BitCast(naturals, shifted) + zero_);
    store_some(hn::TruncateTo(hn::Rebind<uint8_t, Floats>(), bits), to, count);
  }

 private:
  Vector least_, greatest_;
  hn::Vec<decltype(naturals)> zero_;
};

template <class From, class To>
void convert(const void* from, int64_t from_row, void* to, int64_t to_row, int64_t rows, int64_t columns) {
  const ByteRounder rounder(std::is_signed_v<To>, 0);
  for (int64_t row = 0; row < rows; ++row) {
    const From* source = static_cast<const From*>(from) + row * from_row;
    To* target = static_cast<To*>(to) + row * to_row;
    int64_t at = 0;
    if constexpr (std::is_same_v<To, int16_t>) {
      const hn::ScalableTag<To> tag;
      for (; at + 2 * lanes <= columns; at += 2 * lanes) {
        hn::StoreU(hn::PromoteTo(tag, hn::LoadU(hn::Rebind<From, decltype(tag)>(), source + at)), tag, target + at);
      }
      for (; at < columns; ++at) target[at] = source[at];  // NOLINT(bugprone-signed-char-misuse): they are numbers.
    } else if constexpr (std::is_same_v<To, float>) {
      for (; at < columns; at += lanes) store_some(floats_from(source + at, columns - at), target + at, columns - at);
    } else {
      for (; at < columns; at += lanes) {
        const Vector whole = hn::Trunc(load_some(source + at, columns - at));
        rounder.store(whole, reinterpret_cast<uint8_t*>(target + at), columns - at);
      }
    }
  }
}

Simd::Convert converter(DType from, DType to) {
  const bool is_signed = from == DType::i8 || to == DType::i8;
  if (from == DType::i32 && to == DType::f32) return convert<int32_t, float>;
  if (is_byte(from) && to == DType::f32) return is_signed ? convert<int8_t, float> : convert<uint8_t, float>;
  if (is_byte(from) && to == DType::i16) return is_signed ? convert<int8_t, int16_t> : convert<uint8_t, int16_t>;
  if (from == DType::f32 && is_byte(to)) return is_signed ? convert<float, int8_t> : convert<float, uint8_t>;
  return nullptr;
}

/// A vector of columns, through some rows.
template <size_t Height>
HWY_INLINE void rescale_rows(const Rescaling& how, Rows sums, int64_t first, int64_t end, int64_t column,
                             int64_t count) {
  const auto vector_of = [&](const ByColumn& numbers) KILN_INLINED {
    if (numbers.data == nullptr) return all(numbers.value);
    return numbers.step == 0 ? all(*numbers.data) : load_some(numbers.data + column, count);
  };
  const auto offsets = how.offsets != nullptr ? load_some(how.offsets + column, count) : hn::Zero(integers);
  const Vector scale = vector_of(how.scale), bias = vector_of(how.bias), factor = vector_of(how.factor);
  const Vector addend_scale = vector_of(how.addend_scale);
  // Flipping the top bit makes a signed byte one that is 128 more.
  const auto flip = hn::Set(integers, how.addend_is_signed ? 128 : 0);
  const Vector addend_zero = all(how.addend_zero + (how.addend_is_signed ? 128.F : 0.F));
  const ByteRounder rounder(how.dtype == DType::i8, how.zero);
  Finish finish = how.finish;
  if (how.addend != nullptr) finish.addend.data = sums.data;  // It only says that there is one.

  for (int64_t row = first; row < end; row += Height) {
    std::array<Vector, Height> values;
    KILN_UNROLL
    for (size_t i = 0; i < Height; ++i) {
      const auto whole = hn::BitCast(integers, load_some(sums.data + (row + i) * sums.stride + column, count));
      values[i] = hn::MulAdd(hn::ConvertTo(floats, whole + offsets), scale, bias);
    }
    apply_finish(finish, values, [&](int i) KILN_INLINED {
      if (how.addend == nullptr)
        return load_some(finish.addend.data + (row + i) * finish.addend.stride + column, count) * addend_scale;
      const auto bytes = hn::PromoteTo(integers, load_some(how.addend + (row + i) * how.addend_stride + column, count));
      return (hn::ConvertTo(floats, hn::Xor(bytes, flip)) - addend_zero) * addend_scale;
    });
    KILN_UNROLL
    for (size_t i = 0; i < Height; ++i) {
      const int64_t at = (row + static_cast<int64_t>(i)) * how.out_stride + column;
      if (how.dtype == DType::f32) {
        store_some(values[i], static_cast<float*>(how.out) + at, count);
      } else {
        rounder.store(how.divides ? values[i] / factor : values[i] * factor, static_cast<uint8_t*>(how.out) + at,
                      count);
      }
    }
  }
}

void rescale(const Rescaling& given, Rows sums, int64_t rows, int64_t columns) {
  constexpr int64_t height = 4;
  const Rescaling how = given;  // A store of bytes could change anything that the compiler does not see whole.
  const int64_t even_rows = rows / height * height;
  for (int64_t column = 0; column < columns; column += lanes) {
    const bool whole = column + lanes <= columns;
    if (whole) rescale_rows<height>(how, sums, 0, even_rows, column, lanes);
    if (!whole || even_rows < rows) rescale_rows<1>(how, sums, whole ? even_rows : 0, rows, column, columns - column);
  }
}

// The compiler's own vectors, whose arithmetic with small constants becomes shifts. They wrap around.
using Halves = uint16_t __attribute__((vector_size(lanes * 4)));
using Wholes = uint32_t __attribute__((vector_size(lanes * 4)));
using SignedWholes = int32_t __attribute__((vector_size(lanes * 4)));
using Raw = decltype(Vector::raw);

HWY_INLINE std::array<Halves, 4> to_points(const std::array<Halves, 4>& d) {
  return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]};
}

HWY_INLINE std::array<Halves, 6> to_points(const std::array<Halves, 6>& d) {
  const Halves even = d[4] - 4 * d[2], odd = d[3] - 4 * d[1];
  const Halves far_even = d[4] - d[2], far_odd = d[3] - d[1];
  return {4 * (d[0] - d[2]) + far_even, even + odd, even - odd, far_even + 2 * far_odd, far_even - 2 * far_odd,
          d[5] - d[3] - 4 * far_odd};
}

HWY_INLINE std::array<Wholes, 2> from_points(const std::array<Wholes, 4>& m) {
  return {m[0] + m[1] + m[2], m[1] - m[2] - m[3]};
}

HWY_INLINE std::array<Wholes, 4> from_points(const std::array<Wholes, 6>& m) {
  const Wholes even = m[1] + m[2], odd = m[1] - m[2], far_even = m[3] + m[4], far_odd = m[3] - m[4];
  return {m[0] + even + far_even, odd + 2 * far_odd, even + 4 * far_even, odd + 8 * far_odd + 2 * m[5]};
}

/// Applies `transform` to the columns of a square, and then to the rows of the result.
template <class T, size_t Side, size_t Made, class Load, class Transform, class Store>
HWY_INLINE void transform_square(const Load& load, const Transform& transform, const Store& store) {
  std::array<std::array<T, Side>, Made> half;
  KILN_UNROLL
  for (size_t x = 0; x < Side; ++x) {
    std::array<T, Side> line;
    KILN_UNROLL
    for (size_t y = 0; y < Side; ++y) line[y] = reinterpret_cast<T>(load(y * Side + x).raw);
    const std::array<T, Made> made = transform(line);
    KILN_UNROLL
    for (size_t y = 0; y < Made; ++y) half[y][x] = made[y];
  }
  KILN_UNROLL
  for (size_t y = 0; y < Made; ++y) {
    const std::array<T, Made> made = transform(half[y]);
    KILN_UNROLL
    for (size_t x = 0; x < Made; ++x) store(static_cast<int64_t>(y), static_cast<int64_t>(x), made[x]);
  }
}

template <int Size>
void transform_pairs(const float* const* pixels, int64_t shift, int64_t /*ahead*/, int64_t channels, float* points,
                     int64_t point_stride) {
  constexpr int side = Size + 2;
  each_vector(channels, [&](int64_t at, auto part) KILN_INLINED {
    transform_square<Halves, side, side>([&](size_t i) KILN_INLINED { return part.load(pixels[i] + shift + at); },
                                         [](const auto& line) KILN_INLINED { return to_points(line); },
                                         [&](int64_t y, int64_t x, Halves value) KILN_INLINED {
                                           Whole::store(Vector{reinterpret_cast<Raw>(value)},
                                                        points + (y * side + x) * point_stride + at);
                                         });
  });
}

/// Writes whole tiles and whole vectors.
template <int Size>
void transform_sums(const WinogradTile& tile) {
  constexpr uint32_t inverse_of_9 = 0x38E38E39;
  for (int64_t at = 0; at < tile.channels; at += lanes) {
    transform_square<Wholes, Size + 2, Size>(
        [&](size_t i) KILN_INLINED { return Whole::load(tile.points + i * tile.point_stride + at); },
        [](const auto& line) KILN_INLINED { return from_points(line); },
        [&](int64_t y, int64_t x, Wholes value) KILN_INLINED {
          // The filters' points make it 4 or 576 times the sum.
          const SignedWholes sum = Size == 2 ? reinterpret_cast<SignedWholes>(value) >> 2
                                             : reinterpret_cast<SignedWholes>(value * inverse_of_9) >> 6;
          Whole::store(Vector{reinterpret_cast<Raw>(sum)}, tile.out + y * tile.out_line + x * tile.out_stride + at);
        });
  }
}

}  // namespace

void install_bytes(Simd& simd) {
  simd.converter = converter;
  simd.rescale = rescale;
  simd.whole_winograd = {{{2, nullptr, nullptr, transform_pairs<2>, transform_sums<2>},
                          {4, nullptr, nullptr, transform_pairs<4>, transform_sums<4>}}};
}

}  // namespace kiln::cpu::KILN_ISA
