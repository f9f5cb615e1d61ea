// Elementary functions, good to a few units in the last place and right for NaN and infinities. Results too small to
// be normal floats are 0. The polynomials are minimax fits, highest power first.
#pragma once

#include <numbers>

#include "backend/cpu/simd/vector.h"

namespace kiln::cpu::KILN_ISA {

template <class... Rest>
HWY_INLINE Vector polynomial(Vector x, float leading, Rest... rest) {
  Vector sum = all(leading);
  ((sum = hn::MulAdd(sum, x, all(rest))), ...);
  return sum;
}

/// Added to a small float, it leaves the nearest integer, biased as an exponent is, in the lowest bits.
inline constexpr float rounder = 0x1.8p23F + 127;

HWY_INLINE Vector power_of_two(Vector rounded) {
  return hn::BitCast(floats, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), rounded)));
}

/// exp(r) for |r| <= ln(2) / 2
HWY_INLINE Vector exp_near_zero(Vector r) {
  return polynomial(r, 0.00831253471F, 0.041890153F, 0.166671145F, 0.499992315F, 1.F, 1.F);
}

/// exp(x - n ln 2), where `rounded` is n + rounder.
HWY_INLINE Vector exp_of_remainder(Vector x, Vector rounded) {
  const Vector n = rounded - all(rounder);
  return exp_near_zero(hn::MulAdd(n, all(2.12194440e-4F), hn::MulAdd(n, all(-0.693359375F), x)));
}

/// For x up to 88.3; from there to 89 it is infinite.
HWY_INLINE Vector exp_bounded(Vector x) {
  x = at_least(x, all(-88));
  const Vector rounded = hn::MulAdd(x, all(std::numbers::log2e_v<float>), all(rounder));
  return exp_of_remainder(x, rounded) * power_of_two(rounded);
}

HWY_INLINE Vector exp(Vector x) {
  x = at_most(at_least(x, all(-88)), all(89));
  const Vector rounded = hn::MulAdd(x, all(std::numbers::log2e_v<float>), all(rounder));
  const Vector held_back = hn::IfThenElseZero(x > zero(), all(1));  // 2^128 is no float, though the result may be.
  return exp_of_remainder(x, rounded) * (held_back + all(1)) * power_of_two(rounded - held_back);
}

/// x * sigmoid(gate)
HWY_INLINE Vector gated(Vector x, Vector gate) { return x / (all(1) + exp_bounded(at_most(hn::Neg(gate), all(89)))); }

HWY_INLINE Vector sigmoid(Vector x) { return gated(all(1), x); }
HWY_INLINE Vector silu(Vector x) { return gated(x, x); }

HWY_INLINE Vector gelu_tanh(Vector x) {
  constexpr float factor = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return gated(x, x * hn::MulAdd(x * x, all(0.044715F * factor), all(factor)));
}

/// tanh(log(1 + e)) = n / (n + 2), where n = e (e + 2)
HWY_INLINE Vector mish(Vector x) {
  const Vector e = exp_bounded(at_most(x, all(20)));
  const Vector n = e * (e + all(2));
  return x * (n / (n + all(2)));
}

/// log(1 + e) = 2 atanh(e / (2 + e))
HWY_INLINE Vector softplus(Vector x) {
  const Vector e = exp_bounded(hn::Neg(hn::Abs(x)));
  const Vector s = e / (e + all(2));
  const Vector series = polynomial(s * s, 2.F / 13, 2.F / 11, 2.F / 9, 2.F / 7, 2.F / 5, 2.F / 3, 2.F);
  return hn::MulAdd(s, series, at_least(x, zero()));
}

HWY_INLINE Vector tanh(Vector x) {
  const Vector size = hn::Abs(x);
  const Vector small =
      size * polynomial(x * x, -0.00590585807F, 0.0208053769F, -0.0537866817F, 0.133319582F, -0.333332993F, 1.F);
  const Vector large = all(1) - all(2) / (exp_bounded(at_most(size + size, all(40))) + all(1));
  return hn::CopySignToAbs(hn::IfThenElse(size < all(0.6F), small, large), x);
}

/// The chance that a standard normal variable exceeds a >= 0, from a fit to its logarithm; 0 from a = 6 on.
HWY_INLINE Vector normal_tail(Vector a) {
  const Vector log2 = polynomial(a, 1.05582641e-07F, -2.78530599e-06F, 2.86016017e-05F, -0.000116435304F,
                                 -0.000329195165F, 0.00732834427F, -0.0526775808F, -0.459153202F, -1.15111047F, -1.F);
  const Vector rounded = log2 + all(rounder);
  const Vector fraction = log2 - (rounded - all(rounder));
  return hn::IfThenZeroElse(a > all(6),
                            exp_near_zero(fraction * all(std::numbers::ln2_v<float>)) * power_of_two(rounded));
}

HWY_INLINE Vector gelu(Vector x) {
  const Vector tail = normal_tail(hn::Abs(x));
  return x * hn::IfThenElse(x < zero(), tail, all(1) - tail);
}

HWY_INLINE Vector erf(Vector x) {
  const Vector size = hn::Abs(x);
  const Vector small = size * polynomial(x * x, -0.000611141536F, 0.00501625619F, -0.0267819797F, 0.112822308F,
                                         -0.376125326F, 1.12837916F);
  const Vector large = hn::NegMulAdd(all(2), normal_tail(size * all(std::numbers::sqrt2_v<float>)), all(1));
  return hn::CopySignToAbs(hn::IfThenElse(size < all(0.9F), small, large), x);
}

}  // namespace kiln::cpu::KILN_ISA
