// Formulas that pick elements by their values, for the importers of every format.
#pragma once

#include <vector>

#include "import/foresight.h"

namespace kiln {

/// About as many boxes as a detector keeps.
inline constexpr int64_t usual_box_count = 1000;

/// How many of a vector's flags are set up to and including each, in i64.
Value running_count(Value flags);
/// A vector of `length` zeros, but for y[indices[k]] = values[k].
Value placed_at(Value indices, Value values, const Dim& length);
/// Where a boolean vector is true. A run reads back how often that is.
Value true_positions(Foresight& foresight, Value mask);
/// The index along one axis of row-major positions in `shape`.
Value coordinate(Value flat, const Shape& shape, size_t axis);
/// The greatest or least elements along an axis in order, and then their positions.
std::vector<Value> extremes(Value x, int64_t axis, const Dim& count, bool greatest);

/// The values have one element each.
struct Suppression {
  Value limit;           ///< For each image and class.
  Value overlap;         ///< The intersection over union above which the lesser box goes.
  Value least_score;     ///< Which a box must exceed; may be null.
  bool centred = false;  ///< A box is a centre and a size, rather than two opposite corners.
};

/// Of boxes [B, N, 4] and scores [B, C, N], it gives i64 [kept, 3]: image, class and box.
Value suppress_overlaps(Foresight& foresight, Value boxes, Value scores, const Suppression& rules);

}  // namespace kiln
