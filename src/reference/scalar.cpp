#include "reference/scalar.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/error.h"

namespace kiln::reference {
namespace {

int width(DType dtype) { return dtype == DType::boolean ? 1 : 8 * static_cast<int>(size_of(dtype)); }
Scalar truth(bool holds) { return {.integer = holds ? 1 : 0}; }

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return x > 0 ? x + std::log1p(std::exp(-x)) : std::log1p(std::exp(x)); }

double gelu_tanh(double x) {
  // (1 + tanh(u)) / 2 = sigmoid(2u), which does not cancel for negative u.
  return x * sigmoid(2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x));
}

double real_mod(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

double of_reals(Fn fn, double a, double b) {
  switch (fn) {
    case Fn::neg: return -a;
    case Fn::abs: return std::fabs(a);
    case Fn::sign: return a == 0 || std::isnan(a) ? a : std::copysign(1.0, a);
    case Fn::floor: return std::floor(a);
    case Fn::ceil: return std::ceil(a);
    case Fn::round: return std::nearbyint(a);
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
    case Fn::sigmoid: return sigmoid(a);
    case Fn::softplus: return softplus(a);
    case Fn::silu: return a * sigmoid(a);
    case Fn::mish: return a * std::tanh(softplus(a));
    case Fn::gelu: return a * std::erfc(-a / std::numbers::sqrt2) / 2;
    case Fn::gelu_tanh: return gelu_tanh(a);
    case Fn::add: return a + b;
    case Fn::sub: return a - b;
    case Fn::mul: return a * b;
    case Fn::div: return a / b;
    case Fn::rem: return std::fmod(a, b);
    case Fn::mod: return real_mod(a, b);
    case Fn::pow: return std::pow(a, b);
    case Fn::min: return std::isnan(b) ? b : std::min(a, b);
    case Fn::max: return std::isnan(b) ? b : std::max(a, b);
    default: fail_internal(strf("{} of floats", name_of(fn)));
  }
}

/// Sign and magnitude, in which division has no case that overflows.
struct Whole {
  Whole(int64_t value, DType dtype)
      : bits(static_cast<uint64_t>(value)), negative(value < 0 && is_signed_integer(dtype)) {}
  uint64_t magnitude() const { return negative ? -bits : bits; }
  bool operator<(const Whole& other) const { return negative != other.negative ? negative : bits < other.bits; }

  uint64_t bits;
  bool negative;
};

uint64_t signed_as(bool negative, uint64_t magnitude) { return negative ? -magnitude : magnitude; }

uint64_t power(Whole base, Whole exponent) {
  if (exponent.negative && base.magnitude() != 1) return 0;
  uint64_t result = 1;
  for (uint64_t rest = exponent.magnitude(), square = base.bits; rest != 0; rest /= 2, square *= square) {
    if (rest % 2 == 1) result *= square;
  }
  return result;
}

uint64_t of_integers(Fn fn, Whole a, Whole b, uint64_t bit_count) {
  const auto rest = [&] { return b.bits == 0 ? 0 : signed_as(a.negative, a.magnitude() % b.magnitude()); };
  switch (fn) {
    case Fn::neg: return -a.bits;
    case Fn::abs: return a.magnitude();
    case Fn::sign: return signed_as(a.negative, a.bits != 0 ? 1 : 0);
    case Fn::bit_not: return ~a.bits;
    case Fn::add: return a.bits + b.bits;
    case Fn::sub: return a.bits - b.bits;
    case Fn::mul: return a.bits * b.bits;
    case Fn::div: return b.bits == 0 ? 0 : signed_as(a.negative != b.negative, a.magnitude() / b.magnitude());
    case Fn::rem: return rest();
    case Fn::mod: return rest() != 0 && a.negative != b.negative ? rest() + b.bits : rest();
    case Fn::pow: return power(a, b);
    case Fn::min: return b < a ? b.bits : a.bits;
    case Fn::max: return a < b ? b.bits : a.bits;
    case Fn::bit_and: return a.bits & b.bits;
    case Fn::bit_or: return a.bits | b.bits;
    case Fn::bit_xor: return a.bits ^ b.bits;
    case Fn::shift_left: return b.bits >= bit_count ? 0 : a.bits << b.bits;
    case Fn::shift_right:
      if (b.bits >= bit_count) return 0;
      return a.negative ? ~(~a.bits >> b.bits) : a.bits >> b.bits;
    default: fail_internal(strf("{} of integers", name_of(fn)));
  }
}

int64_t saturated(double value, DType dtype) {
  const int value_bits = width(dtype) - (is_signed_integer(dtype) ? 1 : 0);
  const double limit = std::ldexp(1.0, value_bits);
  const uint64_t highest = UINT64_MAX >> (64 - value_bits);
  if (std::isnan(value) || (value < 0 && !is_signed_integer(dtype))) return 0;
  if (value >= limit) return static_cast<int64_t>(highest);
  if (value <= -limit) return static_cast<int64_t>(~highest);
  return static_cast<int64_t>(signed_as(value < 0, static_cast<uint64_t>(std::fabs(value))));
}

template <class Number>
double rounded(Number value, DType dtype) {
  if (dtype == DType::f64) return static_cast<double>(value);
  const auto single = static_cast<float>(value);
  if (dtype == DType::f16) return from_f16(to_f16(single));
  return dtype == DType::bf16 ? from_bf16(to_bf16(single)) : single;
}

}  // namespace

