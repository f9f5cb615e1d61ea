// Hopper's warpgroup products, and the rings of shared memory that feed them.
#pragma once

#include "cluster.cuh"

/// Describes rows of `RowBytes`, swizzled over their whole width. The swizzle follows the address, so a matrix may
/// start at any row.
template <int RowBytes>
DEVICE u64 descriptor(u32 address) {
  constexpr u64 swizzle = RowBytes == 128 ? 1 : RowBytes == 64 ? 2 : 3;
  return swizzle << 62 | u64{8 * RowBytes / 16} << 32 | 1 << 16 | (address & 0x3ffff) / 16;
}

DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending>
DEVICE void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Keeps the compiler from touching sums that the tensor cores are still writing.
template <int Count>
DEVICE void pin(float (&sums)[Count]) {
  UNROLL for (float& value : sums) asm volatile("" : "+f"(value)::"memory");
}

template <int Count>
DEVICE void pin(i32 (&sums)[Count]) {
  UNROLL for (i32& value : sums) asm volatile("" : "+r"(value)::"memory");
}

template <class Sum, int Blocks, int Count>
DEVICE void pin(Sum (&sums)[Blocks][Count]) {
  UNROLL for (auto& block : sums) pin(block);
}

DEVICE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

DEVICE void copy_bulk(u32 to, const void* from, int bytes, u32 barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
               "l"(from), "r"(bytes), "r"(barrier)
               : "memory");
}

/// A place in a ring.
template <int Stages>
struct Cursor {
  int stage = 0;
  int phase = 0;

  DEVICE void advance() {
    if (++stage == Stages) stage = 0, phase ^= 1;
  }
  DEVICE void skip(int count) {
    phase ^= (stage + count) / Stages % 2;
    stage = (stage + count) % Stages;
  }
};
