// A convolution from a patch. A warp makes `row_blocks` blocks of 16 pixels, one under the other.
#include "patch.cuh"

constexpr int row_blocks = tile_height * tile_width / warps / 16;
constexpr int column_blocks = Last::tile_columns / 8;
constexpr int block_width = lesser(tile_width, 16);
constexpr int block_height = 16 / block_width;

/// Of pixel i of one of the warp's blocks, in the tile.
DEVICE int pixel_y(int block, int i) {
  return (threadIdx.x / 32 / (tile_width / block_width) * row_blocks + block) * block_height + i / block_width;
}
DEVICE int pixel_x(int i) { return threadIdx.x / 32 % (tile_width / block_width) * block_width + i % block_width; }

using Sums = float[row_blocks][column_blocks][4];

/// Blocks that lie under each other read the same lines of the patch through different taps, so each is loaded once.
DEVICE void multiply_lines(Sums& sums, const char* patch, const Weights<LastPatch>& weights) {
  constexpr int depth = LastPatch::chunks / 2;
  constexpr int lines = (row_blocks - 1) * Last::stride(0) + (Last::size(0) - 1) * Last::dilation(0) + 1;
  const int lane = threadIdx.x % 32;
  const u32 start =
      shared_address(patch) + LastPatch::corner(pixel_y(0, 0), pixel_x(lane % 16)) + lane / 16 * LastPatch::plane_bytes;
  UNROLL for (int step = 0; step < Last::size(1) * depth; ++step) {
    u32 a[lines][4];
    UNROLL for (int y = 0; y < lines; ++y) {
      load_fragments(a[y], start + LastPatch::place(y, step / depth * Last::dilation(1)) +
                               step % depth * 2 * LastPatch::plane_bytes);
    }
    UNROLL for (int tap = 0; tap < Last::size(0); ++tap) {
      UNROLL for (int j = 0; j < column_blocks; j += 2) {
        const uint4 b = weights(tap * Last::size(1) * depth + step, j);
        UNROLL for (int i = 0; i < row_blocks; ++i) {
          multiply<Element>(sums[i][j], a[i * Last::stride(0) + tap * Last::dilation(0)], b.x, b.y);
          multiply<Element>(sums[i][j + 1], a[i * Last::stride(0) + tap * Last::dilation(0)], b.z, b.w);
        }
      }
    }
  }
}

DEVICE void compute(const Params& p) {
  extern __shared__ __align__(128) char memory[];
  const int lane = threadIdx.x % 32;
  Supplier supplier(p, memory);
  const Weights<LastPatch> weights(p, memory + Supplier::bytes);
  TileWriter<2 * row_blocks, Last::tile_columns / (4 * Last::width), Last::width, 4> writer(p, 0, columns);
  await_inputs();

  supplier.request(p, blockIdx.x, 0);
  int side = 0;
  for (Index turn = blockIdx.x; turn < Place::tiles(p); turn += gridDim.x, side ^= 1) {
    const Place tile = Place::of_turn(p, turn);
    const auto own_pixel = [&](int row) { return row % 2 * 8 + lane / 4; };
    const auto aim = [&] {
      UNROLL for (int row = 0; row < 2 * row_blocks; ++row) {
        writer.rows[row] = output_row(p, tile, pixel_y(row / 2, own_pixel(row)), pixel_x(own_pixel(row)));
      }
      writer.prefetch(p);
    };
    if (!CHAINED) aim();
    const char* patch = supplier.patch(p, turn, side);
    if (CHAINED) aim();

    Sums sums = {};
    constexpr bool shares_lines = !Last::thin && LastPatch::chunks % 2 == 0 && block_height == 1 &&
                                  (Last::size(0) - 1) * Last::dilation(0) >= Last::stride(0) && Last::dilation(0) <= 2;
    if constexpr (shares_lines) {
      multiply_lines(sums, patch, weights);
    } else {
      multiply_blocks<LastPatch>(sums, patch, weights,
                                 [&](int block, int i) { return LastPatch::corner(pixel_y(block, i), pixel_x(i)); });
    }
    writer.write_fragments(p, sums, [&](int row, int group, auto& by_cell) {
#if ADDS_PATCH
      const int place = LastPatch::place(pixel_y(row / 2, own_pixel(row)) + Last::before(p, 0),
                                         pixel_x(own_pixel(row)) + Last::before(p, 1));
      by_cell.held() = {};
      if (columns < Last::tile_columns && (4 * group + lane % 4) * Last::width >= columns) return;
      by_cell.held().template read<Last::width>(
          0, reinterpret_cast<const Element*>(patch + place +
                                              LastPatch::channel_offset((4 * group + lane % 4) * Last::width)));
#endif
    });
  }
}
