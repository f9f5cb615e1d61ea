// Formulas on sequences. A position is an integer tensor of one element, and counts from the end if it is negative.
#pragma once

#include "import/item.h"

namespace kiln {

/// The most parts of a split that are kept as a list of tensors.
inline constexpr int64_t most_listed_parts = 1024;

Dim sequence_length(const Item& sequence);
Value element_at(Foresight& foresight, const Item& sequence, Value position);
/// A null position is the end.
Item with_inserted(Foresight& foresight, const Item& sequence, Value element, Value position);
Item with_erased(Foresight& foresight, const Item& sequence, Value position);

/// Joins the elements along an axis, which is a new one if they are to be `stacked`. It may be negative.
Value joined_elements(Foresight& foresight, const Item& sequence, int64_t axis, bool stacked);
/// Parts of one length, but for a shorter last one. Parts of length 1 may lose the axis.
Item split_evenly(Value x, int64_t axis, const Dim& length, bool keep_axis);
/// `lengths` is a vector, whose own length may be open.
Item split_by_lengths(Foresight& foresight, Value x, int64_t axis, Value lengths);

}  // namespace kiln
