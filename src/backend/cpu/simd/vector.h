// What the sources in this folder share. They are compiled once for each instruction set, so all that they define
// must be in that set's namespace.
#pragma once

#include <hwy/highway.h>

#include <array>
#include <cstring>

#include "backend/cpu/simd.h"

static_assert(HWY_TARGET == KILN_HIGHWAY_TARGET, "the compiler's flags select another instruction set");

/// An array of vectors stays in registers only if every loop over it is unrolled.
#define KILN_UNROLL _Pragma("GCC unroll 16")
#define KILN_INLINED __attribute__((always_inline))

namespace kiln::cpu::KILN_ISA {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
inline constexpr Floats floats;
inline constexpr int64_t lanes = hn::MaxLanes(floats);
inline constexpr int registers = HWY_ARCH_X86 && lanes < 16 ? 16 : 32;

HWY_INLINE Vector all(float value) { return hn::Set(floats, value); }
HWY_INLINE Vector zero() { return hn::Zero(floats); }

// The first lanes of a vector, as a type for the whole, so that the compiler drops the masks.
struct Whole {
  static HWY_INLINE Vector load(const float* from) { return hn::LoadU(floats, from); }
  static HWY_INLINE void store(Vector value, float* to) { hn::StoreU(value, floats, to); }
  static HWY_INLINE Vector or_else(Vector value, Vector /*rest*/) { return value; }
};

/// Touches no memory beyond its lanes, and loads 0 into the others.
class Part {
 public:
  HWY_INLINE explicit Part(int64_t count) : count_(count), mask_(hn::FirstN(floats, count)) {}

  HWY_INLINE Vector load(const float* from) const {
    if constexpr (lanes > 4) return hn::MaskedLoad(mask_, floats, from);
    if (count_ == lanes) return Whole::load(from);
    return load_lanes(from, count_);
  }
  HWY_INLINE void store(Vector value, float* to) const {
    if constexpr (lanes == 16) {
      hn::BlendedStore(value, mask_, floats, to);
    } else if (count_ == lanes) {
      Whole::store(value, to);
    } else {
      store_lanes(value, to, count_);
    }
  }
  HWY_INLINE Vector or_else(Vector value, Vector rest) const { return hn::IfThenElse(mask_, value, rest); }

 private:
  static HWY_INLINE Vector load_lanes(const float* from, int64_t count) {
    std::array<float, lanes> values{};
    values[0] = from[0];
    if (count > 1) values[1] = from[1];
    if (count > 2) values[2] = from[2];
    return Whole::load(values.data());
  }
  /// Masked stores are very slow on some AVX2 processors.
  static HWY_INLINE void store_lanes(Vector value, float* to, int64_t count) {
    std::array<float, lanes> values;
    Whole::store(value, values.data());
    const float* from = values.data();
    KILN_UNROLL
    for (int64_t piece = lanes / 2; piece > 0; piece /= 2) {
      if ((count & piece) == 0) continue;
      std::memcpy(to, from, piece * sizeof(float));
      to += piece;
      from += piece;
    }
  }

  int64_t count_;
  hn::Mask<Floats> mask_;
};

/// Calls `visit(position, Whole or Part)` for each vector of `count` floats.
template <class Visit>
HWY_INLINE void each_vector(int64_t count, const Visit& visit) {
  int64_t at = 0;
  for (; at + lanes <= count; at += lanes) visit(at, Whole{});
  if (at < count) visit(at, Part(count - at));
}

// These keep a NaN in `x`. The x86 instructions return their second operand if either is NaN.
HWY_INLINE Vector at_least(Vector x, Vector low) {
  if constexpr (HWY_ARCH_X86 != 0) return hn::Max(low, x);
  return hn::IfThenElse(x < low, low, x);
}
HWY_INLINE Vector at_most(Vector x, Vector high) {
  if constexpr (HWY_ARCH_X86 != 0) return hn::Min(high, x);
  return hn::IfThenElse(x > high, high, x);
}

// These keep a NaN in either.
HWY_INLINE Vector greater_of(Vector a, Vector b) { return hn::IfThenElse(hn::IsNaN(b), b, at_least(a, b)); }
HWY_INLINE Vector lesser_of(Vector a, Vector b) { return hn::IfThenElse(hn::IsNaN(b), b, at_most(a, b)); }

HWY_INLINE float sum_of_lanes(Vector x) { return hn::GetLane(hn::SumOfLanes(floats, x)); }

/// Has the value computed here, in a register. Otherwise g++ gathers the steps of an unrolled loop, and spills.
HWY_INLINE void settle(Vector& x) {
#if HWY_ARCH_X86
  asm volatile("" : "+v"(x.raw));
#else
  asm volatile("" : "+w"(x.raw));
#endif
}

/// sum += a * b, all in registers and in place. Left to itself, g++ adds a move to many of these.
HWY_INLINE void multiply_into(Vector& sum, Vector a, Vector b) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
  settle(sum);
#endif
}

/// Into the second-level cache only.
HWY_INLINE void prefetch_far(const void* address) { __builtin_prefetch(address, 0, 2); }

/// Applies all of `finish` but the bias. `addend(i)` loads what is added to `values[i]`.
template <size_t Count, class Addend>
HWY_INLINE void apply_finish(const Finish& finish, std::array<Vector, Count>& values, const Addend& addend) {
  const auto each = [&](const auto& change) KILN_INLINED {
    _Pragma("GCC unroll 32") for (size_t i = 0; i < Count; ++i) values[i] = change(values[i], static_cast<int>(i));
  };
  const auto add = [&](Vector x, int i) KILN_INLINED { return x + addend(i); };
  if (finish.addend.data != nullptr && finish.adds_first) each(add);
  if (finish.activation == Finish::Activation::leak) {
    const Vector slope = all(finish.slope);
    each([&](Vector x, int) KILN_INLINED { return hn::IfThenElse(x < zero(), x * slope, x); });
  } else if (finish.activation != Finish::Activation::none) {
    const Vector low = all(finish.low);
    each([&](Vector x, int) KILN_INLINED { return at_least(x, low); });
    if (finish.activation == Finish::Activation::clamp) {
      const Vector high = all(finish.high);
      each([&](Vector x, int) KILN_INLINED { return at_most(x, high); });
    }
  }
  if (finish.addend.data != nullptr && !finish.adds_first) each(add);
}

// Each source fills in its part of the table.
void install_bytes(Simd& simd);
void install_elementwise(Simd& simd);
void install_pixels(Simd& simd);
void install_products(Simd& simd);
void install_whole_winograd(Simd& simd);
void install_windows(Simd& simd);
void install_winograd(Simd& simd);

}  // namespace kiln::cpu::KILN_ISA
