// Which values an FP16 build must keep in FP32. A BF16 build keeps the same: it has too few digits for a size or a sum,
// and would round the lowest float, which masks are made of, to -infinity.
#pragma once

#include <vector>

#include "optimize/lower.h"

namespace kiln::lowering {

/// Whether the build has chosen FP32 for it; see `compile/numerics.h`.
bool is_kept(Value value);

/// For each node, whether its result may be too large or too small for FP16: a sum, a square that feeds one, a size,
/// or what is made from those or from such a constant, until something bounds it. So is an input that is `wide`,
/// all that `must_stay_exact`, and all that `is_kept`.
std::vector<bool> outside_half_range(const Graph& graph, const std::vector<Storage>& inputs = {},
                                     const std::vector<std::optional<Storage>>& outputs = {});

}  // namespace kiln::lowering
