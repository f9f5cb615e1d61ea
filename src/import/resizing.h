// Resizing tensors along some of their axes, for the importers of every format.
#pragma once

#include <string_view>
#include <vector>

#include "import/fraction.h"

namespace kiln {

/// In the words of ONNX's Resize, which has one for every convention.
struct Sampling {
  std::string_view mode;  ///< "nearest", "linear" or "cubic".
  std::string_view coordinates = "asymmetric";
  std::string_view rounding;  ///< If empty: down, but up along an axis that shrinks.
  bool antialias = false;
  bool exclude_outside = false;
  double cubic_coefficient = 0;
  double outside = 0;

  bool crops() const { return coordinates == "tf_crop_and_resize"; }
};

/// One axis that changes.
struct Scaling {
  int64_t axis = 0;
  Dim from, to;
  Fraction scale;

  bool may_shrink() const { return !provably_at_most(scale.denominator, scale.numerator); }
};

/// Output position o lies at (o * step + offset) / divisor in the input.
struct AxisLine {
  Dim step, offset, divisor;
};

Scaling scaling_to(Value x, int64_t axis, const Dim& size);
AxisLine line_of(const Scaling& scaling, std::string_view coordinates);
/// In f64, as all coordinates here are.
Value coordinates_of(Graph& graph, const AxisLine& line, const Dim& length);

/// With the Resize operator, so only "nearest", or "linear" on floats without antialiasing.
Value resize_directly(Value x, const std::vector<Scaling>& scalings, const Sampling& settings);
/// A weighted sum of the neighbours of each coordinate, for what the Resize operator cannot do.
Value filtered(Value x, Value at, const Scaling& scaling, const Sampling& settings);

}  // namespace kiln