int64_t wrapped(uint64_t bits, DType dtype) {
  const int unused = 64 - width(dtype);
  const uint64_t high = bits << unused;
  return is_signed_integer(dtype) ? static_cast<int64_t>(high) >> unused : static_cast<int64_t>(high >> unused);
}

Scalar convert(Scalar value, DType from, DType to) {
  if (to == DType::boolean) return truth(is_floating(from) ? value.real != 0 : value.integer != 0);
  if (is_floating(from)) {
    return is_floating(to) ? Scalar{rounded(value.real, to)} : Scalar{.integer = saturated(value.real, to)};
  }
  const auto bits = static_cast<uint64_t>(value.integer);
  if (!is_floating(to)) return {.integer = wrapped(bits, to)};
  return {from == DType::u64 ? rounded(bits, to) : rounded(value.integer, to)};
}

Scalar compute(Fn fn, DType dtype, Scalar a, Scalar b) {
  if (is_floating(dtype)) {
    if (fn == Fn::equal) return truth(a.real == b.real);
    if (fn == Fn::less) return truth(a.real < b.real);
    if (fn == Fn::less_equal) return truth(a.real <= b.real);
    return {of_reals(fn, a.real, b.real)};
  }
  const Whole left(a.integer, dtype);
  const Whole right(b.integer, dtype);
  if (fn == Fn::equal) return truth(left.bits == right.bits);
  if (fn == Fn::less) return truth(left < right);
  if (fn == Fn::less_equal) return truth(!(right < left));
  return {.integer = wrapped(of_integers(fn, left, right, width(dtype)), dtype)};
}

Scalar Calculator::operator()(const std::vector<Scalar>& inputs) {
  for (size_t at = 0; at < steps_.size(); ++at) {
    const Expr::Step& step = steps_[at];
    const auto [a, b, c] = step.args;
    switch (step.fn) {
      case Fn::input: values_[at] = inputs.at(step.integer); break;
      case Fn::constant: values_[at] = {step.real, wrapped(step.integer, step.dtype)}; break;
      case Fn::cast: values_[at] = convert(values_[a], steps_[a].dtype, step.dtype); break;
      case Fn::select: values_[at] = values_[values_[a].integer != 0 ? b : c]; break;
      default: values_[at] = compute(step.fn, steps_[a].dtype, values_[a], b < 0 ? Scalar{} : values_[b]);
    }
  }
  return values_.back();
}

}  // namespace kiln::reference
