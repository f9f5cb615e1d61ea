// What a kernel is told about its place in a run, to make the most of the L2 cache. It changes no result.
#pragma once

#include "types.cuh"

template <int Regions>
struct Hints {
  /// Constants of later kernels. Block b fetches `share` bytes from `b * share` on.
  struct Upcoming {
    const char* data;
    u32 bytes, share;
  };

  i64 backwards;
  Upcoming upcoming[Regions];

  DEVICE void fetch_upcoming() const {
#if __CUDA_ARCH__ >= 900
    if (threadIdx.x != 0) return;
    UNROLL for (const Upcoming& region : upcoming) {
      const u64 start = u64{blockIdx.x} * region.share;
      if (start >= region.bytes) continue;
      asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(region.data + start),
                   "r"(min(region.share, region.bytes - static_cast<u32>(start))));
    }
#endif
  }

  /// The piece of work to do in the `turn`th place, out of `count`.
  template <class T>
  DEVICE T piece(T turn, T count) const {
    return static_cast<int>(backwards) != 0 ? count - 1 - turn : turn;
  }

  /// For a kernel whose blocks, or clusters of them, each do one piece.
  DEVICE u32 own_piece(u32 cluster = 1) const { return piece(blockIdx.x / cluster, gridDim.x / cluster); }
};
