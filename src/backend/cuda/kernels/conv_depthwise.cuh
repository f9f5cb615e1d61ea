// A depthwise convolution of a channels-last image. Each thread makes `width` channels of a small tile of pixels, and
// uses each value that it loads for every tap that needs it. The weights are FP32, packed as [tap][channel].
#include "epilogue.cuh"

constexpr int patch_height = (tile_height - 1) * stride(0) + (size(0) - 1) * dilation(0) + 1;
constexpr int patch_width = (tile_width - 1) * stride(1) + (size(1) - 1) * dilation(1) + 1;

/// The tap through which `output` sees position `at` of the patch, or -1.
constexpr int tap_at(int axis, int output, int at) {
  const int reach = at - output * stride(axis);
  return reach >= 0 && reach % dilation(axis) == 0 && reach / dilation(axis) < size(axis) ? reach / dilation(axis) : -1;
}

constexpr bool is_needed(int axis, int outputs, int at) {
  for (int output = 0; output < outputs; ++output) {
    if (tap_at(axis, output, at) >= 0) return true;
  }
  return false;
}

DEVICE void compute(const Params& p) {
  const u32 across = ceil_div(output_extent(p, 1), tile_width);
  const u32 down = ceil_div(output_extent(p, 0), tile_height);
  const u32 id = p.hints.own_piece() * threads + threadIdx.x;
  const u32 tile = id / (columns / width);
  const int channel = id % (columns / width) * width;
  const int first_x = tile % across * tile_width;
  const int first_y = tile / across % down * tile_height;
  const int image = tile / across / down;

  Pack<float, width> filter[size(0) * size(1)];
  UNROLL for (int tap = 0; tap < size(0) * size(1); ++tap) filter[tap].read<width>(
      0, weights(p) + tap * columns + channel);
  ColumnExtras<width> by_column;
  by_column.read(p, 0, channel, columns);
  await_inputs();
  if (image >= images(p)) return;

  const int top = first_y * stride(0) - before(p, 0);
  const int left = first_x * stride(1) - before(p, 1);
  const Stored* corner =
      source(p) + (image * image_pitch(p) + top * pitch(p, 0) + left * pitch(p, 1) + channel * channel_pitch(p));
  float sums[tile_height][tile_width][width] = {};
  UNROLL for (int y = 0; y < patch_height; ++y) {
    if (!is_needed(0, tile_height, y)) continue;
    UNROLL for (int x = 0; x < patch_width; ++x) {
      if (!is_needed(1, tile_width, x)) continue;
      Pack<Stored, width> loaded;
      if (static_cast<u32>(top + y) < extent(p, 0) && static_cast<u32>(left + x) < extent(p, 1)) {
        loaded.read<width>(0, corner + (y * pitch(p, 0) + x * pitch(p, 1)));
      }
      UNROLL for (int i = 0; i < tile_height; ++i) {
        UNROLL for (int j = 0; j < tile_width; ++j) {
          if (tap_at(0, i, y) < 0 || tap_at(1, j, x) < 0) continue;
          UNROLL for (int c = 0; c < width; ++c) {
            sums[i][j][c] += loaded.as_float(c) * filter[tap_at(0, i, y) * size(1) + tap_at(1, j, x)][c];
          }
        }
      }
    }
  }
  UNROLL for (int i = 0; i < tile_height; ++i) {
    UNROLL for (int j = 0; j < tile_width; ++j) {
      if (first_y + i >= output_extent(p, 0) || first_x + j >= output_extent(p, 1)) continue;
      const Index row = (image * output_extent(p, 0) + first_y + i) * output_extent(p, 1) + first_x + j;
      CellExtras<width> by_cell;
      by_cell.read(p, row, channel, columns);
      Result results[width];
      UNROLL for (int c = 0; c < width; ++c) results[c] = static_cast<Result>(sums[i][j][c]);
      finish<width>(p, row, channel, columns, results, by_column, by_cell);
    }
  }
}
