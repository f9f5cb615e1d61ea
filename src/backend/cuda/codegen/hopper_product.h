// A group or a chain as the product that `product_wgmma.cuh` computes.
#pragma once

#include <optional>

#include "backend/cuda/codegen/writer.h"

namespace kiln::cuda {

/// One or two products that TMA can feed, summed along their depth.
struct HopperProduct {
  struct Term {
    Operand input;  ///< An image if there is a window, and else a matrix.
    std::optional<Window> window;
    Shape output;  ///< Of the window over that image.
    Operand weights;
    int64_t channels = 0, taps = 1;
  };

  /// A product without a window whose left operand is the result.
  struct Follower {
    DType element = DType::f16;
    Operand weights;
    int64_t columns = 0;
    Finish finish;
    bool stores_input = false;
  };

  /// Of a product alone, of a Map and the product that reads it, or of a product that a second one adds to its own.
  /// Each of these may have a follower.
  static std::optional<HopperProduct> of(const Group& group);

  int64_t step_depth() const { return row_bytes / static_cast<int64_t>(size_of(element)); }
  int64_t steps_per_tap(const Term& term) const;
  /// Of all taps of all terms.
  int64_t steps() const;
  int64_t padded_columns() const;
  /// Padded likewise; 0 without a follower.
  int64_t next_columns() const;
  int64_t next_element_bytes() const { return follower ? static_cast<int64_t>(size_of(follower->element)) : 0; }
  /// How many taps can share one fetch of pixels.
  int64_t longest_strip() const;
  /// The rows for one line of the output, and for all of it. With strips they include padding.
  Dim line(const Term& term, int64_t strip) const;
  Dim rows(int64_t strip) const;
  int64_t fetched_rows(int64_t tile_rows, int64_t strip) const;
  /// Whether the padding is so deep that many tiles see nothing through some taps.
  bool has_idle_taps() const;

  /// All that the kernel needs to know, but for its tiling.
  void write(KernelWriter& out, int64_t tile_rows, int64_t strip) const;
  std::vector<Packing> packings() const;

  DType element = DType::f16;
  int64_t row_bytes = 0;  ///< Of a tile: the depth of one step.
  Dim output_rows;
  int64_t columns = 0;
  Ints row_axes, column_axes;
  std::vector<Term> terms;
  std::optional<Finish> prologue;
  Finish finish;
  std::optional<Follower> follower;
};

}  // namespace kiln::cuda
