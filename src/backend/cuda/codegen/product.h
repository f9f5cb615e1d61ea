// MatMul, Conv and ConvTranspose as the one problem that `product.cuh` describes.
#pragma once

#include <optional>

#include "backend/cuda/codegen/writer.h"

namespace kiln::cuda {

struct Product {
  Dim batches = 1, rows, columns, depth;
  Ints row_axes, column_axes;  ///< Of the output.
  /// Null for a MatMul, and for a convolution that is one.
  const Window* window = nullptr;
  bool transposed = false;
  /// The depth is `taps` runs of `channels`.
  int64_t taps = 1;
  Dim channels;
  Matrix left;   ///< Without a window.
  Matrix right;  ///< Its axes are its rows, then its columns.

  static std::optional<Product> of(const Group& group);

  bool has_constant_weights() const { return right.view.constant && is_static(right.view.shape); }
  /// How many elements of the left operand are adjacent and aligned along the depth.
  int64_t left_run(const Group& group) const;
  /// With a depth of `padded`, filled up with zeros.
  Packing packed_by_rows(DType dtype, int64_t padded) const;
  /// All that `product.cuh` needs. The right operand is read from `packing` if there is one.
  void write(KernelWriter& out, const Group& group, const std::optional<Packing>& packing, DType packed_dtype) const;
};

/// The type that tensor cores or FMAs take, if the group is one of FP16, BF16 or FP32 operands. Of bytes it is the left
/// one's, and the right one keeps its bits under that name.
std::optional<DType> multiplied_type(const Group& group);

/// The weights in row-major order, with each run of `channels` filled up with zeros to `padded_channels`.
Tensor dense_weights(const Strided& from, DType dtype, int64_t channels, int64_t padded_channels);

/// The column to give the tensor cores at `place`, so that each lane ends up with `width` adjacent ones.
constexpr int64_t column_fed_at(int64_t place, int64_t width) {
  const int64_t group = 4 * width;
  return place / group * group + place % 8 / 2 * width + place % group / 8 * 2 + place % 2;
}

}  // namespace kiln::cuda
