// Into and out of bytes.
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

}  // namespace

void install_bytes(Simd& simd) {
  simd.converter = converter;
  simd.rescale = rescale;
}

}  // namespace kiln::cpu::KILN_ISA
