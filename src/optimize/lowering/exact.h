// Which values a build must keep in their declared types, however wide the range of its 16-bit floats.
#pragma once

#include <optional>
#include <vector>

#include "optimize/lower.h"

namespace kiln::lowering {

/// For each node, whether rounding its result would change more than the last digits of an output: box coordinates,
/// what is sorted and the operand of a BitCast, with the elementwise steps that lead to them; running totals and the
/// result of a BitCast; and whatever only moves any of those. Outputs that are already `wide` count too, since a
/// later stage may need them so.
std::vector<bool> must_stay_exact(const Graph& graph, const std::vector<std::optional<Storage>>& outputs = {});

}  // namespace kiln::lowering
