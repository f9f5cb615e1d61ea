// Which values an FP16 build must keep in FP32.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace kiln::lowering {

/// For each node, whether its result may be too large or too small for FP16: a sum, a square that feeds one, a size,
/// or what is made from those or from such a constant, until something bounds it.
std::vector<bool> outside_half_range(const Graph& graph);

}  // namespace kiln::lowering
