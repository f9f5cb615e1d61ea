// A convolution and the max pool that follows it. Each thread pools 8 channels at a time.
#include "patch.cuh"

/// Of two values at once. NaN wins.
DEVICE u32 greater_pair(u32 a, u32 b) {
  if constexpr (same<Element, f16>) {
    asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  }
  return a;
}

DEVICE void compute(const Params& p) {
  extern __shared__ __align__(128) char memory[];
  Supplier supplier(p, memory);
  await_inputs();

  supplier.request(p, blockIdx.x, 0);
  int side = 0;
  for (Index turn = blockIdx.x; turn < Place::tiles(p); turn += gridDim.x, side ^= 1) {
    const Place tile = Place::of_turn(p, turn);
    const char* patch = supplier.patch(p, turn, side);
    constexpr int chunks = LastPatch::chunks;
    for (u32 item = threadIdx.x; item < tile_height * tile_width * chunks; item += threads) {
      // Four chunks of two pixels are in different banks.
      constexpr u32 together = chunks % 4 == 0 ? 4 : chunks;
      const u32 pixel = item / together % (tile_height * tile_width);
      const int chunk = item / (together * tile_height * tile_width) * together + item % together;
      const int y = pixel / tile_width;
      const int x = pixel % tile_width;
      const Index row = output_row(p, tile, y, x);
      if (row < 0) continue;
      Pack<Element, 8> peak;
      UNROLL for (int tap = 0; tap < Last::size(0) * Last::size(1); ++tap) {
        Pack<Element, 8> next;
        next.read<8>(0, reinterpret_cast<const Element*>(patch + LastPatch::corner(y, x) +
                                                         LastPatch::piece_offset(tap * chunks) +
                                                         chunk * LastPatch::plane_bytes));
        UNROLL for (int i = 0; i < 4; ++i) peak.words[i] =
            tap == 0 ? next.words[i] : greater_pair(peak.words[i], next.words[i]);
      }
      Result results[8];
      UNROLL for (int i = 0; i < 8; ++i) results[i] = peak[i];
      finish<8>(p, row, chunk * 8, columns, results);
    }
  }
}
