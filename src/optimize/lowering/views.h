// The algebra of strided views, with symbolic sizes.
#pragma once

#include <optional>

#include "backend/schedule.h"

namespace kiln::lowering {

/// Axes from the outermost in memory to the innermost.
using Order = std::vector<int>;

Order row_major(int rank);
Order channels_last(int rank);
/// The order that the view's strides suggest.
Order order_of(const View& view);
Shape dense_strides(const Shape& shape, const Order& order);

/// A stand-in for comparing sizes that hold symbols.
double typical_value(const Dim& dim);

/// Axes of size 1 are repeated.
View broadcast(View view, const Shape& shape);
/// So are open axes that turn out to be 1.
View stretched(View view, const Shape& shape);
View reindexed(const View& view, const Reindex& op);
/// Nothing if no strides give that shape.
std::optional<View> reshaped(const View& view, const Shape& shape);

/// Whether the view holds each of a buffer's `elements` exactly once.
bool covers(const View& view, const Dim& elements);

/// Where the elements of `view` lie once each element of `from` has moved to the same index of `to`. `from` covers the
/// buffer of `view`. Nothing if strides cannot say it.
std::optional<View> relocated(const View& view, const View& from, const View& to);

/// Neighbours along the axis are neighbours in memory.
bool is_contiguous(const View& view, int axis);
/// Channels are contiguous, and pixels follow each other at one pitch.
bool is_channels_last(const View& view);
/// Dense, row-major and aligned to 16 bytes.
bool is_plain(const View& view);
/// Whether the elements that it holds are the same for all sizes.
bool has_fixed_elements(const View& view);

}  // namespace kiln::lowering
