// Hopper's clusters, and its barriers that count arrivals and bytes. Addresses are in shared memory.
#pragma once

#include "types.cuh"

DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.release;" ::: "memory"); }
DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait.acquire;" ::: "memory"); }

/// The same place in another block of the cluster.
DEVICE u32 in_block(u32 address, int block) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(block));
  return address;
}

DEVICE void barrier_init(u32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

DEVICE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

DEVICE void arrive(u32 barrier) { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory"); }

DEVICE void arrive_in_block(u32 barrier, int block) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(barrier, block)) : "memory");
}

DEVICE void arrive_expecting(u32 barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

/// A wait that would never end becomes a fault, rather than a card that hangs.
DEVICE void await_phase(u32 barrier, int parity) {
  asm volatile(R"({
    .reg .pred done;
    .reg .u32 tries;
    mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;
    @done bra END;
    mov.u32 tries, 0;
    AGAIN:
    mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;
    @done bra END;
    add.u32 tries, tries, 1;
    setp.lt.u32 done, tries, 0x1000000;
    @done bra AGAIN;
    trap;
    END:
  })" ::"r"(barrier),
               "r"(parity)
               : "memory");
}

/// Stores four floats in another block, and counts their bytes at its barrier.
DEVICE void send(u32 address, u32 barrier, int block, const float* values) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(
                   in_block(address, block)),
               "r"(in_block(barrier, block)), "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3])
               : "memory");
}

DEVICE void send(u32 address, u32 barrier, int block, const i32* values) {
  float bits[4];
  UNROLL for (int i = 0; i < 4; ++i) bits[i] = __int_as_float(values[i]);
  send(address, barrier, block, bits);
}

DEVICE void send(u32 address, u32 barrier, int block, float value) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %2, [%1];" ::"r"(in_block(address, block)),
      "r"(in_block(barrier, block)), "f"(value)
      : "memory");
}
