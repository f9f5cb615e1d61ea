// Broadcasting as the source formats mean it: an open size that turns out to be 1 gives way too. That takes a Stretch,
// which stands in the way of fusion, so none is added where it can be proved idle.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace kiln {

/// False only if no sizes that pass the graph's checks make `size` 1 and `other` something else.
bool may_be_one_alone(const Graph& graph, const Dim& size, const Dim& other);
/// The size that two give together.
Dim broadcast_size(const Graph& graph, const Dim& a, const Dim& b);

/// Stretches the open sizes that may be 1 to those of `shape`, which is aligned with the last axes of `x`.
Value stretched_to(Value x, const Shape& shape);
/// Readies the operands of a Map, or with `matrix_axes` = 2 those of a MatMul.
std::vector<Value> stretched_together(std::vector<Value> operands, int matrix_axes = 0);
/// Broadcasts `x` and `shape` against each other.
Value expanded(Value x, Shape shape);

}  // namespace kiln
