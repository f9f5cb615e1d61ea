// The geometry of sliding windows over [N, C, spatial...]. A pixel is all the channels at one place.
#pragma once

#include <vector>

#include "backend/cpu/passes.h"

namespace kiln::cpu {

/// Every axis but the channels.
Ints pixel_axes(const Ints& shape);
/// Each position in a window of this size, in row-major order.
std::vector<Ints> tap_positions(const Ints& size);
/// Where a tap lies in weights of shape [_, _, size...].
int64_t tap_offset(const Strided& weights, const Ints& tap);

/// Finds the input pixel that each tap of each output pixel reads.
class Taps {
 public:
  /// Along a spatial axis, tap t of output o reads position `o * steps[axis] + shifts[t][axis]`. Outside the input it
  /// reads a pixel of `outside_floats` times `outside`.
  Taps(Strided input, Ints outputs, Ints steps, std::vector<Ints> shifts, int64_t outside_floats, float outside = 0);
  /// The shifts of a window's taps.
  static std::vector<Ints> shifts_of(const Window& window, const Bindings& sizes);

  int64_t count() const { return std::ssize(shifts_); }
  const float* outside() const { return outside_.data(); }
  /// table[tap * table_stride + i] is for output pixel `first + i`, and points at this channel.
  void fill(int64_t first, int64_t pixels, int64_t channel, const float** table, int64_t table_stride) const;

 private:
  Strided input_;
  Ints outputs_, steps_;
  std::vector<Ints> shifts_;
  std::vector<float> outside_;
};

/// What a mean pool divides each pixel by.
class PoolDivisors {
 public:
  explicit PoolDivisors(const Problem& problem);
  int64_t at(int64_t pixel) const;

 private:
  struct Axis {
    int64_t outputs, size, stride, dilation;
    int64_t low, high;  ///< The positions that count, from the start of the first window.
  };
  std::vector<Axis> axes_;
};

}  // namespace kiln::cpu
