#include "core/convert.h"

#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "core/error.h"

namespace kiln {
namespace {

struct Half {
  uint16_t bits;
};
struct Brain {
  uint16_t bits;
};
struct Flag {
  uint8_t bits;
};

template <class Visit>
auto with_type(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::boolean: return visit(Flag{});
    case DType::i8: return visit(int8_t{});
    case DType::i16: return visit(int16_t{});
    case DType::i32: return visit(int32_t{});
    case DType::i64: return visit(int64_t{});
    case DType::u8: return visit(uint8_t{});
    case DType::u16: return visit(uint16_t{});
    case DType::u32: return visit(uint32_t{});
    case DType::u64: return visit(uint64_t{});
    case DType::f16: return visit(Half{});
    case DType::bf16: return visit(Brain{});
    case DType::f32: return visit(float{});
    case DType::f64: return visit(double{});
  }
  fail_internal("unknown element type");
}

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<From, Half>) {
    return convert<To>(from_f16(value.bits));
  } else if constexpr (std::is_same_v<From, Brain>) {
    return convert<To>(from_bf16(value.bits));
  } else if constexpr (std::is_same_v<From, Flag>) {
    return convert<To>(value.bits != 0 ? 1 : 0);
  } else if constexpr (std::is_same_v<To, Half>) {
    return {to_f16(static_cast<float>(value))};
  } else if constexpr (std::is_same_v<To, Brain>) {
    return {to_bf16(static_cast<float>(value))};
  } else if constexpr (std::is_same_v<To, Flag>) {
    return {static_cast<uint8_t>(value != 0)};
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    return value >= static_cast<From>(Limits::max()) ? Limits::max() : static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

/// Goes through memcpy, since the elements may lie at any address.
template <class To, class From>
void convert_line(const std::byte* from, int64_t from_step, std::byte* to, int64_t to_step, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    From value;
    std::memcpy(&value, from + i * from_step, sizeof(From));
    const To converted = convert<To>(value);
    std::memcpy(to + i * to_step, &converted, sizeof(To));
  }
}

}  // namespace

LineConverter line_converter(DType from, DType to) {
  return with_type(from, [to]<class From>(From) {
    return with_type(to, []<class To>(To) -> LineConverter { return convert_line<To, From>; });
  });
}

}  // namespace kiln
