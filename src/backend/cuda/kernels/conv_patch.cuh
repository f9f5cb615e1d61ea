// A convolution with few channels, where an implicit GEMM would spend its time fetching each pixel once for each tap.
// A block keeps all the weights and one patch of the input in shared memory, and stays for patch after patch.
// With `thin` (at most 4 channels, of any type and strides) a pixel is 8 bytes and a step of the depth is four taps.
// Otherwise a step is two chunks of 8 channels, and the next patch arrives while this one is multiplied.
#include "epilogue.cuh"
#include "warp.cuh"

constexpr int row_blocks = tile_height * tile_width / (threads / 32) / 16;
constexpr int column_blocks = tile_columns / 8;
constexpr int patch_height = (tile_height - 1) * stride(0) + (size(0) - 1) * dilation(0) + 1;
constexpr int patch_width = (tile_width - 1) * stride(1) + (size(1) - 1) * dilation(1) + 1;
constexpr int pixel_chunks = thin ? 1 : channels / 8;
// An odd number of chunks, so that eight pixels in a row touch every bank once.
constexpr int pixel_bytes = thin ? 8 : (pixel_chunks | 1) * 16;
constexpr int patch_bytes = ceil_div(patch_height * patch_width * pixel_bytes, 16) * 16;
constexpr int pieces = size(0) * size(1) * pixel_chunks;
constexpr int steps = ceil_div(pieces, thin ? 4 : 2);
constexpr int weight_bytes = steps * tile_columns * 32;
constexpr int load_turns = ceil_div(patch_height * patch_width * pixel_chunks, threads);

constexpr int piece_offset(int piece) {
  const int tap = piece / pixel_chunks;
  return (tap / size(1) * dilation(0) * patch_width + tap % size(1) * dilation(1)) * pixel_bytes +
         piece % pixel_chunks * 16;
}

/// Of a tile's pixel, in its patch.
DEVICE int pixel_offset(int pixel) {
  return (pixel / tile_width * stride(0) * patch_width + pixel % tile_width * stride(1)) * pixel_bytes;
}

struct Place {
  Index image, y, x;

  DEVICE Place(const Params& p, Index tile) {
    const Index across = ceil_div(output_extent(p, 1), tile_width);
    const Index down = ceil_div(output_extent(p, 0), tile_height);
    x = tile % across * tile_width;
    y = tile / across % down * tile_height;
    image = tile / across / down;
  }
};

/// A patch on its way: in registers if it is thin, since it must be widened to four channels.
class Fetch {
 public:
  DEVICE void start(const Params& p, Index tile, char* patch) {
    const Place place(p, tile);
    each([&](int turn, int pixel, int chunk) {
      const Index y = place.y * stride(0) - before(p, 0) + pixel / patch_width;
      const Index x = place.x * stride(1) - before(p, 1) + pixel % patch_width;
      const bool exists = y >= 0 && y < extent(p, 0) && x >= 0 && x < extent(p, 1);
      const Stored* from = source(p) + (exists ? place.image * image_pitch(p) + y * pitch(p, 0) + x * pitch(p, 1) : 0);
      if constexpr (thin) {
        UNROLL for (int c = 0; c < channels; ++c) held_[turn][c] = exists ? from[c * channel_pitch(p)] : Stored{};
      } else {
        copy_async(shared_address(patch + pixel * pixel_bytes + chunk * 16), from + chunk * 8, exists);
      }
    });
  }

  DEVICE void complete(char* patch) const {
    if constexpr (thin) {
      each([&](int turn, int pixel, int) {
        float values[4] = {};
        UNROLL for (int c = 0; c < channels; ++c) values[c] = widen(held_[turn][c]);
        reinterpret_cast<uint2*>(patch)[pixel] = {round_pair<Element>(values[0], values[1]),
                                                  round_pair<Element>(values[2], values[3])};
      });
    }
    commit_copies();
    await_copies<0>();
    __syncthreads();
  }

