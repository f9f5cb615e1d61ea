// The tuner's comparison of two results, as `Comparison` in backend.h defines it.
#include "types.cuh"

KERNEL(const Stored* got, const Stored* want, const float* bound, i64 count, double relative, double absolute,
       u64* first_mismatch) {
  for (i64 i = i64{blockIdx.x} * threads + threadIdx.x; i < count; i += i64{gridDim.x} * threads) {
    const Bits got_bits = reinterpret_cast<const Bits*>(got)[i];
    const Bits want_bits = reinterpret_cast<const Bits*>(want)[i];
    if (got_bits == want_bits) continue;
    constexpr auto unwritten = static_cast<Bits>(~0ULL);
    constexpr bool real = floating<Wide<Stored>>;
    const auto x = widen(got[i]);
    const auto y = widen(want[i]);
    double allowed = bound == nullptr ? 0 : bound[i];
    bool passes =
        (want_bits != unwritten || (!real && allowed != 0)) && !((real || allowed != allowed) && got_bits == unwritten);
    if (passes && allowed == allowed && !(x != x && y != y)) {
      if (real && isfinite(static_cast<double>(y))) allowed += relative * fabs(static_cast<double>(y)) + absolute;
      // Large integers that differ may be one double, so they count as at least 1 apart.
      const double distance = fabs(static_cast<double>(x) - static_cast<double>(y));
      passes = (real ? distance : fmax(distance, 1.0)) <= allowed;
    }
    if (!passes) atomicMin(first_mismatch, static_cast<u64>(i));
  }
}
