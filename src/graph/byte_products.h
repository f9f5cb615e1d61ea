// Products of bytes with any zero points, as the graph's own, which have none.
#pragma once

#include "graph/builder.h"

namespace kiln {

/// `bytes - zero_point`. The zero point is whole, has any numeric type, and broadcasts. Without one it is 0.
struct ByteFactor {
  Value bytes;
  Value zero_point{};
};

/// The i32 sums, for matrices whose zero points do not vary along the sums.
Value multiply_bytes(const ByteFactor& left, const ByteFactor& right);
/// The i32 sums, for an input with one zero point and filters with at most one each.
Value convolve_bytes(Conv op, const ByteFactor& input, const ByteFactor& filters);

}  // namespace kiln