 private:
  template <class Visit>
  static DEVICE void each(Visit visit) {
    UNROLL for (int turn = 0; turn < load_turns; ++turn) {
      const u32 item = turn * threads + threadIdx.x;
      if (item < patch_height * patch_width * pixel_chunks) visit(turn, item / pixel_chunks, item % pixel_chunks);
    }
  }

  Stored held_[thin ? load_turns : 1][thin ? channels : 1];
};

DEVICE void load_pixels(u32 (&a)[4], const char* patch, const char* zeros, int first_pixel, int step) {
  const int lane = threadIdx.x % 32;
  constexpr int ways = thin ? 4 : 2;
  const int way = thin ? lane % 4 : lane / 16;
  int offset = piece_offset(ways * step);
  UNROLL for (int other = 1; other < ways; ++other) offset = way == other ? piece_offset(ways * step + other) : offset;
  const bool exists = ways * (step + 1) <= pieces || ways * step + way < pieces;
  if constexpr (thin) {
    UNROLL for (int half = 0; half < 2; ++half) {
      const char* from = patch + pixel_offset(first_pixel + 8 * half + lane / 4) + offset;
      const uint2 pixel = *reinterpret_cast<const uint2*>(exists ? from : zeros);
      a[half] = pixel.x, a[half + 2] = pixel.y;
    }
  } else {
    load_fragments(a, shared_address(exists ? patch + pixel_offset(first_pixel + lane % 16) + offset : zeros));
  }
}

KERNEL(const __grid_constant__ Params p) {
  extern __shared__ __align__(128) char memory[];
  char* const zeros = memory + weight_bytes;
  char* const patches = zeros + 16;
  const int lane = threadIdx.x % 32;
  const int first_pixel = threadIdx.x / 32 * row_blocks * 16;
  const Index count =
      images(p) * ceil_div(output_extent(p, 0), tile_height) * ceil_div(output_extent(p, 1), tile_width);

  for (int i = threadIdx.x; i < weight_bytes / 16; i += threads) {
    copy_async(shared_address(memory + 16 * i), weights(p) + 8 * i, true);
  }
  if (threadIdx.x < 4) reinterpret_cast<u32*>(zeros)[threadIdx.x] = 0;
  TileWriter<2 * row_blocks, tile_columns / (4 * width), width, 4> writer(p, 0, columns);
  await_inputs();

  Fetch fetch;
  fetch.start(p, blockIdx.x, patches);
  int side = 0;
  for (Index tile = blockIdx.x; tile < count; tile += gridDim.x, side ^= 1) {
    const Place place(p, tile);
    UNROLL for (int i = 0; i < 2 * row_blocks; ++i) {
      const int pixel = first_pixel + 8 * i + lane / 4;
      const Index y = place.y + pixel / tile_width;
      const Index x = place.x + pixel % tile_width;
      const bool exists = y < output_extent(p, 0) && x < output_extent(p, 1);
      writer.rows[i] = exists ? (place.image * output_extent(p, 0) + y) * output_extent(p, 1) + x : -1;
    }
    writer.prefetch(p);
    char* const patch = patches + side * patch_bytes;
    fetch.complete(patch);
    if (tile + gridDim.x < count) fetch.start(p, tile + gridDim.x, patches + (side ^ 1) * patch_bytes);

    float sums[row_blocks][column_blocks][4] = {};
    UNROLL for (int step = 0; step < steps; ++step) {
      u32 a[row_blocks][4];
      UNROLL for (int i = 0; i < row_blocks; ++i) load_pixels(a[i], patch, zeros, first_pixel + 16 * i, step);
      UNROLL for (int j = 0; j < column_blocks; j += 2) {
        const uint4 b = reinterpret_cast<const uint4*>(memory)[(step * column_blocks + j) * 16 + lane];
        UNROLL for (int i = 0; i < row_blocks; ++i) {
          multiply<Element>(sums[i][j], a[i], b.x, b.y);
          multiply<Element>(sums[i][j + 1], a[i], b.z, b.w);
        }
      }
    }
    writer.write_fragments(p, sums);
  }
}
