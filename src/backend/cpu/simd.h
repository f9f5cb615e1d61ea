// The inner loops, as a table of functions for each instruction set. Strides count floats, and nothing need be aligned.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "backend/frame.h"
#include "graph/expr.h"

namespace kiln::cpu {

/// Rows of adjacent floats.
struct Rows {
  const float* data = nullptr;
  int64_t stride = 0;
};

/// The start of an epilogue, which a kernel applies while its results are in registers.
struct Finish {
  enum class Activation : uint8_t { none, at_least, clamp, leak };

  const float* bias = nullptr;  ///< One for each column.
  Rows addend;
  bool adds_first = false;  ///< Whether the addend comes before the activation.
  Activation activation = Activation::none;
  float low = 0, high = 0, slope = 0;
};

/// What each 32 bits of a product's factors hold: a float, two i16, or four bytes (u8 on the left, i8 on the right).
/// The sums of integers are i32. Whatever they hold, words are addressed and copied as floats.
/// `small_quads` need no VNNI, but two neighbouring weights must add up to at most 128 either way, or they saturate.
enum class Words : uint8_t { floats, pairs, quads, small_quads };

constexpr int64_t per_word(Words words) { return words == Words::floats ? 1 : words == Words::pairs ? 2 : 4; }

/// One number for all columns, or one for each. It is `value` unless there is `data`.
struct ByColumn {
  float value = 0;
  const float* data = nullptr;
  int64_t step = 0;  ///< 0 or 1.
};

/// The epilogue of i32 sums: finish(float(sums + offsets) * scale + bias), as floats or rounded to bytes.
struct Rescaling {
  const int32_t* offsets = nullptr;  ///< One for each column.
  ByColumn scale{1}, bias;
  Finish finish;  ///< Without a bias.

  /// Bytes less `addend_zero`, in the place of the addend of `finish`. Either is multiplied by `addend_scale`.
  const uint8_t* addend = nullptr;
  int64_t addend_stride = 0;
  bool addend_is_signed = false;
  float addend_zero = 0;
  ByColumn addend_scale{1};

  /// Bytes are round(x * factor) + zero, or round(x / factor) + zero, saturated.
  DType dtype = DType::f32;
  ByColumn factor{1};
  bool divides = false;
  float zero = 0;
  void* out = nullptr;
  int64_t out_stride = 0;
};

/// out = finish(start + left · panel), for a panel of packed weights that is a few vectors wide.
struct PanelProduct {
  /// `left[tap * table_stride + row] + shift` points at `depth` floats. A tap is skipped if it is `zeros` for all rows.
  const float* const* left = nullptr;
  int64_t table_stride = 0, taps = 1, depth = 0, shift = 0;
  const float* zeros = nullptr;
  const float* panel = nullptr;  ///< [taps][depth][whole vectors]
  int64_t columns = 0;
  Rows start;  ///< Null for 0. A bias goes here, and not in `finish`.
  float* out = nullptr;
  int64_t out_stride = 0;
  Finish finish;

  // What to bring into the cache meanwhile.
  const float* next_panel = nullptr;
  int64_t next_panel_lines = 0;  ///< Cache lines of it for every 16 steps in depth.
  int64_t next_left = 0;         ///< From a row to the one that the next tile reads; 0 for none.
  bool cold_out = false;         ///< Whether `out` and the addend are likely to be far from the core.
};

/// A line of output pixels, each a combination of input pixels with the same channel.
struct WindowLine {
  /// [lines][table_stride] pixels. Output x reads `width` of each line from `x * stride` on. The table must reach as
  /// far as if `pixels` were a multiple of `Simd::window_block`.
  const float* const* table = nullptr;
  int64_t table_stride = 0, lines = 0;
  int64_t pixels = 0, channels = 0;
  const float* weights = nullptr;  ///< [vector of channels][lines][width][lanes]
  float* out = nullptr;
  int64_t out_stride = 0;
  Finish finish;
};

/// One tile of Winograd's F(m x m, 3 x 3), on its way back from the (m + 2)² points.
struct WinogradTile {
  const float* points = nullptr;
  int64_t point_stride = 0, channels = 0;
  int64_t height = 0, width = 0;  ///< As far as the tile lies in the image.
  float* out = nullptr;
  int64_t out_line = 0, out_stride = 0;
  int64_t addend_line = 0;
  int64_t pixels_ahead = 0;  ///< How far along its lines to prefetch.
  Finish finish;
};

enum class Fold : uint8_t { sum, max, min };

struct Simd {
  static constexpr int most_vectors = 4, most_integer_vectors = 2, most_rows = 10, window_block = 8;

