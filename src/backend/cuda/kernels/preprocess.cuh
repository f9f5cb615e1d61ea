// Pixels to an input. A block writes a square tile of one sample, and each of its threads a pixel.
#include "frame.h"

using namespace kiln::pixel;

constexpr int tile = FrameBatch::tile, warps = tile * tile / 32;
// The part of a frame that a block holds at once. It is as wide as a tile needs from 1920 columns to 224.
constexpr int most_rows = 3 * tile, held_columns = 160;
__shared__ int held[most_rows][held_columns + 1];
__shared__ int blended[most_rows][tile];

__device__ __forceinline__ int within(int position, const Taps& taps) {
  return min(max(position - taps.offset, 0), taps.count - 1);
}

__device__ __forceinline__ int two_taps(const Frame& frame, int x, int y) {
  const int left = frame.across.first(x), right = frame.across.end(x) - 1;
  const int upper = frame.down.first(y), lower = frame.down.end(y) - 1;
  int corners[4];
  with_coding(frame, [&](auto coded) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      corners[i] = read<decltype(coded)::coding>(frame, i % 2 == 0 ? left : right, i < 2 ? upper : lower);
    }
  });
#pragma unroll
  for (int i = 0; i < 4; ++i) corners[i] = decoded(frame, corners[i]);
  return bilinear(corners, frame.across.weights(0)[x], frame.across.weights(1)[x], frame.down.weights(0)[y],
                  frame.down.weights(1)[y]);
}

/// Decodes each pixel under the tile once, into shared memory, and blends across and then down. All threads must call.
template <int held_rows>
__device__ __forceinline__ int many_taps(const Frame& frame, int x, int y, int tile_top, int tile_bottom) {
  constexpr int rows_per_thread = held_rows / tile;
  const Taps &across = frame.across, &down = frame.down;
  const int column = threadIdx.x % tile, row = threadIdx.x / tile, lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int corner_x = blockIdx.x * tile;
  const int tile_left = across.first(within(corner_x, across));
  const int tile_right = across.end(within(corner_x + tile - 1, across));

  const int first_x = across.first(x), end_x = across.end(x), first_y = down.first(y), end_y = down.end(y);

  Blend<int> total;
  for (int top = tile_top; top < tile_bottom; top += held_rows) {
    Blend<int> sums[rows_per_thread];
    for (int left = tile_left; left < tile_right; left += held_columns) {
      const int right = min(left + held_columns, tile_right);
      __syncthreads();
#pragma unroll 1
      for (int at = left + lane; at < right; at += 32) {
        // Rows past the end repeat the last, so that all the loads can be under way together.
        int colours[held_rows / warps];
        with_coding(frame, [&](auto coded) {
#pragma unroll
          for (int i = 0; i < held_rows / warps; ++i) {
            colours[i] = read<decltype(coded)::coding>(frame, at, min(top + i * warps + warp, tile_bottom - 1));
          }
        });
#pragma unroll
        for (int i = 0; i < held_rows / warps; ++i) held[i * warps + warp][at - left] = colours[i];
        if (frame.coding != Coding::nv12 && frame.grey.middle == 0) continue;
#pragma unroll 1
        for (int i = warp; i < held_rows; i += warps) held[i][at - left] = decoded(frame, held[i][at - left]);
      }
      __syncthreads();
#pragma unroll 2
      for (int tap = max(first_x, left); tap < min(end_x, right); ++tap) {
        const int weight = across.weights(tap - first_x)[x];
#pragma unroll
        for (int i = 0; i < rows_per_thread; ++i) sums[i].add(held[i * tile + row][tap - left], weight);
      }
    }
#pragma unroll
    for (int i = 0; i < rows_per_thread; ++i) blended[i * tile + row][column] = sums[i].colour();
    __syncthreads();
#pragma unroll 2
    for (int tap = max(first_y, top); tap < min(end_y, top + held_rows); ++tap) {
      total.add(blended[tap - top][column], down.weights(tap - first_y)[y]);
    }
  }
  return total.colour();
}

extern "C" __global__ void __launch_bounds__(tile* tile) kiln_preprocess(const __grid_constant__ FrameBatch batch) {
  const Canvas& canvas = batch.canvas;
  const Frame& frame = batch.frames[blockIdx.z];
  const int corner_x = blockIdx.x * tile, corner_y = blockIdx.y * tile;
  const int x = corner_x + threadIdx.x % tile, y = corner_y + threadIdx.x / tile;
  const auto meets = [](int start, int length, const Taps& taps) {
    return start + length > taps.offset && start < taps.offset + taps.count;
  };
  int colour = 0;
  if (meets(corner_x, tile, frame.across) && meets(corner_y, tile, frame.down)) {
    const int column = within(x, frame.across), row = within(y, frame.down);
    if (frame.antialiased) {
      const Taps& down = frame.down;
      const int top = down.first(within(corner_y, down)), bottom = down.end(within(corner_y + tile - 1, down));
      colour = bottom - top <= 2 * tile ? many_taps<2 * tile>(frame, column, row, top, bottom)
                                        : many_taps<most_rows>(frame, column, row, top, bottom);
    } else {
      colour = two_taps(frame, column, row);
    }
  }
  if (x >= canvas.width || y >= canvas.height) return;
  const bool covered = meets(x, 1, frame.across) && meets(y, 1, frame.down);
  const long long element = blockIdx.z * canvas.sample_stride + y * canvas.row_stride + x * canvas.column_stride;
  with_element(canvas, [&](auto bits) {
    write<decltype(bits)>(canvas, element, covered ? colour : canvas.fill, covered && frame.reversed);
  });
}
