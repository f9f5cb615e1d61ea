#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace kiln {

/// As NumPy's, by matrix products.
Value einsum(std::string equation, const std::vector<Value>& inputs);

}  // namespace kiln
