// The functions of an expression, under the names that graph/expr.h gives them.
// `half_output` says that the result is stored in 16 bits or fewer and the precision is not FP32, which lets
// activations use the cheap hardware forms.
#pragma once

#include "types.cuh"

template <class T>
constexpr bool is_signed = static_cast<T>(-1) < static_cast<T>(0);

template <class T>
DEVICE T highest() {
  if constexpr (floating<T>) {
    return infinity();
  } else {
    return static_cast<T>(~0ULL >> (64 - 8 * sizeof(T) + is_signed<T>));
  }
}

template <class T>
DEVICE T lowest() {
  if constexpr (floating<T>) {
    return -infinity();
  } else {
    return is_signed<T> ? static_cast<T>(-highest<T>() - 1) : T{};
  }
}

constexpr float log2_e = 1.4426950408889634F;

/// Within 2 ulp.
DEVICE float quick_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// Within 1 ulp.
DEVICE float quick_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

namespace fn {

/// Signed overflow is undefined, so integers are computed unsigned.
template <class T>
DEVICE auto wrapping(T x) {
  if constexpr (floating<T>) {
    return x;
  } else if constexpr (sizeof(T) == 8) {
    return static_cast<u64>(x);
  } else {
    return static_cast<u32>(x);
  }
}

template <class To, class From>
DEVICE Wide<To> cast(From x) {
  if constexpr (!same<To, Wide<To>>) {
    return widen(narrow<To>(static_cast<float>(x)));
  } else if constexpr (floating<From> && !floating<To> && !same<To, bool>) {
    if (x != x) return 0;
    if (x <= static_cast<From>(lowest<To>())) return lowest<To>();
    return x >= static_cast<From>(highest<To>()) ? highest<To>() : static_cast<To>(x);
  } else {
    return static_cast<To>(x);
  }
}

#define KILN_UNARY(name, result) \
  template <class T>             \
  DEVICE T name(T x) {           \
    return result;               \
  }
#define KILN_BINARY(name, result) \
  template <class T>              \
  DEVICE auto name(T x, T y) {    \
    return result;                \
  }
#define KILN_LIBRARY(name, single, twice)          \
  DEVICE float name(float x) { return single(x); } \
  DEVICE double name(double x) { return ::twice(x); }

// clang-format off
KILN_LIBRARY(floor, floorf, floor) KILN_LIBRARY(ceil, ceilf, ceil) KILN_LIBRARY(round, rintf, rint)
KILN_LIBRARY(sqrt, sqrtf, sqrt) KILN_LIBRARY(exp, expf, exp) KILN_LIBRARY(log, logf, log) KILN_LIBRARY(erf, erff, erf)
KILN_LIBRARY(sin, sinf, sin) KILN_LIBRARY(cos, cosf, cos) KILN_LIBRARY(tan, tanf, tan)
KILN_LIBRARY(asin, asinf, asin) KILN_LIBRARY(acos, acosf, acos) KILN_LIBRARY(atan, atanf, atan)
KILN_LIBRARY(sinh, sinhf, sinh) KILN_LIBRARY(cosh, coshf, cosh) KILN_LIBRARY(tanh, tanhf, tanh)
KILN_LIBRARY(asinh, asinhf, asinh) KILN_LIBRARY(acosh, acoshf, acosh) KILN_LIBRARY(atanh, atanhf, atanh)
KILN_LIBRARY(log1p, log1pf, log1p) KILN_LIBRARY(erfc, erfcf, erfc) KILN_LIBRARY(abs, fabsf, fabs)

KILN_UNARY(neg, static_cast<T>(-wrapping(x)))
KILN_UNARY(abs, x < 0 ? neg(x) : x)
KILN_UNARY(sign, x > 0 ? T(1) : x < 0 ? T(-1) : x)
KILN_UNARY(bit_not, (same<T, bool> ? T(!x) : T(~x)))
KILN_BINARY(add, static_cast<T>(wrapping(x) + wrapping(y)))
KILN_BINARY(sub, static_cast<T>(wrapping(x) - wrapping(y)))
KILN_BINARY(mul, static_cast<T>(wrapping(x) * wrapping(y)))
KILN_BINARY(min, x < y || x != x ? x : y)
KILN_BINARY(max, x > y || x != x ? x : y)
KILN_BINARY(bit_and, static_cast<T>(x & y))
KILN_BINARY(bit_or, static_cast<T>(x | y))
KILN_BINARY(bit_xor, static_cast<T>(x ^ y))
KILN_BINARY(shift_left, static_cast<u64>(y) >= 8 * sizeof(T) ? T{} : static_cast<T>(wrapping(x) << y))
KILN_BINARY(shift_right, static_cast<u64>(y) >= 8 * sizeof(T) ? T{} : static_cast<T>(x >> y))
KILN_BINARY(equal, x == y)
KILN_BINARY(less, x < y)
KILN_BINARY(less_equal, x <= y)
    // clang-format on