  using Map = void (*)(const Rows* in, float* out, int64_t out_stride, int64_t rows, int64_t columns);
  /// Works on `tiles` register tiles from `first_row` on.
  using Multiply = void (*)(PanelProduct& product, int64_t first_row, int64_t tiles);
  /// Of adjacent elements, as a Cast does.
  using Convert = void (*)(const void* from, int64_t from_row, void* to, int64_t to_row, int64_t rows, int64_t columns);
  using Slide = void (*)(const WindowLine& line);

  /// For shallow products, where a pointer for each row would cost more than the arithmetic. Row r reads
  /// `left[offsets[k] + r * spacing]`. There must be `height` rows or more, and the last ones may be computed twice.
  struct Shallow {
    int64_t vectors = 0, spacing = 0, height = 0;
    void (*run)(const PanelProduct& product, const float* left, const int64_t* offsets, int64_t rows) = nullptr;
  };
  struct Depthwise {
    int64_t width = 0, stride = 0;
    Slide run = nullptr;
  };
  struct Winograd {
    int64_t size = 0;  ///< m
    /// From 9 taps, each `from_stride` apart, to the points. `count` is a whole number of vectors.
    void (*filter)(const float* from, int64_t from_stride, float* points, int64_t point_stride, int64_t count);
    /// The same for one row of the points, from vectors that each have their 9 taps side by side.
    void (*filter_row)(int64_t row, const float* from, float* points, int64_t point_stride, int64_t count);
    /// Reads `pixels[y * (m + 2) + x] + shift`, and prefetches `ahead` of that. Each point gets whole vectors.
    void (*input)(const float* const* pixels, int64_t shift, int64_t ahead, int64_t channels, float* points,
                  int64_t point_stride);
    void (*output)(const WinogradTile& tile);
  };

  const char* name = nullptr;
  int64_t lanes = 0;

  /// By Fn; null where there is no vector form. Booleans are 0 and 1.
  std::array<Map, static_cast<size_t>(Fn::select) + 1> map{};
  /// With any strides, from any address.
  void (*copy)(const float* from, int64_t from_row, int64_t from_column, float* to, int64_t to_row, int64_t to_column,
               int64_t rows, int64_t columns) = nullptr;
  /// Null where there is no vector form.
  Convert (*converter)(DType from, DType to) = nullptr;
  void (*rescale)(const Rescaling& how, Rows sums, int64_t rows, int64_t columns) = nullptr;
  /// Gives one result for each row, or for each column.
  void (*fold_each_row)(Fold fold, Rows in, int64_t rows, int64_t columns, float* out) = nullptr;
  void (*fold_each_column)(Fold fold, Rows in, int64_t rows, int64_t columns, float* out) = nullptr;
  /// out = Σ weights[i] * lines[i]
  void (*blend)(const float* const* lines, const float* weights, int64_t count, float* out, int64_t columns) = nullptr;
  /// out = exp(scale * in + bias - its greatest); returns the sum. The bias may be null, and `out` may be `in`.
  float (*exponentiate)(const float* in, float scale, const float* bias, float* out, int64_t count) = nullptr;
  void (*normalize)(const float* in, bool centred, float epsilon, float* out, int64_t count) = nullptr;

  /// By `Words`, then by the number of vectors in the panel, then of rows in the tile.
  std::array<std::array<std::array<Multiply, most_rows + 1>, most_vectors + 1>, 4> multiply{};
  Words byte_words = Words::pairs;                    ///< The fastest for bytes.
  std::array<int64_t, most_vectors + 1> tile_rows{};  ///< The most for each width; 0 if the registers are too few.
  std::array<Shallow, 6> shallow{};
  /// Keeps the multipliers busy, and returns the number of operations.
  double (*saturate)(int64_t rounds) = nullptr;

  /// The first has a width and a stride of 1, as the two below have.
  std::array<Depthwise, 6> depthwise{};
  Slide window_max = nullptr, window_sum = nullptr;

  std::array<Winograd, 3> winograd{};
  /// From pairs to exact i32 sums, with no `finish` and no transforms of filters; see `whole_winograd.h`.
  std::array<Winograd, 2> whole_winograd{};

  // Lines of colours, as backend/frame.h has them. They are a whole number of vectors long.
  void (*decode_colours)(const pixel::Frame& frame, int* colours, int64_t count) = nullptr;
  /// `lines` starts at the position's first tap.
  void (*blend_colours)(const pixel::Taps& taps, int position, const int* lines, int64_t stride, int* out,
                        int64_t count) = nullptr;
  /// One row, from a line for each of its four corners.
  void (*blend_corners)(const pixel::Frame& frame, int row, const int* corners, int64_t stride, int* out) = nullptr;
};

// Call only what the processor can run.
namespace avx512 {
Simd make_simd();
}
namespace avx2 {
Simd make_simd();
}
namespace sse4 {
Simd make_simd();
}
namespace neon {
Simd make_simd();
}

}  // namespace kiln::cpu
