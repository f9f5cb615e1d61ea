// Lifetimes in, offsets out.
#pragma once

#include <cstddef>
#include <vector>

namespace kiln::runtime {

inline constexpr size_t arena_alignment = 256;

/// Bytes that are in use from step `first` to step `last`, both included.
struct Lifetime {
  size_t bytes = 0;
  size_t first = 0, last = 0;
};

struct ArenaPlan {
  std::vector<size_t> offsets;
  size_t bytes = 0;
  size_t live_peak = 0;  ///< With every block rounded up to the alignment.
};

ArenaPlan plan_arena(std::vector<Lifetime> blocks);

}  // namespace kiln::runtime
