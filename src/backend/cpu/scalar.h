// The functions of an expression that have no vector form.
#pragma once

#include <array>
#include <cstdint>
#include <limits>

#include "graph/expr.h"

namespace kiln::cpu {

/// The type in which values are held while they are worked on: f32 (booleans too, as 0 and 1), f64, i64 or u64.
constexpr DType lane_type(DType dtype) {
  if (dtype == DType::f64 || dtype == DType::u64) return dtype;
  return is_integer(dtype) ? DType::i64 : DType::f32;
}

/// Calls `visit` with a number of the widest type of this one's kind, and that type's name.
template <class Visit>
void with_wide_type(DType dtype, const Visit& visit) {
  if (dtype == DType::u64) return visit(uint64_t{}, DType::u64);
  if (is_integer(dtype)) return visit(int64_t{}, DType::i64);
  return visit(double{}, DType::f64);
}

/// The ends of a type's range, in its wide type.
template <class T>
T highest_of(DType dtype) {
  if (dtype == DType::boolean) return 1;
  if (is_floating(dtype)) return std::numeric_limits<T>::infinity();
  return static_cast<T>(UINT64_MAX >> (64 - 8 * size_of(dtype) + (is_signed_integer(dtype) ? 1 : 0)));
}
template <class T>
T lowest_of(DType dtype) {
  return is_floating(dtype) || is_signed_integer(dtype) ? -highest_of<T>(dtype) - 1 : 0;
}

/// Operands of type `dtype`, and the result, are arrays of their lane types. Narrow integers are not wrapped.
void apply_scalar(Fn fn, DType dtype, const std::array<const void*, 3>& operands, void* result, int64_t count);

}  // namespace kiln::cpu
