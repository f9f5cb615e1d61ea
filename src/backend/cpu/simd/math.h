// Elementary functions, right for NaN and infinities. They are good to a few units in the last place, plus what
// rounding the argument would do. Results too small to be normal floats are 0. The polynomials are minimax fits,
// highest power first.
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

inline constexpr float log2e = std::numbers::log2e_v<float>;

/// For |x| <= 1 / 2.
HWY_INLINE Vector exp2_near_zero(Vector x) {
  return polynomial(x, 0.00133002798F, 0.0096697176F, 0.0555056001F, 0.240222815F, 0.693147181F, 1.F);
}

/// It may be infinite from 127.5 on.
HWY_INLINE Vector exp2(Vector x) {
#if HWY_TARGET == HWY_AVX3
  const Vector fraction{_mm512_reduce_ps(x.raw, _MM_FROUND_NO_EXC)};
  return Vector{_mm512_maskz_scalef_ps(0xffff, exp2_near_zero(fraction).raw, (x - fraction).raw)};
#else
  x = at_most(at_least(x, all(-127)), all(128));
  const Vector rounded = x + all(rounder);
  return exp2_near_zero(x - (rounded - all(rounder))) * power_of_two(rounded);
#endif
}

/// Loses nothing to a large argument: ln 2 is taken off in two parts, the first of which multiplies exactly.
HWY_INLINE Vector exp(Vector x) {
  x = at_most(at_least(x, all(-88)), all(89));
  const Vector rounded = hn::MulAdd(x, all(log2e), all(rounder));
  const Vector n = rounded - all(rounder);
  const Vector rest = hn::MulAdd(n, all(2.12194440e-4F), hn::MulAdd(n, all(-0.693359375F), x));
  const Vector held_back = hn::IfThenElseZero(x > zero(), all(1));  // 2^128 is no float, though the result may be.
  return exp2_near_zero(rest * all(log2e)) * (held_back + all(1)) * power_of_two(rounded - held_back);
}

/// x * sigmoid(gate)
HWY_INLINE Vector gated(Vector x, Vector gate) { return x / (all(1) + exp2(gate * all(-log2e))); }

HWY_INLINE Vector sigmoid(Vector x) { return gated(all(1), x); }
HWY_INLINE Vector silu(Vector x) { return gated(x, x); }

HWY_INLINE Vector gelu_tanh(Vector x) {
  constexpr float factor = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return gated(x, x * hn::MulAdd(x * x, all(0.044715F * factor), all(factor)));
}

/// tanh(log(1 + e)) = n / (n + 2), where n = e (e + 2)
HWY_INLINE Vector mish(Vector x) {
  const Vector e = exp2(at_most(x, all(20)) * all(log2e));
  const Vector n = e * (e + all(2));
  return x * (n / (n + all(2)));
}

/// log(1 + e) = 2 atanh(e / (2 + e))
HWY_INLINE Vector softplus(Vector x) {
  const Vector e = exp2(hn::Abs(x) * all(-log2e));
  const Vector s = e / (e + all(2));
  const Vector series = polynomial(s * s, 2.F / 13, 2.F / 11, 2.F / 9, 2.F / 7, 2.F / 5, 2.F / 3, 2.F);
  return hn::MulAdd(s, series, at_least(x, zero()));
}

HWY_INLINE Vector tanh(Vector x) {
  const Vector size = hn::Abs(x);
  const Vector small =
      size * polynomial(x * x, -0.00590585807F, 0.0208053769F, -0.0537866817F, 0.133319582F, -0.333332993F, 1.F);
  const Vector large = all(1) - all(2) / (exp2(size * all(2 * log2e)) + all(1));
  return hn::CopySignToAbs(hn::IfThenElse(size < all(0.6F), small, large), x);
}

/// The chance that a standard normal variable exceeds a >= 0, from a fit to its logarithm; 0 from a = 6 on.
HWY_INLINE Vector normal_tail(Vector a) {
  const Vector log2 = polynomial(a, 1.05582641e-07F, -2.78530599e-06F, 2.86016017e-05F, -0.000116435304F,
                                 -0.000329195165F, 0.00732834427F, -0.0526775808F, -0.459153202F, -1.15111047F, -1.F);
  return hn::IfThenZeroElse(a > all(6), exp2(log2));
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
