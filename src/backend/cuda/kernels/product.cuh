// MatMul, Conv and ConvTranspose as one thing: for each of `batches`, a [rows, depth] matrix times the transpose of a
// [columns, depth] one. A batch is a matrix of a batched MatMul, or a group of a convolution. An operand turns a row
// and a position along the depth into an offset, or says that the element is a zero of the padding.
#pragma once

#include "epilogue.cuh"

template <class X>
struct MatrixOperand {
  using T = typename X::T;
  using Row = Index;
  static constexpr int run = X::run;

  static DEVICE const T* data(const Params& p) { return X::data(p); }
  static DEVICE Row row(const Params& p, Index number) { return X::row(p, number); }
  static DEVICE bool locate(const Params& p, Row row, Index k, Index& offset) {
    offset = row + X::column(p, k);
    return true;
  }
};

/// Rows are output pixels; the depth runs over taps, then the channels of a group.
template <class W>
struct WindowOperand {
  using T = typename W::T;
  static constexpr int run = W::run;
  struct Row {
    Index offset;
    Index origin[W::rank];
  };

  static DEVICE const T* data(const Params& p) { return W::source(p); }

  static DEVICE Row row(const Params& p, Index group, Index pixel) {
    Row row;
    row.offset = group * W::channels * W::channel_pitch(p);
    UNROLL for (int axis = W::rank - 1; axis >= 0; --axis) {
      const Index at = pixel % W::output_extent(p, axis);
      pixel /= W::output_extent(p, axis);
      row.origin[axis] = W::transposed ? at + W::before(p, axis) : at * W::stride(axis) - W::before(p, axis);
      if (!W::transposed) row.offset += row.origin[axis] * W::pitch(p, axis);
    }
    row.offset += pixel * W::image_pitch(p);
    return row;
  }

  static DEVICE bool locate(const Params& p, const Row& row, Index k, Index& offset) {
    u32 tap = static_cast<u32>(k) / W::channels;
    offset = static_cast<int>(static_cast<u32>(k) % W::channels) * W::channel_pitch(p);
    bool inside = true;
    UNROLL for (int axis = W::rank - 1; axis >= 0; --axis) {
      const int reach = (axis == 0 ? tap : tap % W::size(axis)) * W::dilation(axis);
      tap /= W::size(axis);
      Index position = row.origin[axis] + (W::transposed ? -reach : reach);
      if (W::transposed) {
        inside = inside && position % W::stride(axis) == 0;
        position /= W::stride(axis);
      }
      if (W::padded) inside = inside && position >= 0 && position < W::extent(p, axis);
      offset += (W::transposed ? position : reach) * W::pitch(p, axis);
    }
    offset += row.offset;
    return inside;
  }
};

template <class L, bool Window>
struct LeftOperand : MatrixOperand<L> {
  static DEVICE Index row(const Params& p, Index batch, Index m) { return L::row(p, batch * rows(p) + m); }
};

template <class L>
struct LeftOperand<L, true> : WindowOperand<L> {};

using Left = LeftOperand<LeftView, windowed>;

struct Right : MatrixOperand<RightView> {
  static DEVICE Index row(const Params& p, Index batch, Index n) { return RightView::row(p, batch * columns(p) + n); }
};

/// The part of the result that a block makes. Batches lie side by side in the output's columns for a convolution,
/// and one under the other for a MatMul.
template <int Height, int Width>
struct Tile {
  Index batch, first_row, first_column;

  DEVICE Tile(const Params& p, Index number) {
    const Index across = ceil_div(columns(p), Width);
    const Index down = ceil_div(rows(p), Height);
    first_column = number % across * Width;
    first_row = (batched ? number / across % down : number / across) * Height;
    batch = batched ? number / across / down : 0;
  }

  DEVICE Index output_row(const Params& p, int row) const {
    return first_row + row < rows(p) ? (windowed ? 0 : batch * rows(p)) + first_row + row : -1;
  }
  DEVICE Index output_column(const Params& p, int column) const {
    return (windowed ? batch * columns(p) : 0) + first_column + column;
  }
  DEVICE Index output_end(const Params& p) const { return (windowed ? batch + 1 : 1) * columns(p); }
};