    DEVICE float min(float x, float y) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
}

DEVICE float max(float x, float y) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
}

template <class T>
DEVICE T select(bool condition, T yes, T no) {
  return condition ? yes : no;
}

template <class T>
DEVICE T div(T x, T y) {
  if constexpr (!floating<T>) {
    if (y == 0) return 0;
    if (is_signed<T> && y == T(-1)) return neg(x);
  }
  return x / y;
}

template <class T>
DEVICE T rem(T x, T y) {
  if constexpr (floating<T>) {
    return ::fmod(x, y);
  } else {
    return y == 0 || (is_signed<T> && y == T(-1)) ? T{} : static_cast<T>(x % y);
  }
}

template <class T>
DEVICE T mod(T x, T y) {
  const T rest = rem(x, y);
  return rest != 0 && (rest < 0) != (y < 0) ? static_cast<T>(rest + y) : rest;
}

template <class T>
DEVICE T pow(T x, T y) {
  if constexpr (floating<T>) {
    return ::pow(x, y);
  } else {
    if (y < 0) return x == 1 || x == T(-1) ? (y % 2 == 0 ? T(1) : x) : T{};
    T result = 1;
    for (; y != 0; y /= 2, x = mul(x, x)) {
      if (y % 2 != 0) result = mul(result, x);
    }
    return result;
  }
}

template <class T>
constexpr bool quick = half_output && same<T, float>;

template <class T>
DEVICE T sigmoid(T x) {
  if constexpr (quick<T>) return quick_reciprocal(1 + quick_exp2(x * -log2_e));
  return 1 / (1 + exp(-x));
}

KILN_UNARY(softplus, max(x, T(0)) + log1p(exp(-abs(x))))
KILN_UNARY(silu, sigmoid(x) * x)
KILN_UNARY(gelu_tanh, sigmoid(x*(T(1.5957691216057308) + T(0.07135481627260025) * x * x)) * x)

/// tanh(softplus(x)) = n / (n + 2) with n = eˣ (eˣ + 2). Past 20 it is 1 in any precision.
template <class T>
DEVICE T mish(T x) {
  if constexpr (quick<T>) {
    const float e = quick_exp2(fminf(x * log2_e, 29));
    const float n = e * (e + 2);
    return x * (n * quick_reciprocal(n + 2));
  }
  const T e = exp(min(x, T(20)));
  return x * (e * (e + 2) / (e * (e + 2) + 2));
}

template <class T>
DEVICE T gelu(T x) {
  if constexpr (quick<T>) {
    // A minimax fit of Φ(x) as the sigmoid of an odd polynomial: GELU is then within 2.6e-5 everywhere.
    const float square = fminf(x * x, 36);
    const float slope = (0.00101427774F * square - 0.106775819F) * square - 2.30112123F;
    return x * quick_reciprocal(1 + quick_exp2(x * slope));
  }
  return x * T(0.5) * erfc(x * T(-0.7071067811865476));
}

}  // namespace fn
