// Monte Carlo arithmetic: how far rounding can move a result shows in runs that round worse than any kernel may.
#pragma once

#include <cstdint>

#include "reference/reference.h"

namespace kiln::fuzz {

/// Adds noise to the operands and the result of each operator that rounds, as a build at `precision` might. What only
/// moves, compares or selects stays exact, so ties stay ties.
reference::Interceptor shaking(Precision precision, uint64_t seed);

}  // namespace kiln::fuzz
