#include "import/fraction.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "import/proofs.h"

namespace kiln {
namespace {

/// Walks the convergents of the continued fraction.
std::optional<Fraction> simplest_fraction(double value, DType dtype) {
  constexpr double largest_exact = 0x1p53;
  constexpr double largest_denominator = 0x1p31;
  std::array<double, 2> numerators{0, 1};
  std::array<double, 2> denominators{1, 0};
  for (double rest = std::fabs(value);; rest = 1 / (rest - std::floor(rest))) {
    numerators = {numerators[1], std::floor(rest) * numerators[1] + numerators[0]};
    denominators = {denominators[1], std::floor(rest) * denominators[1] + denominators[0]};
    const bool moderate = numerators[1] <= largest_exact && denominators[1] <= largest_denominator;
    if (!moderate) return std::nullopt;
    const double quotient = numerators[1] / denominators[1];
    if ((dtype == DType::f64 ? quotient : static_cast<float>(quotient)) == std::fabs(value)) {
      return Fraction{static_cast<int64_t>(std::copysign(numerators[1], value)), static_cast<int64_t>(denominators[1])};
    }
  }
}

/// Whether a size of this value survives being stored as `dtype`.
bool fits(const Dim& value, DType dtype) {
  if (dtype == DType::i32 || dtype == DType::i64) {
    return dtype == DType::i64 || !value.is_constant() || value.value() == static_cast<int32_t>(value.value());
  }
  const int bits = std::min(static_cast<int>(size_of(dtype)) * 8 - (is_signed_integer(dtype) ? 1 : 0), 62);
  return value.bounds().least >= 0 && value.bounds().greatest < int64_t{1} << bits;
}

class Arithmetic {
 public:
  explicit Arithmetic(const Graph& graph) : graph_(graph) {}

  std::optional<Fraction> apply(const Expr::Step& step, const Fraction& a, const Fraction& b, const Fraction& c) const {
    // Over a common denominator, most functions work on the numerators alone.
    const Dim x = a.numerator * b.denominator;
    const Dim y = b.numerator * a.denominator;
    const Dim common = a.denominator * b.denominator;
    const auto over_common = [&](const Dim& numerator) { return Fraction::in_lowest_terms(numerator, common); };
    switch (step.fn) {
      case Fn::cast: return cast(a, step.dtype);
      case Fn::neg: return over_common(-x);
      case Fn::abs: return over_common(known_max(graph_, x, -x));
      case Fn::floor: return Fraction{floor_div(x, common)};
      case Fn::ceil: return Fraction{ceil_div(x, common)};
      case Fn::add: return over_common(x + y);
      case Fn::sub: return over_common(x - y);
      case Fn::mul: return over_common(a.numerator * b.numerator);
      case Fn::min: return over_common(known_min(graph_, x, y));
      case Fn::max: return over_common(known_max(graph_, x, y));
      case Fn::div:
      case Fn::rem:
      case Fn::mod: return divide(step, x, y, common);
      case Fn::equal: return Fraction{equal(x, y)};
      case Fn::less: return Fraction{1 - whether_at_most(graph_, y, x)};
      case Fn::less_equal: return Fraction{whether_at_most(graph_, x, y)};
      case Fn::select:
        if (a.numerator.is_constant()) return a.numerator == 0 ? c : b;
        return Fraction::in_lowest_terms(
            a.numerator * b.numerator * c.denominator + (1 - a.numerator) * c.numerator * b.denominator,
            b.denominator * c.denominator);
      default: return step.dtype == DType::boolean ? logic(step.fn, x, y) : std::nullopt;
    }
  }

 private:
  Dim equal(const Dim& x, const Dim& y) const { return whether_at_most(graph_, x, y) * whether_at_most(graph_, y, x); }

  /// x / y towards zero, for a positive y.
  Dim truncated(const Dim& x, const Dim& y) const {
    if (const auto whole = exact_quotient(x, y)) return *whole;
    return floor_div(known_max(graph_, x, 0), y) - floor_div(known_max(graph_, -x, 0), y);
  }

  Fraction cast(const Fraction& a, DType dtype) const {
    if (dtype == DType::boolean) return {1 - equal(a.numerator, 0)};
    return is_integer(dtype) ? Fraction{truncated(a.numerator, a.denominator)} : a;
  }

  std::optional<Fraction> divide(const Expr::Step& step, const Dim& x, const Dim& y, const Dim& common) const {
    const int64_t sign = known_at_most(graph_, 1, y) ? 1 : -1;
    if (!known_at_most(graph_, 1, y * sign)) return std::nullopt;
    if (step.fn == Fn::div && is_floating(step.dtype)) return Fraction::in_lowest_terms(x * sign, y * sign);
    const Dim quotient = step.fn == Fn::mod ? floor_div(x * sign, y * sign) : truncated(x * sign, y * sign);
    return step.fn == Fn::div ? Fraction{quotient} : Fraction::in_lowest_terms(x - quotient * y, common);
  }

  static std::optional<Fraction> logic(Fn fn, const Dim& x, const Dim& y) {
    switch (fn) {
      case Fn::bit_not: return Fraction{1 - x};
      case Fn::bit_and: return Fraction{min(x, y)};
      case Fn::bit_or: return Fraction{max(x, y)};
      case Fn::bit_xor: return Fraction{max(x, y) - min(x, y)};
      default: return std::nullopt;
    }
  }

  const Graph& graph_;
};

}  // namespace

Fraction Fraction::in_lowest_terms(const Dim& numerator, const Dim& denominator) {
  if (denominator == 1) return {numerator};
  if (const auto whole = exact_quotient(numerator, denominator)) return {*whole};
  const auto inverse = exact_quotient(denominator, numerator);
  if (inverse && inverse->bounds().least > 0) return {1, *inverse};
  const int64_t common = std::gcd(numerator.known_factor(), denominator.known_factor());
  return {floor_div(numerator, common), floor_div(denominator, common)};
}

std::optional<Fraction> Fraction::of_element(const Tensor& tensor, int64_t index) {
  if (is_floating(tensor.dtype())) return simplest_fraction(tensor.real_at(index), tensor.dtype());
  if (tensor.dtype() == DType::u64 && tensor.integer_at(index) < 0) return std::nullopt;
  return Fraction{tensor.integer_at(index)};
}

Shape numerators_of(const std::vector<Fraction>& elements) {
  Shape values(elements.size());
  std::ranges::transform(elements, values.begin(), &Fraction::numerator);
  return values;
}

std::optional<Fraction> evaluate(const Graph& graph, const Expr& expr, const std::vector<Fraction>& inputs) {
  const Arithmetic arithmetic(graph);
  std::vector<Fraction> values;
  for (const Expr::Step& step : expr.steps()) {
    const auto operand = [&](int i) { return i < arity(step.fn) ? values[step.args[i]] : Fraction{}; };
    std::optional<Fraction> value;
    if (step.fn == Fn::input) {
      value = inputs.at(step.integer);
    } else if (step.fn == Fn::constant) {
      value = is_floating(step.dtype) ? simplest_fraction(step.real, step.dtype) : Fraction{step.integer};
    } else {
      value = arithmetic.apply(step, operand(0), operand(1), operand(2));
    }
    // FP16 rounds sizes as small as 2049, so it cannot count as exact.
    if (!value || computed_as(step.dtype) != step.dtype) return std::nullopt;
    if (is_integer(step.dtype) && !fits(value->numerator, step.dtype)) return std::nullopt;
    values.push_back(*value);
  }
  return values.back();
}

}  // namespace kiln
