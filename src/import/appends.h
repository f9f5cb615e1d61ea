#pragma once

#include <vector>

#include "import/item.h"

namespace kiln {

/// Finds the carried values that a loop's body only appends to, with parts of one shape. Such parts can be stacked and
/// joined once, where carrying the whole would copy it, in a new shape, in every iteration.
///
/// `successors[i]` follows `carried[i]`, and `others` are the body's remaining outputs. For each carried value it gives
/// the part, or null.
Values appended_parts(Foresight& body, const Values& carried, const Values& successors, const Values& others);

}  // namespace kiln
