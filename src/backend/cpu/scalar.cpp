#include "backend/cpu/scalar.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <type_traits>

#include "core/error.h"

namespace kiln::cpu {
namespace {

double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::fabs(x))); }

double on_reals(Fn fn, double a, double b) {
  using std::numbers::sqrt2;
  switch (fn) {
    case Fn::neg: return -a;
    case Fn::abs: return std::fabs(a);
    case Fn::sign: return a == 0 || std::isnan(a) ? a : std::copysign(1, a);
    case Fn::floor: return std::floor(a);
    case Fn::ceil: return std::ceil(a);
    case Fn::round: return std::rint(a);
    case Fn::sqrt: return std::sqrt(a);
    case Fn::exp: return std::exp(a);
    case Fn::log: return std::log(a);
    case Fn::erf: return std::erf(a);
    case Fn::sin: return std::sin(a);
    case Fn::cos: return std::cos(a);
    case Fn::tan: return std::tan(a);
    case Fn::asin: return std::asin(a);
    case Fn::acos: return std::acos(a);
    case Fn::atan: return std::atan(a);
    case Fn::sinh: return std::sinh(a);
    case Fn::cosh: return std::cosh(a);
    case Fn::tanh: return std::tanh(a);
    case Fn::asinh: return std::asinh(a);
    case Fn::acosh: return std::acosh(a);
    case Fn::atanh: return std::atanh(a);
    case Fn::sigmoid: return logistic(a);
    case Fn::softplus: return softplus(a);
    case Fn::silu: return a * logistic(a);
    case Fn::mish: return a * std::tanh(softplus(a));
    case Fn::gelu: return 0.5 * a * std::erfc(-a / sqrt2);
    case Fn::gelu_tanh: return a * logistic(2 * sqrt2 * std::numbers::inv_sqrtpi * a * (1 + 0.044715 * a * a));
    case Fn::add: return a + b;
    case Fn::sub: return a - b;
    case Fn::mul: return a * b;
    case Fn::div: return a / b;
    case Fn::rem: return std::fmod(a, b);
    case Fn::mod: a = std::fmod(a, b); return a != 0 && std::signbit(a) != std::signbit(b) ? a + b : a;
    case Fn::pow: return std::pow(a, b);
    case Fn::min: return b < a || std::isnan(b) ? b : a;
    case Fn::max: return b > a || std::isnan(b) ? b : a;
    default: fail_internal("an integer function of floats");
  }
}

template <class T>
bool negative(T x) {
  return std::is_signed_v<T> && static_cast<int64_t>(x) < 0;
}

template <class T>
uint64_t integer_power(T base, T exponent) {
  if (negative(exponent) && base != 1 && base != T(-1)) return 0;
  uint64_t result = 1;
  auto factor = static_cast<uint64_t>(base);
  for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1, factor *= factor) {
    if ((bits & 1) != 0) result *= factor;
  }
  return result;
}

/// Works on unsigned bits wherever a signed result might overflow.
template <class T>
uint64_t on_integers(Fn fn, T a, T b, uint64_t width) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  const bool by_minus_one = negative(b) && b == T(-1);
  const auto remainder = [&] { return b == 0 || by_minus_one ? T(0) : a % b; };
  switch (fn) {
    case Fn::neg: return -x;
    case Fn::abs: return negative(a) ? -x : x;
    case Fn::sign: return negative(a) ? UINT64_MAX : std::min<uint64_t>(x, 1);
    case Fn::bit_not: return ~x;
    case Fn::add: return x + y;
    case Fn::sub: return x - y;
    case Fn::mul: return x * y;
    case Fn::div: return b == 0 || by_minus_one ? x * y : a / b;
    case Fn::rem: return remainder();
    case Fn::mod: return remainder() + (remainder() != 0 && negative(a) != negative(b) ? b : 0);
    case Fn::pow: return integer_power(a, b);
    case Fn::min: return std::min(a, b);
    case Fn::max: return std::max(a, b);
    case Fn::bit_and: return x & y;
    case Fn::bit_or: return x | y;
    case Fn::bit_xor: return x ^ y;
    case Fn::shift_left: return y < width ? x << y : 0;
    case Fn::shift_right: return y < width ? a >> y : 0;
    default: fail_internal("a floating function of integers");
  }
}

template <class T>
void apply(Fn fn, uint64_t width, const std::array<const void*, 3>& operands, void* result, int64_t count) {
  const auto* a = static_cast<const T*>(operands[0]);
  const auto* b = arity(fn) > 1 ? static_cast<const T*>(operands[1]) : a;
  auto* out = static_cast<T*>(result);
  for (int64_t i = 0; i < count; ++i) {
    if (fn == Fn::select) {
      out[i] = static_cast<const float*>(operands[0])[i] != 0 ? b[i] : static_cast<const T*>(operands[2])[i];
    } else if (fn >= Fn::equal) {
      const bool holds = (fn != Fn::less && a[i] == b[i]) || (fn != Fn::equal && a[i] < b[i]);
      static_cast<float*>(result)[i] = holds ? 1 : 0;
    } else if constexpr (std::is_floating_point_v<T>) {
      out[i] = static_cast<T>(on_reals(fn, a[i], b[i]));
    } else {
      out[i] = static_cast<T>(on_integers(fn, a[i], b[i], width));
    }
  }
}

}  // namespace

void apply_scalar(Fn fn, DType dtype, const std::array<const void*, 3>& operands, void* result, int64_t count) {
  if (lane_type(dtype) == DType::f32) return apply<float>(fn, 0, operands, result, count);
  with_wide_type(dtype, [&]<class T>(T, DType) { apply<T>(fn, 8 * size_of(dtype), operands, result, count); });
}

}  // namespace kiln::cpu
