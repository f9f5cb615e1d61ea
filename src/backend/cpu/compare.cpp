#include "backend/cpu/compare.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/convert.h"

namespace kiln::cpu {
namespace {

constexpr int64_t block = 1024;

bool all_ones(const std::byte* element, size_t size) {
  return std::all_of(element, element + size, [](std::byte byte) { return byte == std::byte{0xff}; });
}

/// Of one block; -1 if all pass.
int64_t first_in_block(const Comparison& comparison, int64_t first) {
  const size_t size = size_of(comparison.dtype);
  const int64_t count = std::min(block, comparison.count - first);
  const std::byte* got = static_cast<const std::byte*>(comparison.got) + first * size;
  const std::byte* want = static_cast<const std::byte*>(comparison.want) + first * size;
  if (std::memcmp(got, want, count * size) == 0) return -1;
  const auto reals = [&](const std::byte* from) {
    std::array<double, block> values;
    line_converter(comparison.dtype, DType::f64)(from, static_cast<int64_t>(size),
                                                 reinterpret_cast<std::byte*>(values.data()), sizeof(double), count);
    return values;
  };
  const std::array a = reals(got);
  const std::array b = reals(want);
  const bool floating = is_floating(comparison.dtype);
  for (int64_t i = 0; i < count; ++i, got += size, want += size) {
    const double bound = comparison.bound != nullptr ? comparison.bound[first + i] : 0;
    const double error = std::fabs(a[i] - b[i]);
    if (floating && error < INFINITY && error <= bound + comparison.relative * std::fabs(b[i]) + comparison.absolute)
      continue;
    if (std::memcmp(got, want, size) == 0) continue;
    if (all_ones(want, size) && (floating || bound == 0)) return first + i;
    if (std::isnan(bound) || (std::isnan(a[i]) && std::isnan(b[i]))) {
      if (all_ones(got, size)) return first + i;
    } else if (std::max(error, floating ? 0.0 : 1.0) > bound || std::isnan(error)) {
      return first + i;  // Large integers that differ may be equal as doubles.
    }
  }
  return -1;
}

}  // namespace

std::optional<int64_t> first_mismatch(Machine& machine, const Comparison& comparison) {
  std::atomic<int64_t> least = comparison.count;
  Passes passes(machine, nullptr);
  passes.add_ranges(divide_up(comparison.count, block), block, [&](int64_t first, int64_t end, Workspace&) {
    for (int64_t at = first * block; at < end * block && at < least; at += block) {
      const int64_t found = first_in_block(comparison, at);
      for (int64_t known = least; found >= 0 && found < known && !least.compare_exchange_weak(known, found);) {
      }
    }
  });
  Workspace workspace;
  passes.run(workspace);
  return least < comparison.count ? std::optional<int64_t>(least) : std::nullopt;
}

}  // namespace kiln::cpu
